"""Folders on disk: recognising which dataset's layout one has, and listing its walks."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from . import images
from .arrays import as_frames, to_metres_z_up
from .errors import DataError
from .files import WALK_SUFFIXES, entries, files_in, frame_files, natural_key, read_frames, walk_files
from .formats import FRAME_SUFFIXES
from .pickles import load_pickle
from .plausibility import check_person
from .walks import Scan, Walk

# Which kind each file holds, by its name in lower case.
FILE_NAMES = {
    "sustech1k": {
        "points": r"(?!.*sync-).*-lidar-pcds\.pkl|pcds",
        "range_views": r"(?!.*sync-).*-lidar-pcds_depths\.pkl",
        "silhouettes": r"(?!.*sync-).*-camera-sils_aligned\.pkl",
        "synced_silhouettes": r".*sync-.*-camera-sils_aligned\.pkl",
        "keypoints": r"kp3d\.pkl",
        "smpl": r"smpl\.pkl",
    },
    "freegait": {
        "points": r"lidar(\.pkl)?",
        "range_views": r"range_pkl(\.pkl)?",
        "silhouettes": r"image(\.pkl)?",
        "synced_silhouettes": r"image(\.pkl)?",
        "keypoints": r"kp3d(\.pkl)?",
        "smpl": r"smpl(\.pkl)?",
    },
}
READERS = {
    "range_views": images.read_range_views,
    "silhouettes": images.read_silhouettes,
    "synced_silhouettes": images.read_silhouettes,
    "keypoints": images.read_keypoints,
    "smpl": images.read_smpl,
}
LREID_FRAME = re.compile(r".+?(C\d+)(T\d+)F\d+\.bin", re.IGNORECASE)


@dataclass(frozen=True)
class Files:
    """A walk on disk. Each kind is one file, or for points also a folder or a list of frames."""

    layout: str
    paths: dict[str, list[Path]]
    unit: str = "m"
    up: str = "z"

    @property
    def kinds(self) -> Collection[str]:
        return self.paths

    @property
    def name(self) -> str:
        paths = self.paths["points"]
        return str(paths[0] if len(paths) == 1 else paths[0].parent)

    def _files(self, kind: str) -> list[Path]:
        paths = self.paths[kind]
        return frame_files(paths[0]) if paths[0].is_dir() else paths

    def stamp(self, kind: str) -> object:
        # The time of change also catches an edit that kept the size and the date.
        facts = [
            (str(path), (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in self._files(kind)
        ]
        return self.unit, self.up, facts

    def read(self, kind: str) -> Any:
        paths = self._files(kind)
        if kind != "points":
            return READERS[kind](paths[0])
        name = self.name if self.layout == "own" else str(self.paths[kind][0])
        if self.layout in FILE_NAMES and len(paths) == 1 and paths[0].suffix.lower() == ".pkl":
            saved: Any = load_pickle(paths[0])
            frames = as_frames(saved, name)
        else:
            saved, frames = paths, read_frames(paths)
        if self.layout == "lreid":  # its frames are padded by repetition
            frames = [np.unique(np.ascontiguousarray(f).view("V12")).view(np.float32).reshape(-1, 3) for f in frames]
        frames = to_metres_z_up(frames, self.unit, self.up)
        if self.layout == "own":
            check_person(frames, name, unit=self.unit, up=self.up)
        return Scan(frames, empty=max(len(saved) - len(frames), 0))


def walk_at(path: Path, unit: str = "m", up: str = "z") -> Files:
    """One walk, to be read later."""
    path = path.expanduser()
    if not (paths := walk_files(path) if path.is_dir() else [path]):
        suffixes = ", ".join(FRAME_SUFFIXES)
        raise DataError(f"{path}: this folder holds no frames ({suffixes}). Give one walk's folder or file.")
    return Files("own", {"points": paths}, unit, up)


def read_walk(path: str | Path, unit: str = "m", up: str = "z") -> list[np.ndarray]:
    """One person's walk, as float32 (N, 3) frames in metres with z up.

    `path` is a folder of frames, a walk's folder of SUSTech1K or FreeGait, or one file. `unit` (m, cm, mm) and `up`
    (x, y, z, -y) say how the points were saved.
    """
    if not (frames := walk_at(Path(path), unit, up).read("points")):
        raise DataError(f"{path}: this walk has no points, apart from any NaN or (0, 0, 0). Check how it was saved.")
    return list(frames)


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in sorted((e.name for e in entries(folder) if e.is_dir()), key=natural_key)]


def _walk_folders(root: Path) -> Iterator[Path]:
    return (view for subject in subfolders(root) for condition in subfolders(subject) for view in subfolders(condition))


def _named_files(folder: Path, layout: str) -> dict[str, list[Path]]:
    """Files are picked by name, never by position, since users keep only some of them."""
    found = {}
    for name in sorted(entry.name for entry in entries(folder)):
        for kind, pattern in FILE_NAMES[layout].items():
            if kind not in found and re.fullmatch(pattern, name.lower()):
                nested = layout == "freegait" and "." not in name  # as downloaded: lidar/lidar.pkl
                path = folder / name / f"{name}.pkl" if nested else folder / name
                if not nested or path.exists():
                    found[kind] = [path]
    return found


def _layout_of(root: Path) -> str | None:
    if (root / "bbox_test").is_dir():
        return "lreid"
    for folder in islice(_walk_folders(root), 200):
        for layout in FILE_NAMES:
            if _named_files(folder, layout).keys() - {"keypoints", "smpl"}:
                return layout
    return None


def recognise(given: Path) -> tuple[str, Path]:
    """The layout, and the folder that holds the subjects, which may lie up to three levels inside the given one."""
    if not given.is_dir():
        raise DataError(
            f"{given}: {'this is a file, not' if given.exists() else 'there is no such folder for'} a dataset."
        )
    level = [given]
    for _ in range(4):
        found = [(layout, folder) for folder in level if (layout := _layout_of(folder))]
        if len(found) > 1:
            raise DataError(f"{given} holds several datasets: {', '.join(str(f) for _, f in found[:4])}. Name one.")
        if found:
            return found[0]
        level = [child for folder in level if len(children := subfolders(folder)) <= 12 for child in children][:50]
    root = given
    while len(children := subfolders(root)) == 1:
        root = children[0]
    return "own", root


def _published_walks(root: Path, layout: str, unit: str, up: str) -> Iterator[Walk]:
    for folder in _walk_folders(root):
        subject, condition, view = folder.parts[-3:]
        yield Walk(subject, condition, view, Files(layout, _named_files(folder, layout), unit, up))


def lreid_walks(folder: Path, unit: str, up: str) -> Iterator[Walk]:
    for subject in subfolders(folder) if folder.is_dir() else []:
        tracks = defaultdict(list)
        for name in sorted(entry.name for entry in entries(subject)):
            if match := LREID_FRAME.fullmatch(name):
                tracks[match.groups()].append(subject / name)
        for (camera, track), paths in tracks.items():
            yield Walk(subject.name, camera, track, Files("lreid", {"points": paths}, unit, up))


def _holds_a_walk(path: Path) -> bool:
    """A .npy file may be one frame or a whole walk."""
    if path.suffix.lower() != ".npy":
        return path.suffix.lower() in WALK_SUFFIXES
    try:
        return np.load(path, mmap_mode="r").ndim == 3
    except (ValueError, OSError, EOFError, OverflowError):
        with path.open("rb") as file:  # frames of different lengths; anything else is reported on reading
            return b"'|O'" in file.read(128)


def own_walks(folder: Path, depth: int = 2) -> list[tuple[tuple[str, ...], list[Path]]]:
    """The walks of one subject: each one's path below the subject's folder, and its files."""
    walks = [
        ((child.name, *parts), paths)
        for child in (subfolders(folder) if depth else [])
        for parts, paths in own_walks(child, depth - 1)
    ]
    files = files_in(folder)
    frames = walk_files(folder)
    if not walks and frames and not _holds_a_walk(frames[0]):
        return [((), frames)]
    whole = [path for path in files if _holds_a_walk(path)]
    if not walks and len(whole) == 1 and depth < 2:
        return [((), whole)]
    walks += [((path.stem,), [path]) for path in whole] if depth else [((), frames)] * bool(frames)
    return sorted(walks, key=lambda walk: natural_key("/".join(walk[0])))


def list_walks(root: Path, layout: str, unit: str, up: str) -> list[Walk]:
    if layout in FILE_NAMES:
        return list(_published_walks(root, layout, unit, up))
    return [
        Walk(subject.name, condition, view, Files(layout, {"points": paths}, unit, up))
        for subject in subfolders(root)
        for parts, paths in own_walks(subject)
        for condition, view, *_ in [(*parts, "", "")]
    ]
