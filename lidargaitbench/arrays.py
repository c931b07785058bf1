"""Whatever a caller holds (lists, arrays, tensors), as NumPy arrays and as frames in metres with z up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .errors import DataError

Item = TypeVar("Item")

MAX_FRAMES = 20_000
MAX_FRAME_POINTS = 1_000_000
MAX_WALK_POINTS = 25_000_000
MAX_VALUES = 1 << 27  # in nested lists, or in a file of images: 10,000 range views of 3 × 64 × 64
MAX_COLUMNS = 16  # a wider array is more likely transposed or flattened than rich in features

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# Rotations, never mirrors, which would swap a person's left and right. Rows are the new x, y and z.
UP_AXES = {
    "z": np.eye(3),
    "x": np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
}


def as_array(values: Any, name: str, dtype: type | None = None) -> np.ndarray:
    """A rectangular array, with no copy where it is one already."""
    if hasattr(values, "detach"):  # a torch tensor, known without importing torch
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    try:
        return np.asarray(values, dtype)
    except (ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        wanted = "numbers in " if dtype else ""
        raise DataError(f"{name}: expected {wanted}rows of one length, but found {describe(values)}.") from error


def as_numbers(values: Any, name: str) -> np.ndarray:
    """A rectangular array of real numbers."""
    size, first = 1, values
    for _ in range(4):  # lists can repeat one array any number of times, so measure them before copying
        if isinstance(first, list | tuple) and first:
            size, first = size * len(first), first[0]
    if first is not values and size * (first.size if isinstance(first, np.ndarray) else 1) > MAX_VALUES:
        raise DataError(f"{name}: these lists hold more than {MAX_VALUES:,} numbers. Give fewer, or one array.")
    # Left to guess a list's type, NumPy would widen every entry to the length of its longest string.
    array = as_array(values, name, None if hasattr(values, "dtype") else float)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name}: expected numbers, but found {describe(values)}.")
    return array


def describe(values: Any) -> str:
    """What something is, for a message."""
    if hasattr(values, "shape"):
        return f"an array of {str(values.dtype)[:60]} with shape {tuple(values.shape)}"
    if isinstance(values, list | tuple) and values:
        first = describe(values[0]) if hasattr(values[0], "shape") else f"one {type(values[0]).__name__}"
        return f"a {type(values).__name__} of {len(values):,} that starts with {first}"
    return f"an object of type {type(values).__name__}"


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """A sample from across the list."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def check_limit(name: object, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise DataError(
            f"{name}: {amount:,} {what} is past the limit of {limit:,}. "
            "Keep only the person's points, and split a long recording into walks."
        )


def as_points(frame: Any, name: str) -> np.ndarray:
    """The finite x, y, z of one frame, as float32 (N, 3)."""
    if isinstance(frame, np.ndarray) and {"x", "y", "z"} <= set(frame.dtype.names or ()):
        frame = np.stack([as_numbers(frame[axis], name).reshape(-1) for axis in "xyz"], axis=1)
    points = as_numbers(frame, name)
    if points.ndim in (1, 2) and not len(points):
        return np.empty((0, 3), np.float32)
    if points.ndim != 2 or not 3 <= points.shape[1] <= MAX_COLUMNS:
        raise DataError(
            f"{name}: a frame is {describe(frame)}. A walk is a list of frames, each of shape (points, 3): "
            f"x, y, z, and at most {MAX_COLUMNS - 3} more columns."
        )
    check_limit(name, len(points), MAX_FRAME_POINTS, "points in a frame")
    with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is dropped as infinite
        points = np.ascontiguousarray(points[:, :3], np.float32)
    finite = np.isfinite(points)
    return points if finite.all() else points[finite.all(axis=1)]


def _without_padding(points: np.ndarray) -> np.ndarray:
    """(0, 0, 0) stands for a beam with no return. Only a single one, among the other points, is taken as real."""
    others = points[points.any(axis=1)]
    single = len(others) == len(points) - 1 > 0
    return points if single and (others.min(axis=0) <= 0).all() and (others.max(axis=0) >= 0).all() else others


def as_frames(obj: Any, name: str) -> list[np.ndarray]:
    """A walk as float32 (N, 3) frames, less non-finite points, (0, 0, 0) padding and empty frames."""
    if not (isinstance(obj, list | tuple) or getattr(obj, "ndim", 0) > 0):
        raise DataError(f"{name}: this is {describe(obj)}. A walk is a list of frames, each of shape (points, 3).")
    check_limit(name, len(obj), MAX_FRAMES, "frames")
    if getattr(obj, "ndim", 3) != 3 and len(obj) and not (isinstance(obj, np.ndarray) and obj.dtype.kind in "OV"):
        raise DataError(f"{name}: this is {describe(obj)}. A walk has the shape (frames, points, 3), or is a list.")
    frames, total = [], 0
    for frame in obj:
        points = as_points(frame, name)
        total += len(points)
        check_limit(name, total, MAX_WALK_POINTS, "points in a walk")
        if not points[:, 0].all():  # most frames have no zero at all, and this is the quick way to know
            points = _without_padding(points)
        if len(points):
            frames.append(points)
    return frames


def to_metres_z_up(frames: Sequence[np.ndarray], unit: str = "m", up: str = "z") -> list[np.ndarray]:
    """Scale and turn frames whose unit is m, cm or mm, and whose up is x, y, z or, for cameras, -y."""
    if unit not in UNITS:
        raise DataError(f"There is no unit {unit!r}. Choose from {', '.join(UNITS)}.")
    if up not in UP_AXES:
        raise DataError(f"Up cannot be {up!r}. Choose from {', '.join(UP_AXES)}.")
    if (unit, up) == ("m", "z"):
        return list(frames)
    return [(frame @ (UNITS[unit] * UP_AXES[up].T)).astype(np.float32) for frame in frames]
