"""Prepared walks as batches. A training batch is a function of (seed, step), so a run can resume anywhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .cache import Ragged
from .errors import DataError
from .inputs import Preparation, representation
from .recipes import Recipe
from .voxels import window
from .walks import Walk

Arrays = dict[str, np.ndarray]


def frame_count(arrays: Mapping[str, np.ndarray]) -> int:
    """How many frames all of a walk's inputs share; 0 if one of them is missing."""
    counts = [len(array) for name, array in arrays.items() if representation(name).per_frame or not len(array)]
    return min(counts, default=1)


def pick(arrays: Mapping[str, np.ndarray], frames: np.ndarray) -> Arrays:
    """The same frames of each of a walk's inputs."""
    picked = {name: array[frames if representation(name).per_frame else 0] for name, array in arrays.items()}
    return {name: representation(name).unpack(array) for name, array in picked.items()}


def for_testing(arrays: Mapping[str, np.ndarray], walk: Walk, frames: int | None) -> Arrays:
    count = frame_count(arrays)
    return pick(arrays, np.arange(count) if frames is None else window(count, frames, walk.position))


def stack(walks: Sequence[Arrays]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(np.stack([walk[name] for walk in walks])) for name in walks[0]}


def to_network(batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Inputs travel as bytes and become float32 on the device."""
    return {name: x.to(device, non_blocking=True).float() / representation(name).divisor for name, x in batch.items()}


class PreparedWalks(torch.utils.data.Dataset):
    """The walks that have every input. An item is (inputs by name, the subject's number)."""

    def __init__(self, arrays: Mapping[str, Ragged], walks: Sequence[Walk], frames: int | None = None) -> None:
        self.arrays, self.frames = arrays, frames
        self.rows = np.flatnonzero(np.all([array.lengths > 0 for array in arrays.values()], axis=0))
        self.walks = [walks[row] for row in self.rows.tolist()]
        self.subjects, self.labels = np.unique([walk.subject for walk in self.walks], return_inverse=True)

    @staticmethod
    def open(jobs: Sequence[Preparation], cache: Path, frames: int | None = None) -> "PreparedWalks":
        return PreparedWalks({job.name: job.open(cache) for job in jobs}, jobs[0].walks, frames)

    def __len__(self) -> int:
        return len(self.walks)

    def stored(self, item: int) -> Arrays:
        return {name: array[int(self.rows[item])] for name, array in self.arrays.items()}

    def __getitem__(self, item: int) -> tuple[dict[str, Tensor], int]:
        batch = to_network(stack([for_testing(self.stored(item), self.walks[item], self.frames)]), torch.device("cpu"))
        return {name: x[0] for name, x in batch.items()}, int(self.labels[item])


class TrainingBatches:
    def __init__(self, walks: PreparedWalks, recipe: Recipe, seed: int) -> None:
        if len(walks.subjects) < 2:
            raise DataError(f"Training needs 2 or more subjects with {' and '.join(walks.arrays)}; there are fewer.")
        self.walks, self.recipe, self.seed = walks, recipe, seed
        self.by_subject = np.split(np.argsort(walks.labels, kind="stable"), np.cumsum(np.bincount(walks.labels))[:-1])
        self.subjects_per_batch = min(recipe.batch[0], len(self.by_subject))

    def _sample(self, item: int, rng: np.random.Generator) -> Arrays:
        recipe, stored = self.recipe, self.walks.stored(item)
        count, size = frame_count(stored), recipe.frames
        frames = window(count, size, rng.random()) if recipe.ordered else rng.choice(count, size, replace=count < size)
        sample = pick(stored, frames)
        if "scaled_points" in sample:
            factors = np.ones((size, 1, 4), np.float32)  # the height channel stays as it is
            scaled = rng.random(size) < recipe.rescale
            factors[..., :3] = np.where(scaled, rng.uniform(0.8, 1.25, size), 1)[:, None, None]
            factors[..., 1] *= -1 if rng.random() < recipe.mirror else 1
            sample["scaled_points"] = sample["scaled_points"] * factors
        return sample

    def __call__(self, step: int) -> tuple[dict[str, Tensor], Tensor]:
        rng, each = np.random.default_rng([self.seed, step]), self.recipe.batch[1]
        subjects = rng.choice(len(self.by_subject), self.subjects_per_batch, replace=False)
        items = np.concatenate([np.resize(rng.permutation(self.by_subject[subject]), each) for subject in subjects])
        samples = [self._sample(item, rng) for item in items.tolist()]
        return stack(samples), torch.from_numpy(self.walks.labels[items])
