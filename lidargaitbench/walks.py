"""What every dataset is, whatever its layout: walks that can be read on demand, split into training and test."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import spread
from .cache import key_of
from .errors import DataError
from .plausibility import is_centred

# What a walk may hold, and how messages call it.
KINDS = {
    "points": "points",
    "range_views": "range views",
    "silhouettes": "silhouettes",
    "synced_silhouettes": "silhouettes paired with the LiDAR's frames",
    "keypoints": "3D key points",
    "smpl": "SMPL vectors",
}
LAYOUTS = {"sustech1k": "SUSTech1K", "freegait": "FreeGait", "lreid": "LReID", "own": "own data"}


class Scan(list[np.ndarray]):
    """A walk's frames, with a count of the empty ones that were skipped."""

    def __init__(self, frames: Sequence[np.ndarray], empty: int) -> None:
        super().__init__(frames)
        self.empty = empty


class Source(Protocol):
    @property
    def kinds(self) -> Collection[str]: ...

    def read(self, kind: str) -> Any:
        """A list of (N, 3) frames without the empty ones, or an array with one row a frame."""

    def stamp(self, kind: str) -> object:
        """Changes whenever the content may have."""


@dataclass(frozen=True)
class Walk:
    subject: str
    condition: str
    view: str
    source: Source
    gallery: bool = False  # under the gallery-probe protocol

    @property
    def name(self) -> str:
        return "/".join(part for part in (self.subject, self.condition, self.view) if part)

    def read(self) -> list[np.ndarray]:
        """The frames, each (N, 3)."""
        if "points" not in self.source.kinds:
            raise DataError(f"The walk {self.name} has no point file.")
        return self.source.read("points")

    @property
    def position(self) -> float:
        """Where this walk's one window lies, from 0 to 1: random, yet the same in every run. A lone walk's is first."""
        return zlib.crc32(self.name.encode(errors="replace")) / 2**32 if self.subject else 0.0


@dataclass(frozen=True)
class InMemory:
    """A walk passed on its own."""

    frames: list[np.ndarray]
    kinds = ("points",)

    def read(self, kind: str) -> list[np.ndarray]:
        return self.frames

    def stamp(self, kind: str) -> object:
        return [zlib.crc32(frame.tobytes()) for frame in self.frames]


class Profile(NamedTuple):
    points_per_frame: float
    centred: bool


@dataclass(repr=False, eq=False)
class Dataset:
    layout: str
    train: list[Walk]
    test: list[Walk]
    origin: str  # the folder's name, or how it was simulated
    protocols: tuple[str, ...]
    simulation: str | None = None  # identifies the simulated people, whether in memory or on disk
    default_scale: str = "paper"
    official_split: bool = False
    subsets: dict[str, set[str]] = field(default_factory=dict)  # names of probes, by column
    notes: list[str] = field(default_factory=list)  # what was left out, or is odd

    def __post_init__(self) -> None:
        if both := sorted({walk.subject for walk in self.train} & {walk.subject for walk in self.test}):
            raise DataError(f"{self.origin}: subject {both[0]} is in both the training and the test set.")

    def __repr__(self) -> str:
        return f"<{self.description}>"

    @property
    def label(self) -> str:
        if self.simulation:
            return f"simulated data like {LAYOUTS[self.layout]}"
        if self.layout in ("sustech1k", "freegait") and not self.official_split:
            return f"{self.origin} (in {LAYOUTS[self.layout]}'s layout, not its official split)"
        return self.origin if self.layout == "own" else LAYOUTS[self.layout]

    @property
    def like(self) -> str:
        """Which of the papers' two datasets lends its network sizes."""
        return "freegait" if self.layout in ("freegait", "lreid") else "sustech1k"

    @property
    def description(self) -> str:
        sizes = [
            f"{len({walk.subject for walk in walks}):,} {role} subjects ({len(walks):,} walks)"
            for role, walks in (("training", self.train), ("test", self.test))
        ]
        return f"{self.label}: {', '.join(sizes)}"

    def heading(self, scale: str) -> str:
        """What a command says before it starts on this data."""
        return "\n  ".join([f"Data: {self.description}. Scale: {scale}.", *self.notes])

    @property
    def fingerprint(self) -> str:
        return key_of([[walk.name for walk in walks] for walks in (self.train, self.test)])[:12]

    @cached_property
    def has_own_views(self) -> bool:
        """Whether nearly all walks come with the dataset's range views. A simulation's are this kit's projections."""
        walks = self.train + self.test
        return not self.simulation and sum("range_views" in walk.source.kinds for walk in walks) >= 0.9 * len(walks)

    @cached_property
    def profile(self) -> Profile:
        """Measured on training walks, so that the test set decides no setting."""
        scanned = [walk for walk in self.train or self.test if "points" in walk.source.kinds]
        sample = [frames for walk in spread(scanned, 16) if (frames := walk.source.read("points"))]
        if not sample:
            return Profile(0, False)
        centred = sum(map(is_centred, sample)) > len(sample) / 2
        return Profile(float(np.median([len(frame) for frames in sample for frame in frames])), centred)
