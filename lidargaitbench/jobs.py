"""One method on one dataset: from its weights, trained if need be, to cached embeddings of the test walks."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import controls
from .arrays import as_numbers
from .batches import PreparedWalks
from .cache import Ragged, key_of
from .inference import Embedded, Embedder
from .inputs import Preparation, Preprocessing, obstacle, preparations
from .leaks import refuse_leak
from .progress import tracked
from .runs import Run
from .walks import Dataset, Walk
from .workers import parallel

EMBEDDING_VERSION = 1  # raise it when the same weights and inputs give other embeddings


def on_test_set(preprocessing: Preprocessing, data: Dataset) -> Preprocessing:
    """A network's own preprocessing, but with our range views where the data has none of its own."""
    return replace(preprocessing.on(data), shipped_views=preprocessing.shipped_views and data.has_own_views)


def _from_rows(stored: Ragged, walks: list[Walk]) -> Embedded:
    kept = [walk for walk, length in zip(walks, stored.lengths, strict=True) if length]
    return Embedded(kept, stored.rows, stored.empty_frames)


class FunctionJob:
    """A function from a walk's frames to its embedding."""

    def __init__(self, function: Callable[[list[np.ndarray]], Any], data: Dataset, cache: Path) -> None:
        self.function, self.data, self.cache = function, data, cache

    def obstacle(self) -> str | None:
        return obstacle(["points"], Preprocessing(), self.data, self.data.test)

    def _embed(self, walk: Walk) -> tuple[np.ndarray, int]:
        frames = walk.source.read("points") if "points" in walk.source.kinds else []
        if not frames:
            return np.empty(0), 0
        embedding = np.atleast_1d(as_numbers(self.function(frames), f"The embedding of {walk.name}"))
        return embedding.astype(np.float32)[None], getattr(frames, "empty", 0)

    def embedded(self, device: torch.device) -> Embedded:
        walks = self.data.test
        if getattr(self.function, "__module__", None) == controls.__name__:
            (points,) = preparations(["points"], self.data, walks, Preprocessing())
            path = self.cache / "embeddings" / f"{key_of(EMBEDDING_VERSION, self.function.__name__, points.key)}.bin"
            stored = Ragged.find(path) or Ragged.write(path, parallel(self._embed, walks, "Measuring"))
            return _from_rows(stored, walks)
        # A user's function may change at any time and may hold a GPU, so it is neither cached nor forked.
        with _scratch(self.cache) as folder:
            found = _from_rows(
                Ragged.write(Path(folder) / "rows", map(self._embed, tracked(walks, "Embedding"))), walks
            )
            return found._replace(embeddings=np.array(found.embeddings))


def _scratch(cache: Path) -> tempfile.TemporaryDirectory:
    cache.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=cache, prefix="scratch-", ignore_cleanup_errors=True)


class NetworkJob:
    """A network with `given` weights, or else those of its run. It is tested on `data`, by default the run's own."""

    def __init__(
        self,
        run: Run,
        given: Path | None,
        test_changes: Mapping[str, Any],
        keep_inputs: bool,
        data: Dataset | None = None,
    ) -> None:
        self.run, self.given, self.test_changes, self.keep_inputs = run, given, test_changes, keep_inputs
        self.data, self.cache = data or run.data, run.cache

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return replace(on_test_set(self.run.preprocessing, self.data), **self.test_changes)

    @cached_property
    def preparations(self) -> list[Preparation]:
        return preparations(self.run.inputs, self.data, self.data.test, self.preprocessing)

    def obstacle(self) -> str | None:
        run, data = self.run, self.data
        untrainable = (
            None if self.given or not run.recipe.steps else obstacle(run.inputs, run.preprocessing, data, data.train)
        )
        return obstacle(run.inputs, self.preprocessing, data, data.test) or untrainable

    def weights(self, device: torch.device) -> Path:
        return self.given or self.run.train(device)

    def embeddings_path(self, checkpoint: Path, device: torch.device) -> Path:
        digest = hashlib.sha256(checkpoint.read_bytes()).hexdigest()
        inputs = [job.key for job in self.preparations], self.preprocessing.test_frames
        key = key_of(EMBEDDING_VERSION, self.run.design, digest, inputs, device.type)
        return self.cache / "embeddings" / f"{key}.bin"

    def _embed(self, checkpoint: Path, device: torch.device, folder: Path) -> Iterable[tuple[np.ndarray, int]]:
        model = self.run.load(checkpoint)
        refuse_leak(model, self.data)
        prepared = PreparedWalks.open(self.preparations, folder, self.preprocessing.test_frames)
        embedded = Embedder(model, device).prepared(prepared)
        rows = dict(zip(prepared.rows, embedded.embeddings[:, None], strict=True))
        return ((rows.get(row, np.empty(0)), embedded.empty_frames * (row == 0)) for row in range(len(self.data.test)))

    def embedded(self, device: torch.device, checkpoint: Path | None = None) -> Embedded:
        checkpoint = checkpoint or self.weights(device)
        path = self.embeddings_path(checkpoint, device)
        if not (stored := Ragged.find(path)):
            # The inputs of a sweep are used once, and all together would outgrow the disk.
            keep = self.keep_inputs or all(job.path(self.cache).exists() for job in self.preparations)
            with _scratch(self.cache) as folder:
                stored = Ragged.write(path, self._embed(checkpoint, device, self.cache if keep else Path(folder)))
        return _from_rows(stored, self.data.test)


Job = FunctionJob | NetworkJob
