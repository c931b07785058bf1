"""Walks on disk: a folder of frames, or one file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import MAX_FRAMES, MAX_WALK_POINTS, as_frames, as_numbers, check_limit
from .errors import DataError
from .formats import FRAME_SUFFIXES, load_npy, load_npz, read_frame
from .pickles import load_pickle
from .reading import file_size

WALK_SUFFIXES = (".pkl", ".npy", ".npz")
MAX_WALK_BYTES = 1 << 30  # of all the frame files of one walk

_NOT_A_FRAME = re.compile(
    r"(read_?me|licen[cs]e|notes?|info|meta(data)?|times(tamps)?|calib\w*|poses|labels?)(\b|[\d_])"
)


def read_frames(paths: Sequence[Path]) -> list[np.ndarray]:
    """The frames that have points, as they were saved, from one walk file or from frame files in the order given."""
    paths = [Path(path) for path in paths]
    if len(paths) == 1 and paths[0].suffix.lower() in WALK_SUFFIXES:
        return as_frames(_load_walk(paths[0]), str(paths[0]))
    if not paths:
        return []
    check_limit(paths[0].parent, len(paths), MAX_FRAMES, "frames")
    check_limit(paths[0].parent, sum(map(file_size, paths)), MAX_WALK_BYTES, "bytes in a walk")
    frames, total = [], 0
    for path in paths:
        frames.append(read_frame(path))
        total += len(frames[-1])
        check_limit(path.parent, total, MAX_WALK_POINTS, "points in a walk")
    return as_frames(frames, str(paths[0].parent))


def walk_files(folder: Path) -> list[Path]:
    """What `read_frames` needs from a walk's folder, in any of the layouts; nothing if it is not one."""
    whole = [path for path in files_in(folder) if path.suffix.lower() in (".pkl", ".npz")]
    whole += [path for path in [folder / "lidar" / "lidar.pkl"] if path.is_file()]
    for path in whole:
        if re.fullmatch(r"lidar\.pkl|(?!.*sync-).*-lidar-pcds\.pkl", path.name.lower()):
            return [path]
    frames = frame_files(folder / "PCDs" if (folder / "PCDs").is_dir() else folder)
    return frames or (whole if len(whole) == 1 and "sync-" not in whole[0].name else [])


def frame_files(folder: str | Path) -> list[Path]:
    """A folder's frames in natural order, each once, without hidden files or the notes that lie beside them."""
    paths = [path for path in files_in(Path(folder)) if path.suffix.lower() in FRAME_SUFFIXES]
    paths = [path for path in paths if not _NOT_A_FRAME.match(path.stem.lower())]
    paths = [path for path in paths if re.search(r"\d", path.stem)] or paths
    if not paths:
        return []
    paths.sort(key=lambda path: FRAME_SUFFIXES.index(path.suffix.lower()))
    # A file of a rarer format is a frame only if it is named like the others, and is not a copy of one.
    commonest = Counter(path.suffix.lower() for path in paths).most_common(1)[0][0]
    patterns = {_pattern(path) for path in paths if path.suffix.lower() == commonest}
    frames = {path.stem: path for path in reversed(paths) if _pattern(path) in patterns}
    return [frames[stem] for stem in sorted(frames, key=natural_key)]


def natural_key(name: str | Path) -> tuple[list[Any], str]:
    """Sorts 2 before 10, and the time stamp 1700000000.25 before 1700000000.5."""
    text = re.sub(r"(?<=\d{9}\.)\d+", lambda fraction: fraction[0].ljust(9, "0"), str(name).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", text))], str(name)


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.stem)


def entries(folder: Path) -> list[os.DirEntry]:
    """What a folder holds, less what systems and editors hide in it."""
    try:
        with os.scandir(folder) as found:
            return [entry for entry in found if not entry.name.startswith((".", "~$")) and entry.name != "__MACOSX"]
    except OSError as error:
        raise DataError(
            f"{folder}: cannot be listed ({error.strerror}). Check the path and its permissions."
        ) from error


def files_in(folder: Path) -> list[Path]:
    """A broken link stays, so that it is reported and not silently missing from the walk."""
    return [folder / name for name in sorted(entry.name for entry in entries(folder) if not entry.is_dir())]


def _load_walk(path: Path) -> Any:
    suffix = path.suffix.lower()
    walk = load_pickle(path) if suffix == ".pkl" else load_npy(path) if suffix == ".npy" else load_npz(path)
    if isinstance(walk, dict):
        walk = _choose_points(walk, path)
    if isinstance(walk, np.ndarray) and walk.dtype.kind != "O" and walk.ndim == (1 if walk.dtype.names else 2):
        return [walk]  # one frame
    return walk


def _choose_points(arrays: dict[Any, Any], path: Path) -> Any:
    """The only array; numbered frames; or `points`, which `counts` cuts into frames if they lie end to end."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if len({re.sub(r"\d+", "0", str(key)) for key in arrays}) == 1:
        return [arrays[key] for key in sorted(arrays, key=natural_key)]
    if "points" not in arrays:
        raise DataError(
            f"{path}: it is not clear which of {[str(key)[:20] for key in list(arrays)[:5]]} is the walk. "
            "Call it `points`, or save it alone."
        )
    if "counts" not in arrays:
        return arrays["points"]
    points, counts = as_numbers(arrays["points"], str(path)), as_numbers(arrays["counts"], str(path))
    check_limit(path, counts.size, MAX_FRAMES, "frames")
    if points.ndim != 2 or counts.ndim != 1 or (counts < 0).any() or counts.sum() != len(points):
        raise DataError(f"{path}: `counts` does not add up to the rows of `points`, {points.shape}. Save it again.")
    return np.split(points, np.cumsum(counts[:-1]).astype(int))
