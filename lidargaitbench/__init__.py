"""LiDAR gait recognition: GaitCloud, HMRNet and their baselines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DataError, GaitError, TrainingError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .api import evaluate, range_views, torch_dataset, train, voxelize
    from .datasets import dataset
    from .export import simulate
    from .inference import embed, identify
    from .inputs import Preprocessing
    from .layouts import read_walk
    from .models import list_models
    from .protocols import score
    from .reproducing import reproduce
    from .simulator import simulated
    from .weights import build, load

__all__ = [
    "DataError",
    "GaitError",
    "Preprocessing",
    "TrainingError",
    "build",
    "dataset",
    "embed",
    "evaluate",
    "identify",
    "list_models",
    "load",
    "range_views",
    "read_walk",
    "reproduce",
    "score",
    "simulate",
    "simulated",
    "torch_dataset",
    "train",
    "voxelize",
]
# Searched in this order, so that a name which needs no torch does not wait for it.
_MODULES = (
    "layouts",
    "protocols",
    "simulator",
    "datasets",
    "weights",
    "models",
    "inference",
    "api",
    "export",
    "reproducing",
)


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `--help` answers at once."""
    if name in __all__:
        for module in _MODULES:
            if hasattr(found := import_module(f".{module}", __name__), name):
                return getattr(found, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
