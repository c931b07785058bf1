"""From a walk to the arrays that networks take, prepared once and memory-mapped."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from . import ranges, scanner, voxels
from .cache import Ragged, key_of
from .errors import GaitError
from .points import farthest_points
from .walks import KINDS, Dataset, Walk
from .workers import parallel

VERSION = 1  # raise it when any prepared array changes
MAX_FRAMES = 720  # of a walk; later ones are not used
SPARSE_POINTS = 400  # frames with fewer often miss the feet or the chest
SPARSE_WINDOW = 30  # and it takes more of them to fill a volume
CENTRED = (
    "the frames were centred on the person, so they have lost their heading and their line of sight "
    "(lidargait++, pointnet and pointmlp can still use them)"
)


@dataclass(frozen=True)
class Preprocessing:
    """The defaults are the papers'. A checkpoint stores its own."""

    cell: float = voxels.CELL
    window: int = voxels.WINDOW
    rotate: bool = True
    sparse: bool = False  # the ground from the whole walk and the centre from a smoothed track
    measured_spacing: bool = True  # the stray radius and the view's steps follow the scan's density
    image_size: int = ranges.SIZE
    shipped_views: bool = False  # the dataset's own range views, not ours
    points: int = 512
    scaled_points: int = 1024
    test_frames: int | None = None  # consecutive frames to test on; None is all
    noise: float = 0.0  # metres, added to each coordinate
    beam_step: int = 1  # keep every so many of the VLS-128's beams

    def __post_init__(self) -> None:
        limits = {"cell": (0.01, 0.5), "window": (1, 255), "image_size": (8, 256), "points": (1, 8192)}
        limits |= {"scaled_points": (1, 8192), "test_frames": (1, MAX_FRAMES), "noise": (0, 1), "beam_step": (1, 128)}
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise GaitError(f"The preprocessing's {name} is {value}, but must be from {low} to {high}.")

    @staticmethod
    def default(scale: str, like: str) -> "Preprocessing":
        if scale not in SCALES:
            raise GaitError(f"There is no scale {scale!r}. Choose from: {', '.join(SCALES)}.")
        return Preprocessing(points=256, scaled_points=256) if (scale, like) == ("paper", "freegait") else SCALES[scale]

    @staticmethod
    def fitted(scale: str, data: Dataset) -> "Preprocessing":
        """The default for training on this data."""
        chosen = Preprocessing.default(scale, data.like)
        sparse = data.layout != "sustech1k" and data.profile.points_per_frame < SPARSE_POINTS
        window = SPARSE_WINDOW if sparse else chosen.window
        return replace(chosen, sparse=sparse, window=window, shipped_views=data.has_own_views).on(data)

    def on(self, data: Dataset | None) -> "Preprocessing":
        """As applied to other walks. The authors' fixed spacing suits only their own sensor."""
        return replace(self, measured_spacing=data is None or data.layout != "sustech1k")

    def deciding(self, inputs: Sequence[str]) -> dict[str, Any]:
        """The settings that these inputs depend on."""
        return {setting: getattr(self, setting) for name in inputs for setting in representation(name).settings}


SCALES = {
    "tiny": Preprocessing(cell=0.125, image_size=16, points=32, scaled_points=32),
    "small": Preprocessing(cell=0.0625, image_size=32, points=128, scaled_points=192),
    "paper": Preprocessing(),
}


def _rng(walk: Walk, purpose: str) -> np.random.Generator:
    return np.random.default_rng([int(walk.position * 2**32), zlib.crc32(purpose.encode())])


def _occupancy(frames: list[np.ndarray], walk: Walk, p: Preprocessing, size: int) -> np.ndarray:
    radius = voxels.stray_radius(frames) if p.measured_spacing else voxels.STRAY_RADIUS
    chosen = voxels.window(len(frames), size, walk.position)
    return voxels.occupancy(frames, chosen, cell=p.cell, rotate=p.rotate, radius=radius, sparse=p.sparse)


def _volume(frames: list[np.ndarray], walk: Walk, p: Preprocessing) -> np.ndarray:
    return _occupancy(frames, walk, p, p.window).view(np.uint8).sum(axis=0, dtype=np.uint8, keepdims=True)


def _frame_volumes(frames: list[np.ndarray], walk: Walk, p: Preprocessing) -> np.ndarray:
    return np.packbits(_occupancy(frames, walk, p, 10), axis=-1)


def _unpack_bits(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed, axis=-1, count=packed.shape[-2])


def _squares(images: np.ndarray, walk: Walk, p: Preprocessing) -> np.ndarray:
    """Images scaled to the right height, then padded or cut to a square."""
    size, (height, width) = p.image_size, images.shape[-2:]
    if height == width == size:
        return images
    width = max(round(width * size / height), 1)
    scaled = F.adaptive_avg_pool2d(torch.from_numpy(images.astype(np.float32)), (size, width))
    return F.pad(scaled, ((size - width) // 2, size - width - (size - width) // 2)).round().byte().numpy()


def _range_views(content: Any, walk: Walk, p: Preprocessing) -> np.ndarray:
    if isinstance(content, np.ndarray):
        views = content[content.any(axis=(1, 2, 3))]  # the black views of empty frames go, as those frames do
    else:
        views = ranges.project(content, ranges.measured_steps(content) if p.measured_spacing else ranges.STEPS)
    return _squares(views, walk, p)


def _points(frames: list[np.ndarray], walk: Walk, p: Preprocessing) -> np.ndarray:
    longest = max(p.points, *map(len, frames))
    # Padding by repetition is harmless: a repeat is picked only when every distinct point has been.
    padded = np.stack([np.resize(frame - frame.mean(axis=0), (longest, 3)) for frame in frames])
    order = farthest_points(torch.from_numpy(padded), p.points).numpy()
    points = np.stack(
        [all_[np.resize(o[: len(f)], p.points)] for all_, o, f in zip(padded, order, frames, strict=True)]
    )
    return (points - points.mean(axis=1, keepdims=True)).astype(np.float16)


def with_heights(points: np.ndarray) -> np.ndarray:
    """LidarGait++'s input: (..., N, 3) points in the unit ball, then each one's height in metres."""
    centred = points - points.mean(axis=-2, keepdims=True)
    radius = np.linalg.norm(centred, axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    height = points[..., 2:] - points[..., 2:].min(axis=-2, keepdims=True)
    return np.concatenate([centred / np.maximum(radius, 1e-6), height], axis=-1)


def _scaled_points(frames: list[np.ndarray], walk: Walk, p: Preprocessing) -> np.ndarray:
    rng = _rng(walk, "points")
    drawn = np.stack([frame[rng.integers(len(frame), size=p.scaled_points)] for frame in frames])
    return with_heights(drawn).astype(np.float16)


class Representation(NamedTuple):
    kind: str  # what it is made from
    make: Callable[[Any, Walk, Preprocessing], np.ndarray]  # one row a frame, or a single row
    settings: tuple[str, ...] = ()
    per_frame: bool = True
    divisor: int = 1
    unpack: Callable[[np.ndarray], np.ndarray] = np.asarray


_SCAN = ("noise", "beam_step")
_GRID = (*_SCAN, "cell", "rotate", "sparse", "measured_spacing")
_VIEW = (*_SCAN, "image_size", "shipped_views", "measured_spacing")
REPRESENTATIONS = {
    "volume": Representation("points", _volume, (*_GRID, "window"), per_frame=False),
    "frame_volumes": Representation("points", _frame_volumes, _GRID, unpack=_unpack_bits),
    "range_views": Representation("points", _range_views, _VIEW, divisor=255),
    "points": Representation("points", _points, (*_SCAN, "points")),
    "scaled_points": Representation("points", _scaled_points, (*_SCAN, "scaled_points")),
    "silhouettes": Representation("silhouettes", _squares, ("image_size",), divisor=255),
    "synced_silhouettes": Representation("synced_silhouettes", _squares, ("image_size",), divisor=255),
    "keypoints": Representation("keypoints", lambda joints, *_: joints - joints[:, :1]),
    "smpl": Representation("smpl", lambda vectors, *_: vectors),
}


def representation(name: str) -> Representation:
    if name not in REPRESENTATIONS:
        raise GaitError(f"There is no input called {name!r}. Choose from: {', '.join(REPRESENTATIONS)}.")
    return REPRESENTATIONS[name]


def source_kind(name: str, walk: Walk, p: Preprocessing, simulated: bool = False) -> str:
    """Range views come from their own files where the model was trained on those, or they equal our projection."""
    untouched = not p.noise and p.beam_step == 1
    if name == "range_views" and untouched and (p.shipped_views or (simulated and name in walk.source.kinds)):
        return name
    return representation(name).kind


def needs_position(inputs: Sequence[str], p: Preprocessing) -> bool:
    settings = p.deciding(inputs)
    return bool(settings.get("rotate")) or settings.get("shipped_views") is False


def obstacle(inputs: Sequence[str], p: Preprocessing, data: Dataset, walks: Sequence[Walk]) -> str | None:
    """Why these inputs cannot be made from these walks of the data, if they cannot."""
    if not walks:
        return "the split leaves no walks for it"
    for name in inputs:
        if not any(source_kind(name, walk, p, bool(data.simulation)) in walk.source.kinds for walk in walks):
            return f"the walks have no {KINDS[source_kind(name, walks[0], p)]}"
    if p.beam_step > 1 and data.layout != "sustech1k":
        return "the beams of this data's sensor are not known"
    return CENTRED if needs_position(inputs, p) and data.profile.centred else None


def make(name: str, walk: Walk, p: Preprocessing) -> np.ndarray:
    """One walk's input. It has no rows if the walk lacks the file, or has only empty frames."""
    return _make_and_count(name, walk, p, simulated=False)[0]


def _make_and_count(name: str, walk: Walk, p: Preprocessing, simulated: bool) -> tuple[np.ndarray, int]:
    kind = source_kind(name, walk, p, simulated)
    saved = walk.source.read(kind) if kind in walk.source.kinds else []
    content = saved[:MAX_FRAMES]
    if kind == "points" and p.beam_step > 1:
        content = [kept for frame in content if len(kept := scanner.thin(frame, scanner.VLS_128, p.beam_step))]
    if kind == "points" and p.noise:
        rng = _rng(walk, "noise")
        content = [frame + p.noise * rng.standard_normal(frame.shape, np.float32) for frame in content]
    return representation(name).make(content, walk, p) if len(content) else np.empty(0), getattr(saved, "empty", 0)


@dataclass(frozen=True)
class Preparation:
    """One input of many walks."""

    name: str
    walks: Sequence[Walk]
    preprocessing: Preprocessing
    simulated: bool

    def make(self, walk: Walk) -> tuple[np.ndarray, int]:
        return _make_and_count(self.name, walk, self.preprocessing, self.simulated)

    @cached_property
    def key(self) -> str:
        stamps = []
        for walk in self.walks:
            kind = source_kind(self.name, walk, self.preprocessing, self.simulated)
            stamps.append((walk.name, kind in walk.source.kinds and key_of(walk.source.stamp(kind))))
        return f"{self.name}-{key_of(VERSION, self.preprocessing.deciding([self.name]), stamps)}"

    def path(self, cache: Path) -> Path:
        return cache / "inputs" / f"{self.key}.bin"

    def open(self, cache: Path) -> Ragged:
        """From the cache, or made into it."""
        path = self.path(cache)
        return Ragged.find(path) or Ragged.write(path, parallel(self.make, self.walks, f"Preparing {self.name}"))


def preparations(inputs: Sequence[str], data: Dataset, walks: Sequence[Walk], p: Preprocessing) -> list[Preparation]:
    return [Preparation(name, walks, p, bool(data.simulation)) for name in inputs]
