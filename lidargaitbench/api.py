"""The public calls that join several modules."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from . import devices, weights
from .batches import PreparedWalks
from .cache import cache_folder
from .datasets import dataset
from .errors import DataError, GaitError
from .estimates import Plan
from .inference import Embedder, lone_walk, measure
from .inputs import Preprocessing, make, obstacle, preparations
from .jobs import on_test_set
from .leaks import refuse_leak
from .progress import is_leader, say
from .runs import Network, requested
from .walks import Dataset

Data = Dataset | str | Path


def _opened(data: Data, cache: str | Path | None) -> Dataset:
    return data if isinstance(data, Dataset) else dataset(data, cache=cache)


def voxelize(walk: Any, rotate: bool = True) -> np.ndarray:
    """GaitCloud's gait volume of a walk's first 20 frames: uint8 (64, 40, 40), with axes z, x, y."""
    return make("volume", lone_walk(walk, needs_position=rotate), Preprocessing(rotate=rotate))[0]


def range_views(walk: Any) -> np.ndarray:
    """LidarGait's range views of a walk's first 720 frames: uint8 (T, 3, 64, 64), RGB."""
    return make("range_views", lone_walk(walk, needs_position=True), Preprocessing())


def train(
    model: Network,
    data: Data,
    out: str | Path | None = None,
    *,
    scale: str | None = None,
    steps: int | None = None,
    batch: tuple[int, int] | None = None,
    lr: float | None = None,
    seed: int = 0,
    init: str | Path | None = None,
    device: str | None = None,
    cache: str | Path | None = None,
    dry_run: bool = False,
) -> nn.Module:
    """Train a named network, or your own module, and return it ready to embed. The same call again resumes.

    The run is kept in `out`, or else in the cache. `batch` is (subjects, walks of each), the schedule stretches
    to `steps`, and `init` gives weights to start from.
    """
    data, chosen = _opened(data, cache), devices.choose_device(device)
    run = requested(model, data, cache_folder(cache), scale, seed, init, {"steps": steps, "batch": batch, "lr": lr})
    run = replace(run, out=None if out is None else Path(out).expanduser())
    if is_leader():
        say(data.heading(run.scale))
        plan = Plan(chosen)
        if plan.train(run):
            say("This run has already finished.")
        plan.announce(run.cache, dry_run)
    if dry_run:
        return run.untrained()
    final = run.train(chosen)
    say(f"The weights are in {final}.")
    return weights.load(final, into=model) if isinstance(model, nn.Module) else run.load(final)


def torch_dataset(
    data: Data, model: nn.Module, split: str = "train", frames: int | None = None, cache: str | Path | None = None
) -> PreparedWalks:
    """A network's inputs as an ordinary PyTorch Dataset of (inputs by name, subject number).

    With `frames`, every walk has that many, so that the default DataLoader can stack them.
    """
    if split not in ("train", "test"):
        raise GaitError(f'The split is "train" or "test", not {split!r}.')
    data, names = _opened(data, cache), weights.inputs_of(model)
    walks, preprocessing = getattr(data, split), on_test_set(weights.preprocessing_of(model), data)
    if reason := obstacle(names, preprocessing, data, walks):
        raise DataError(f"{data.origin}: this network cannot use the {split} set, since {reason}.")
    jobs = preparations(names, data, walks, preprocessing)
    return PreparedWalks.open(jobs, cache_folder(cache), frames or preprocessing.test_frames)


def evaluate(
    model: nn.Module,
    data: Data,
    protocol: str | None = None,
    *,
    device: str | None = None,
    cache: str | Path | None = None,
) -> dict[str, dict[str, float]]:
    """Score a network on a dataset's test set, as `score` does. The protocol is by default the dataset's own."""
    data = _opened(data, cache)
    if (protocol := protocol or data.protocols[0]) not in data.protocols:
        raise GaitError(f"{data.label} is scored by {' or '.join(data.protocols)}, not by {protocol!r}.")
    refuse_leak(model, data)
    walks = torch_dataset(data, model, "test", cache=cache)
    if left_out := len(data.test) - len(walks):
        say(f"Test walks left out, for a missing file or no points: {left_out:,}.")
    return measure(Embedder(model, devices.choose_device(device)).prepared(walks), data, protocol).values
