"""What a dataset keeps beside a walk's points: range views, silhouettes, key points and SMPL vectors."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from .arrays import MAX_FRAMES, MAX_VALUES, as_numbers, check_limit, describe
from .errors import DataError
from .pickles import load_pickle

SMPL_LENGTH = 85


def read_range_views(path: str | Path) -> np.ndarray:
    """uint8 (T, 3, H, W). A single channel is repeated."""
    images = _read_images(path)
    return np.ascontiguousarray(images if images.shape[1] == 3 else images.repeat(3, axis=1))


def read_silhouettes(path: str | Path) -> np.ndarray:
    """uint8 (T, H, W), from 0 to 255."""
    images = _read_images(path).max(axis=1)
    return images * np.uint8(255) if images.max(initial=0) == 1 else images


def read_keypoints(path: str | Path) -> np.ndarray:
    """float32 (T, joints, 3). A fourth column, the confidence, is dropped."""
    array = _read_stack(path, empty=(0, 3))
    joints = array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array  # estimators add an axis for people
    if joints.ndim == 2 and joints.shape[1] % 3 == 0:
        joints = joints.reshape(len(joints), -1, 3)
    elif joints.ndim == 3 and joints.shape[1] == 3 and joints.shape[2] > 4:
        joints = joints.transpose(0, 2, 1)
    if joints.ndim != 3 or joints.shape[2] not in (3, 4):
        raise _wrong_shape(path, array, "key points of shape (frames, joints, 3)")
    return _finite(joints[:, :, :3], path)


def read_smpl(path: str | Path) -> np.ndarray:
    """float32 (T, 85)."""
    array = _read_stack(path, empty=(SMPL_LENGTH,))
    if array.shape[1:] not in ((SMPL_LENGTH,), (1, SMPL_LENGTH), (SMPL_LENGTH, 1)):
        raise _wrong_shape(path, array, f"SMPL vectors of shape (frames, {SMPL_LENGTH})")
    return _finite(array.reshape(-1, SMPL_LENGTH), path)


def _read_images(path: str | Path) -> np.ndarray:
    """uint8 (T, 1 or 3, H, W)."""
    array = _read_stack(path, empty=(64, 64))
    images = array[:, None] if array.ndim == 3 else array
    if images.ndim == 4 and images.shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or min(images.shape[2:]) <= 4:  # that narrow, it is points
        raise _wrong_shape(path, array, "images of shape (frames, height, width), with 1 or 3 channels first or last")
    if images.dtype == np.uint8:
        return images
    images = _finite(images, path)
    if images.min() < 0 or images.max() > 255:
        raise DataError(f"{path}: its pixels run from {images.min():g} to {images.max():g}. Save them as 0 to 255.")
    return np.rint(images * 255 if images.max() <= 1 else images).astype(np.uint8)


def _read_stack(path: str | Path, empty: tuple[int, ...]) -> np.ndarray:
    """A pickle's frames as one array, less the empty ones. With none left, its shape is (0, *empty)."""
    content = load_pickle(path)
    if not (isinstance(content, list | tuple) or (isinstance(content, np.ndarray) and content.ndim)):
        raise _wrong_shape(path, content, "a list or an array of frames")
    check_limit(path, len(content), MAX_FRAMES, "frames")
    frames = [frame for frame in (as_numbers(frame, str(path)) for frame in content) if frame.size]
    check_limit(path, sum(frame.size for frame in frames), MAX_VALUES, "values")
    if len(shapes := sorted({frame.shape for frame in frames})) > 1:
        raise DataError(f"{path}: its frames differ in shape, as {shapes[0]} and {shapes[-1]}. Save them at one size.")
    return np.stack(frames) if frames else np.empty((0, *empty), np.uint8)


def _finite(array: np.ndarray, path: str | Path) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.ascontiguousarray(array, np.float32)
    if not np.isfinite(array).all():
        raise DataError(f"{path}: it holds NaN or infinite values. Remove those frames, or the file.")
    return array


def _wrong_shape(path: str | Path, found: object, expected: str) -> DataError:
    return DataError(f"{path}: it holds {describe(found)}. Save it as {expected}.")
