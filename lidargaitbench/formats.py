"""The points in one file: PCD, PLY, KITTI's .bin, NumPy's .npy and .npz, and text."""

from __future__ import annotations

import importlib
import io
import math
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import MAX_FRAME_POINTS, MAX_FRAMES, as_points, check_limit
from .delimited import lines_of, parse_text
from .errors import DataError
from .pickles import unpickle
from .reading import MAX_FILE_BYTES, read_bytes, reading

MAX_FRAME_BYTES = 64 << 20
MAX_HEADER_BYTES = 16 << 10  # of a PCD or PLY file


def read_frame(path: str | Path) -> np.ndarray:
    """The finite points of one frame file, as float32 (N, 3)."""
    suffix, data = Path(path).suffix.lower(), read_bytes(path, MAX_FRAME_BYTES)
    if suffix not in _PARSERS:
        raise DataError(f"{path}: this is not a frame file. Use one of {', '.join(FRAME_SUFFIXES)}.")
    with reading(path, f"{suffix} file"):
        return as_points(_PARSERS[suffix](data, str(path)), str(path))


def load_npy(path: Path) -> Any:
    with reading(path, ".npy file"):
        return _parse_npy(read_bytes(path), str(path), ragged=True)


def load_npz(path: Path) -> dict[str, Any]:
    with reading(path, ".npz file"):
        data = read_bytes(path)
        # Counted before the list of members is parsed, which takes far more memory than the list itself.
        check_limit(path, data.count(b"PK\x01\x02"), MAX_FRAMES, "arrays")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            check_limit(path, sum(member.file_size for member in members), MAX_FILE_BYTES, "unpacked bytes")
            arrays = {}
            for member in members:
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("NumPy does not write this compression")  # and its output cannot be capped
                with archive.open(member) as stream:
                    array = _parse_npy(stream.read(member.file_size), str(path), ragged=len(members) <= 4)
                arrays[member.filename.removesuffix(".npy")] = array
            return arrays


def _parse_npy(data: bytes, name: str, ragged: bool = False) -> Any:
    """Unlike `np.load`, this never trusts the header's size, and reads a ragged array without running its pickle."""
    stream = io.BytesIO(data)
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(stream, max_header_size=1024)
    if dtype.hasobject:
        if not ragged:  # each pickle has its own allowance of time and memory
            raise DataError(f"{name}: a frame holds Python objects. Save each frame as numbers.")
        return unpickle(stream.read())
    count = math.prod(shape)
    if not 0 <= count * dtype.itemsize <= len(data) - stream.tell() or min(shape, default=0) < 0:
        raise ValueError(f"its header claims the shape {shape}, which its {len(data):,} bytes cannot hold")
    return np.frombuffer(data, dtype, count, stream.tell()).reshape(shape, order="F" if fortran else "C").copy()


def _parse_bin(data: bytes, name: str) -> np.ndarray:
    if len(data) % 16:
        raise DataError(
            f"{name}: {len(data):,} bytes is not a whole number of points. "
            "A .bin frame holds four float32 for each point: x, y, z and intensity."
        )
    return np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3].copy()


def _parse_pcd(data: bytes, name: str) -> np.ndarray:
    pypcd4 = _import_extra("pypcd4", name)
    lines, body = _split_header(data, rb"DATA[ \t]+\w+")
    lines = [line for line in lines if not line.startswith("#")]
    try:
        header = pypcd4.MetaData.parse_header(lines)
    except ValueError as error:
        stated = {line.split()[0]: line for line in lines}
        if not re.fullmatch(r"VERSION 0?\.7", version := stated.get("VERSION", "VERSION .7")):
            raise DataError(f"{name}: its header says {version[:30]!r}. Save it again as PCD version 0.7.") from error
        if missing := [key for key in ("FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "POINTS") if key not in stated]:
            raise ValueError(f"its header has no {missing[0]} line") from error
        raise ValueError("its header has an invalid value") from error
    if not {"x", "y", "z"} <= set(header.fields):
        raise DataError(f"{name}: its header lacks one of the fields x, y and z. Save the points with those names.")
    check_limit(name, header.points, MAX_FRAME_POINTS, "points in its header")
    check_limit(name, sum(header.count), 1024, "values for each point")
    size = header.points * header.build_dtype().itemsize
    check_limit(name, size, MAX_FRAME_BYTES, "unpacked bytes")
    if header.data == "ascii":
        body = b"\n".join(b" ".join(row.split()) for row in _rows(body, name))  # pypcd4 takes single spaces only
    elif header.data != "binary" and header.points and int.from_bytes(body[4:8], "little") != size:
        raise ValueError("its compressed data and its header differ in size")
    points = pypcd4.PointCloud.from_fileobj(io.BytesIO(header.compose_header().encode() + body)).pc_data.reshape(-1)
    if len(points) != header.points:
        raise ValueError(f"its header claims {header.points:,} points, but it has {len(points):,}")
    return points


def _parse_ply(data: bytes, name: str) -> np.ndarray:
    ply = _import_extra("trimesh.exchange.ply", name)
    lines, body = _split_header(data, rb"end_header")
    lines = [line for line in lines if not line.startswith(("comment", "obj_info"))]
    starts = [index for index, line in enumerate(lines) if line.startswith("element ")] + [len(lines) - 1]
    if not lines[starts[0]].startswith("element vertex "):
        raise ValueError("its header does not start with the vertices")
    count = int(lines[starts[0]].split()[2])
    check_limit(name, count, MAX_FRAME_POINTS, "points in its header")
    if any("list" in line.split()[1] for line in lines[starts[0] + 1 : starts[1]]):  # trimesh would take gigabytes
        raise DataError(f"{name}: its vertices hold lists. Save them with plain properties only.")
    if not count:
        return np.empty((0, 3))
    if "ascii" in lines[1]:
        # trimesh would take a face for a missing vertex, and is slow on uneven rows, so it gets whole vertices only.
        rows, width = _rows(body, name), starts[1] - starts[0] - 1
        claimed = sum(int(lines[start].split()[2]) for start in starts[:-1])
        if len(rows) != claimed or any(len(row.split()) != width for row in rows[:count]):
            raise ValueError(f"its rows are not the {count:,} points of {width} values that its header claims")
        lines, body = [*lines[: starts[1]], "end_header"], b"\n".join(rows[:count])
    stream = io.BytesIO("\n".join([*lines, ""]).encode() + body)
    return ply.load_ply(stream, fix_texture=False, skip_materials=True)["vertices"]


def _import_extra(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DataError(
            f"{name}: reading this format needs the `io` extra. Install it with: pip install pypcd4 trimesh"
        ) from error


def _split_header(data: bytes, last_line: bytes) -> tuple[list[str], bytes]:
    """The lines of a header, with single spaces, and the bytes after it."""
    end = re.search(rb"(?m)^" + last_line + rb"[ \t]*\r?(\n|\Z)", data[:MAX_HEADER_BYTES])
    if end is None:
        raise ValueError("its header is incomplete" if data else "it is empty, without even a header")
    lines = data[: end.end()].decode("utf-8-sig", "replace").split("\n")
    return [" ".join(line.split()) for line in lines if line.strip()], data[end.end() :]


def _rows(data: bytes, name: str) -> list[bytes]:
    return [line for line in lines_of(data, name) if line.strip()]


# Where one frame is there in several formats, the earliest of these is taken.
_PARSERS: dict[str, Callable[[bytes, str], Any]] = {
    ".pcd": _parse_pcd,
    ".ply": _parse_ply,
    ".bin": _parse_bin,
    ".npy": _parse_npy,
    ".xyz": parse_text,
    ".csv": parse_text,
    ".txt": parse_text,
}
FRAME_SUFFIXES = tuple(_PARSERS)
