"""The simulated benchmarks. Every walk is a pure function of the seed and its name."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import body, scanner
from .errors import GaitError
from .walks import Dataset, Walk

VERSION = 1  # raise it when any simulated walk changes
FIRST_SUBJECT = 5000  # past the real datasets' numbers, so that no copy can be mistaken for them
FRAME_RATE = 10
SENSOR_HEIGHT = 1.13

# The middle of each view's path, in metres from the sensor. The heading is minus the view's angle.
VIEWS = {f"{angle:03d}": -8.5 for angle in range(0, 360, 45)}
VIEWS |= {"000-far": -11.0, "090-near": -6.0, "180-far": -11.0, "270-far": -11.0}
CONDITIONS = ("01-nm", "01-bg", "01-cl", "01-cr", "01-ub", "01-uf", "01-oc", "01-nt")
COMBINATIONS = ("02-bg-ub", "02-cr-nt", "02-bg-cl", "02-cr-uf", "02-bg-oc", "02-ub-nt")
DEVICES = {"devid_1": 1.1, "devid_2": 1.25, "devid_3": 1.4}  # heights above the ground
FREE_TAGS = {"bg": 0.3, "cr": 0.1, "cl": 0.15, "ub": 0.03, "nt": 0.12, "crowd": 0.4}  # shares of free walks


class Size(NamedTuple):
    train: int
    test: int
    frames: tuple[int, int]
    free_walks: int = 8


SIZES = {
    "sustech1k": {"tiny": Size(4, 4, (5, 9)), "small": Size(200, 100, (14, 28)), "paper": Size(250, 800, (13, 48))},
    "freegait": {
        "tiny": Size(4, 4, (6, 10)),
        "small": Size(250, 100, (20, 32)),
        "paper": Size(500, 695, (20, 48), free_walks=10),
    },
}


class Scene(NamedTuple):
    traits: body.Traits
    pose: body.Pose
    headings: np.ndarray
    person: body.Ellipsoids
    others: body.Ellipsoids | None


def _rng(*identity: object) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in identity])


def _points(track: np.ndarray, z: float) -> np.ndarray:
    return np.stack([track.real, track.imag, np.full(len(track), z)], axis=1)


def _place(parts: body.Ellipsoids, headings: np.ndarray, positions: np.ndarray) -> body.Ellipsoids:
    cos, sin, zero = np.cos(headings), np.sin(headings), 0 * headings
    turn = np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], axis=1).reshape(-1, 1, 3, 3)
    centres = (turn @ parts.centres[..., None])[..., 0] + positions[:, None]
    return body.Ellipsoids(centres, turn @ parts.shapes @ turn.swapaxes(-1, -2))


@dataclass(frozen=True)
class SimulatedWalk:
    like: str
    seed: int
    subject: str
    condition: str  # like FreeGait: the device
    view: str  # like FreeGait: the sequence
    frames: tuple[int, int]
    kinds = ("points", "silhouettes", "synced_silhouettes", "keypoints", "smpl")

    def stamp(self, kind: str) -> object:
        return VERSION, *vars(self).values()

    def _rng(self, purpose: str) -> np.random.Generator:
        return _rng(self.like, self.seed, self.subject, self.condition, self.view, purpose)

    @property
    def tags(self) -> set[str]:
        if self.like == "sustech1k":
            return set(self.condition.split("-")[1:])
        rng = self._rng("tags")
        return {tag for tag, share in FREE_TAGS.items() if rng.random() < share}

    def _scene(self) -> Scene:
        rng, tags = self._rng("scene"), self.tags
        traits = body.vary(body.draw_person(_rng(self.like, self.seed, self.subject)), rng)
        seconds = np.arange(rng.integers(self.frames[0], self.frames[1] + 1)) / FRAME_RATE
        pose = body.pose(traits, seconds + rng.uniform(0, 10), tags)
        # Positions on the ground are complex numbers.
        if self.like == "sustech1k":
            headings = -np.radians(int(self.view[:3])) + rng.normal(0, 0.04) + rng.normal(0, 0.01) * seconds
            middle, ground = VIEWS[self.view] + complex(rng.normal(0, 0.3), rng.normal(0, 0.5)), -SENSOR_HEIGHT
        else:
            headings = rng.uniform(-np.pi, np.pi) + rng.normal(0, 0.12) * seconds
            middle = (6.5 + 17 * rng.random() ** 3) * np.exp(1j * rng.uniform(-np.pi, np.pi))
            ground = -DEVICES[self.condition]
        track = np.cumsum(np.exp(1j * headings)) * body.speed(traits) / FRAME_RATE
        track += middle - track.mean()
        person = _place(body.dress(traits, pose, tags, rng), headings, _points(track, ground))

        others, sight = None, middle / abs(middle)
        nearest = np.abs(track).min()
        if "oc" in tags:  # a bin that stands between the sensor and the path
            spot = np.full(len(track), sight * (nearest - 1.2 + 1j * rng.normal(0, 0.2)))
            others = body.blob(_points(spot, ground + 0.3), 0.45, 0.45, rng.uniform(0.5, 0.8))
        if "crowd" in tags:  # somebody crosses in front
            crossing = rng.choice([-1.3, 1.3]) * (seconds - rng.choice(seconds))
            others = body.blob(_points(sight * (0.75 * nearest + 1j * crossing), ground + 0.85), 0.22, 0.22, 0.88)
        return Scene(traits, pose, headings, person, others)

    def read(self, kind: str) -> Any:
        scene, rng = self._scene(), self._rng(kind.removeprefix("synced_"))
        if kind == "points":
            sensor = scanner.VLS_128 if self.like == "sustech1k" else scanner.OS1_128
            return [frame for frame in scanner.scan(scene.person, scene.others, sensor, rng) if len(frame)]
        if kind.endswith("silhouettes"):
            return scanner.photograph(scene.person, scene.others, "nt" in self.tags, rng)
        # An estimator errs from frame to frame, and also steadily for a whole walk.
        if kind == "keypoints":
            x, y, z = body.skeleton(scene.pose).T
            turned = (x + 1j * y) * np.exp(1j * scene.headings)
            exact, jitter, bias = np.array([turned.real, turned.imag, z]).T, 0.02, np.full(3, 0.012)
        else:
            exact = body.smpl_vectors(scene.traits, scene.pose, scene.headings)
            jitter, bias = 0.08, np.repeat([0.05, 1.5, 0.05], [72, 10, 3])
        errors = jitter * rng.standard_normal(exact.shape) + bias * rng.standard_normal(exact.shape[1:])
        return (exact + errors).astype(np.float32)


def _schedule(like: str, size: Size, training: bool, rng: np.random.Generator) -> list[tuple[str, str]]:
    """One subject's walks as (condition, view), or (device, sequence)."""
    if like == "freegait":
        return sorted((str(rng.choice(list(DEVICES))), f"seq_{number:02d}") for number in range(size.free_walks))
    # A gallery needs every view; training gains more from the other conditions.
    normal = rng.choice(list(VIEWS), 6 if training else len(VIEWS), replace=False)
    others = [*CONDITIONS, *rng.choice(COMBINATIONS, 2, replace=False)]
    return sorted([("00-nm", str(view)) for view in normal] + [(str(c), str(rng.choice(list(VIEWS)))) for c in others])


def simulated(like: str = "sustech1k", scale: str = "small", seed: int = 0) -> Dataset:
    """A simulated benchmark in memory. Its walks are made when they are read."""
    if scale not in SIZES.get(like, ()):
        raise GaitError(f"Cannot simulate {like!r} at scale {scale!r}: choose from {list(SIZES)}, tiny, small, paper.")
    size = SIZES[like][scale]
    train, test, night = [], [], set()
    for number in range(size.train + size.test):
        subject, training = str(FIRST_SUBJECT + number), number < size.train
        for condition, view in _schedule(like, size, training, _rng(like, seed, subject, "schedule")):
            source = SimulatedWalk(like, seed, subject, condition, view, size.frames)
            walk = Walk(subject, condition, view, source, gallery=not training and view == "seq_00")
            train.append(walk) if training else test.append(walk)
            if like == "freegait" and not training and "nt" in source.tags:
                night.add(walk.name)
    identity = f"{like}, {scale}, seed {seed}, simulator {VERSION}"
    if like == "freegait":
        return Dataset(like, train, test, identity, ("gallery-probe",), identity, scale, subsets={"Night": night})
    return Dataset(like, train, test, identity, ("official", "pooled"), identity, scale)
