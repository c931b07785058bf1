"""Whether frames look like one person in metres with z up. A network would embed anything else without complaint."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import UNITS, UP_AXES, spread
from .errors import DataError

_UNIT_NAMES = {"m": "metres", "cm": "centimetres", "mm": "millimetres"}
_FRAMES_JUDGED = 7
_FEWEST_POINTS = 10  # fewer say too little about a frame's size
_LARGEST = 3.5  # metres: more than a tall person with an umbrella
_SMALLEST = 0.035  # metres: the same person, taken for centimetres


def check_person(frames: Sequence[np.ndarray], name: str, *, unit: str = "m", up: str = "z") -> None:
    """Raise a DataError that names the likely cause if the median frame cannot be a person, or a part of one.

    `unit` and `up` are the options that the frames were already converted with, so that the advice fits the files.
    """
    judged = spread([frame for frame in frames if len(frame) >= _FEWEST_POINTS], _FRAMES_JUDGED)
    if not judged:
        return
    extent = np.median([_extent(frame) for frame in judged], axis=0)
    size, height = extent.max(), extent[2]
    if size == 0:  # one point, repeated
        return
    saved = extent @ np.abs(UP_AXES[up]) / UNITS[unit]  # along the files' own axes, in their own unit
    longest = "xyz"[saved.argmax()]
    up_option = f"--up {longest}" + (
        " (or --up=-y, if y points down as in a camera; `show` tells which)" if longest == "y" else ""
    )
    lying = size > 1.7 * height
    thinnest, middle, _ = np.sort(extent) / size
    slim = middle < 0.65 and thinnest > 0.06  # as a body is, whichever way it lies; a scene is wide and flat

    if not _SMALLEST < size <= _LARGEST:
        likely = [other for other, metres in UNITS.items() if _LARGEST / 10 < saved.max() * metres <= _LARGEST]
        if likely and (slim or not lying):
            raise DataError(
                f"{name}: the person is {saved.max():,.{0 if saved.max() > 10 else 1}f} units tall. "
                f"Are these {_UNIT_NAMES[likely[0]]}? Pass --unit {likely[0]}{f' {up_option}' if lying else ''}."
            )
        cause = "Is it a whole scene? Crop each frame to one person" if size > _LARGEST else "Check --unit"
        raise DataError(f"{name}: a frame spans {' × '.join(f'{side:.3g}' for side in extent)} m. {cause}.")
    if lying and slim and size > 1.2 and height < 1.0:
        raise DataError(
            f"{name}: the person is {size:.1f} m long in {longest} and only {height:.1f} m in {up[-1]}. "
            f"Is {longest} up? Pass {up_option}."
        )


def is_centred(frames: Sequence[np.ndarray]) -> bool:
    """Whether each frame was moved to the origin, which leaves no heading and no line of sight."""
    judged = spread([frame for frame in frames if len(frame)], _FRAMES_JUDGED)
    offsets = [np.hypot(*frame[:, :2].mean(axis=0, dtype=float)) for frame in judged]
    # A quarter of a metre allows for centring on the box or the hips, and no sensor is that close to a walker.
    return bool(offsets and np.percentile(offsets, 75) < 0.25)


def _extent(frame: np.ndarray) -> np.ndarray:
    """The size along x, y and z, estimated from the middle nine tenths so that stray points do not count."""
    ordered = np.sort(frame[:, :3], axis=0).astype(float)
    trim = max(1, len(frame) // 20)
    return (ordered[-1 - trim] - ordered[trim]) / 0.9
