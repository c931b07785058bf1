"""The registry: each model's network, and its sizes at each scale."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from .errors import GaitError
from .gaitcloud import GaitCloud, LidarGait3D
from .lidargait import GaitBase, LidarGait

Sizes = dict[str, Any]  # a network's constructor keywords, as plain JSON values
Scales = dict[str, Sizes]

DATASETS = ("sustech1k", "freegait")


@dataclass(frozen=True)
class Model:
    network: Any  # a module class with `inputs`
    scales: Scales
    freegait: Scales = field(default_factory=dict)  # what changes for FreeGait's sparser frames


def _with(scales: Scales, **changes: Any) -> Scales:
    return {scale: values | changes for scale, values in scales.items()}


def _blocks(scales: Scales, kept: list[int], strides: list[int]) -> Scales:
    """GaitCloud with only some of its blocks."""
    return {
        scale: values | {"widths": [values["widths"][block] for block in kept], "strides": strides}
        for scale, values in scales.items()
    }


GAITCLOUD = _with(
    {
        "paper": {"grid": [64, 40, 40], "hidden": 16, "stem": 64, "widths": [64, 128, 256, 512], "embedding": 256},
        "small": {"grid": [32, 20, 20], "hidden": 4, "stem": 8, "widths": [8, 16, 32, 64], "embedding": 64},
        "tiny": {"grid": [16, 10, 10], "hidden": 2, "stem": 4, "widths": [4, 8, 8, 16], "embedding": 16},
    },
    strides=[1, 2, 2, 1],
)
BASELINE = _with(GAITCLOUD, layer_encoder=False, conv_pool=False)
RESNET = _with(
    {
        "paper": {"widths": [64, 128, 256, 512], "parts": 16, "embedding": 256},
        "small": {"widths": [16, 32, 64, 128], "parts": 8, "embedding": 64},
        "tiny": {"widths": [4, 8, 8, 16], "parts": 4, "embedding": 16},
    },
    strides=[1, 2, 2, 1],
)

MODELS: dict[str, Model] = {
    "gaitcloud": Model(GaitCloud, GAITCLOUD),
    "gaitcloud-baseline": Model(GaitCloud, BASELINE),
    "gaitcloud-le": Model(GaitCloud, _with(BASELINE, layer_encoder=True)),
    "gaitcloud-3-blocks": Model(GaitCloud, _blocks(GAITCLOUD, [1, 2, 3], [2, 2, 1])),
    "gaitcloud-2-blocks": Model(GaitCloud, _blocks(GAITCLOUD, [1, 3], [2, 2])),
    "gaitcloud-1-block": Model(GaitCloud, _blocks(GAITCLOUD, [3], [4])),
    "gaitcloud-baseline-3-blocks": Model(GaitCloud, _blocks(BASELINE, [1, 2, 3], [2, 2, 1])),
    "gaitcloud-baseline-2-blocks": Model(GaitCloud, _blocks(BASELINE, [1, 3], [2, 2])),
    "gaitcloud-baseline-1-block": Model(GaitCloud, _blocks(BASELINE, [3], [4])),
    "3d-lidargait": Model(LidarGait3D, BASELINE),
    "lidargait": Model(LidarGait, RESNET),
    "lidargait-reprod": Model(LidarGait, _with(RESNET, stem_stride=2, strides=[2, 1, 1, 2])),
    "gaitbase": Model(GaitBase, RESNET),
}


def _check(kind: str, choice: str, choices: Iterable[str]) -> None:
    if choice not in choices:
        raise GaitError(f"There is no {kind} {choice!r}. Choose from: {', '.join(choices)}.")


def _model(name: str) -> Model:
    _check("model", name, MODELS)
    return MODELS[name]


def list_models() -> list[str]:
    return list(MODELS)


def sizes(name: str, scale: str, like: str = "sustech1k") -> Sizes:
    """The keywords that build this model at this scale, for data like the named dataset."""
    model = _model(name)
    _check("scale", scale, model.scales)
    _check("dataset", like, DATASETS)
    changes = model.freegait.get(scale, {}) if like == "freegait" else {}
    return copy.deepcopy(model.scales[scale] | changes)


def construct(name: str, sizes: Sizes) -> nn.Module:
    """An untrained network."""
    return _model(name).network(**sizes)


def inputs_of(name: str) -> tuple[str, ...]:
    """The names of the representations that this model's `forward` takes."""
    return _model(name).network.inputs
