"""Embedding walks with a network, and matching them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from . import devices, protocols
from .arrays import as_frames
from .batches import Arrays, PreparedWalks, for_testing, frame_count, stack, to_network
from .distances import distances
from .errors import DataError
from .inputs import CENTRED, make, needs_position, representation
from .layers import folded
from .layouts import Files, walk_at
from .plausibility import check_person, is_centred
from .progress import bar, say
from .training import checked
from .walks import KINDS, Dataset, InMemory, Walk
from .weights import inputs_of, preprocessing_of
from .workers import parallel

NARROW_PARAMETERS = 2_000_000  # such networks stay in float32, so that machines agree on their figures
FRAMES_AT_ONCE = {"cpu": 128, "cuda": 1024}
VALUES_PER_FRAME = 4096  # a larger input, such as a volume, counts as several frames


class Embedded(NamedTuple):
    walks: list[Walk]
    embeddings: np.ndarray
    empty_frames: int = 0  # that were skipped


class Embedder:
    """A network made ready for evaluation: a copy, with its batch norms folded."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        wide = sum(parameter.numel() for parameter in model.parameters()) > NARROW_PARAMETERS
        self.device, self.bfloat16 = device, wide and devices.has_bfloat16(device)
        self.network = folded(model, torch.bfloat16 if self.bfloat16 else torch.float32).to(device)

    @torch.inference_mode()
    def batch(self, walks: Sequence[Arrays]) -> np.ndarray:
        # cuDNN would round float32 to TF32, and a GPU's figures would then differ from a CPU's.
        with devices.precision(self.device, self.bfloat16), torch.backends.cudnn.flags(True, allow_tf32=False):
            embeddings = self.network(**to_network(stack(walks), self.device))
        return checked(embeddings, len(walks)).float().cpu().numpy()

    def batch_size(self, walk: Arrays) -> int:
        frames = max(len(x) if representation(name).per_frame else 1 for name, x in walk.items())
        cost = max(frames, sum(x.size for x in walk.values()) // VALUES_PER_FRAME)
        return max(FRAMES_AT_ONCE.get(self.device.type, 128) // cost, 1)

    def __call__(self, stored: Callable[[int], Arrays], walks: Sequence[Walk], frames: int | None) -> np.ndarray:
        """Walks of one length go through together, so none is ever padded."""

        def inputs(item: int) -> Arrays:
            return for_testing(stored(item), walks[item], frames)

        lengths = np.array([frames or frame_count(stored(item)) for item in range(len(walks))])
        embeddings = np.empty((0, 0, 0), np.float32)
        with bar("Embedding", len(walks), "walks") as shown:
            for length in np.unique(lengths):
                group = np.flatnonzero(lengths == length)
                for items in np.array_split(group, -(-len(group) // self.batch_size(inputs(int(group[0]))))):
                    batch = self.batch([inputs(item) for item in items.tolist()])
                    if not len(embeddings):
                        embeddings = np.empty((len(walks), *batch.shape[1:]), np.float32)
                    embeddings[items] = batch
                    shown.update(len(items))
        return embeddings

    def prepared(self, walks: PreparedWalks) -> Embedded:
        empty_frames = max(array.empty_frames for array in walks.arrays.values())
        return Embedded(walks.walks, self(walks.stored, walks.walks, walks.frames), empty_frames)


def lone_walk(walk: Any, name: str = "the walk", needs_position: bool = False) -> Walk:
    """A walk given by its path, by a dataset or as frames, checked to be a person."""
    walk = walk_at(Path(walk)) if isinstance(walk, str | Path) else walk
    if isinstance(walk, Walk):
        name, frames = walk.name, walk.read()
    elif isinstance(walk, Files):
        name, frames = walk.name, walk.read("points")
    elif getattr(walk, "ndim", 3) == 2 and walk.dtype != object:
        raise DataError(f"{name} has shape {tuple(walk.shape)}, which is one frame. A walk is a list of frames.")
    else:
        check_person(frames := as_frames(walk, name), name)
    if not frames:
        raise DataError(f"{name}: it has no points, apart from any NaN or (0, 0, 0).")
    if needs_position and is_centred(frames):
        raise DataError(f"{name}: {CENTRED}.")
    return Walk("", "", name, InMemory(frames))


def embed(model: nn.Module, walks: Sequence[Any], device: str | None = None) -> np.ndarray:
    """The embeddings of walks, each a list of (N, 3) frames or a path: float32 (n, channels, parts)."""
    names, preprocessing = inputs_of(model), preprocessing_of(model).on(None)
    if isinstance(walks, str | Path) or not len(walks):
        raise DataError("Pass a list of one or more walks.")
    for name in names:
        if (kind := representation(name).kind) != "points":
            raise DataError(f"This network needs {KINDS[kind]}, and a walk has only points. Use `evaluate`.")
    if preprocessing.deciding(names).get("shipped_views"):
        say("This network was trained on a dataset's own range views; ours are close to those, but not the same.")
    preprocessing = replace(preprocessing, shipped_views=False)

    def prepare(item: int) -> Arrays:
        walk = lone_walk(walks[item], f"walk {item}", needs_position(names, preprocessing))
        return {name: make(name, walk, preprocessing) for name in names}

    prepared = list(parallel(prepare, range(len(walks)), "Preparing"))
    embedder = Embedder(model, devices.choose_device(device))
    return embedder(prepared.__getitem__, [Walk("", "", "", InMemory([]))] * len(walks), preprocessing.test_frames)


class Match(NamedTuple):
    subject: str
    distance: float


def identify(
    model: nn.Module,
    probes: Sequence[Any],
    gallery: Mapping[str, Sequence[Any]],
    top: int = 5,
    device: str | None = None,
) -> list[list[Match]]:
    """For each probe walk, the `top` nearest subjects. `gallery` maps each subject to a list of their walks.

    Somebody is always nearest, even to a person who is not in the gallery.
    """
    if not isinstance(gallery, Mapping) or not all(isinstance(walks, list | tuple) for walks in gallery.values()):
        raise DataError("The gallery must map each subject's name to a list of their walks.")
    subjects = [subject for subject, walks in gallery.items() if len(walks)]
    if not subjects:
        raise DataError("The gallery is empty.")
    known = embed(model, [walk for subject in subjects for walk in gallery[subject]], device)
    starts = np.cumsum([0, *(len(gallery[subject]) for subject in subjects[:-1])])
    nearest = np.minimum.reduceat(distances(embed(model, probes, device), known), starts, axis=1)
    return [[Match(subjects[i], float(row[i])) for i in np.argsort(row, kind="stable")[:top]] for row in nearest]


def measure(embedded: Embedded, data: Dataset, protocol: str, views: bool = True) -> protocols.Scores:
    """Every method on a dataset is resampled alike, so that their replicates can be subtracted.

    Without `views` the pooled protocol leaves out its matrix, which is most of its time.
    """
    walks = embedded.walks
    return protocols.measure(
        embedded.embeddings,
        subject=[walk.subject for walk in walks],
        condition=[walk.condition for walk in walks],
        view=[walk.view for walk in walks] if views or protocol == "official" else None,
        is_gallery=[walk.gallery for walk in walks],
        protocol=protocol,
        names=[walk.name for walk in walks],
        subsets={column: [walk.name in names for walk in walks] for column, names in data.subsets.items()},
        population=sorted({walk.subject for walk in data.test}),
    )
