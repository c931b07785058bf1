"""Files that are written whole or not at all, named by the hash of whatever decides their content."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .errors import GaitError

BLOCK = 1 << 22
ABANDONED_SECONDS = 24 * 3600


def cache_folder(chosen: str | Path | None = None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "lidargaitbench"
    return Path(chosen or os.environ.get("LIDARGAITBENCH_CACHE") or default).expanduser()


def key_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


def require_space(folder: Path, size: float) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise GaitError(f"{folder}: this needs {size / 1e9:.1f} GB and {free / 1e9:.1f} GB are free.")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete, so a crash or a second writer does no harm."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(".lidargaitbench-*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > ABANDONED_SECONDS:
                leftover.unlink()
    partial = path.with_name(f".lidargaitbench-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk's error names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with writing(path) as file:
        file.write(content)


class Ragged:
    """Arrays that differ only in length, end to end in one memory-mapped file.

    The file is the raw arrays, a JSON index, and the index's length in 8 bytes.
    """

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            end = file.seek(-8, os.SEEK_END)
            self._size = file.seek(end - int.from_bytes(file.read(8), "little"))
            index = json.loads(file.read(end - self._size))
        self.path = path
        self.digest: str = index.pop("digest")
        self.empty_frames: int = index.pop("empty_frames")
        self._index = index
        self.lengths = np.array(index["lengths"], np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        shape, dtype = (self.lengths.sum(), *index["shape"]), np.dtype(index["dtype"])
        self.rows = np.asarray(np.memmap(path, dtype, "r", shape=shape)) if self._size else np.empty(shape, dtype)

    def __getitem__(self, item: int) -> np.ndarray:
        return self.rows[self._starts[item] :][: self.lengths[item]]

    def __reduce__(self) -> tuple:
        return Ragged, (self.path,)  # a DataLoader's worker maps the file again

    def is_intact(self) -> bool:
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            for start in range(0, self._size, BLOCK):
                digest.update(file.read(min(BLOCK, self._size - start)))
        return key_of(digest.hexdigest(), self._index) == self.digest

    @staticmethod
    def find(path: Path, verify: bool = True) -> "Ragged | None":
        """None if the file is missing or damaged."""
        try:
            found = Ragged(path)
            return found if not verify or found.is_intact() else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, SyntaxError):
            return None

    @staticmethod
    def write(path: Path, items: Iterable[tuple[np.ndarray, int]]) -> "Ragged":
        """Each item is a walk's array, and how many empty frames it had."""
        digest, lengths, form, empty_frames = hashlib.sha256(), [], None, 0
        with writing(path) as file:
            for array, empty in items:
                empty_frames += empty
                lengths.append(len(array))
                if len(array):
                    form = form or (array.shape[1:], array.dtype.str)
                    if form != (array.shape[1:], array.dtype.str):
                        raise GaitError(f"Walk number {len(lengths)} gave shape {array.shape[1:]}, others {form[0]}.")
                    content = array.tobytes()
                    file.write(content)
                    digest.update(content)
            index = {"lengths": lengths, **dict(zip(("shape", "dtype"), form or ((), "u1"), strict=True))}
            extras = {"digest": key_of(digest.hexdigest(), index), "empty_frames": empty_frames}
            text = json.dumps(index | extras).encode()
            file.write(text + len(text).to_bytes(8, "little"))
        return Ragged(path)
