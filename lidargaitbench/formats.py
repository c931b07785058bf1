"""The points in one file: PCD, PLY, KITTI's .bin, NumPy's .npy and .npz, and text."""

from __future__ import annotations

import csv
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
from .errors import DataError
from .pickles import MAX_FILE_BYTES, read_bytes, reading, unpickle

MAX_FRAME_BYTES = 64 << 20
MAX_HEADER_BYTES = 16 << 10  # of a PCD or PLY file
MAX_TITLE_LINES = 100  # above the first point of a text file
MAX_LINE_LENGTH = 4096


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


def _lines(data: bytes, name: str) -> list[bytes]:
    check_limit(name, max(data.count(b"\n"), data.count(b"\r")), MAX_FRAME_POINTS, "lines")
    lines = data.splitlines()
    check_limit(name, max(map(len, lines), default=0), MAX_LINE_LENGTH, "characters in a line")
    return lines


def _rows(data: bytes, name: str) -> list[bytes]:
    return [line for line in _lines(data, name) if line.strip()]


_DELIMITERS = (";", "\t", ",", "|", None)  # None: runs of white space
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = re.compile(r"|n/?a|null|none|#[\w/]+[!?]?", re.IGNORECASE)  # the last are a spreadsheet's, such as #N/A
_AXIS = re.compile(r"(?:(?:pos|position|point|coord|p)[ _.]?)?([xyz])(?:[ _](?:mm|cm|m|coord|coordinate))?")


def _parse_text(data: bytes, name: str) -> np.ndarray:
    """One point in each line. Columns are those that a header calls x, y and z, or else the first three."""
    if b"\0" in data:
        raise DataError(f"{name}: this is not UTF-8 text. Save it as UTF-8 or plain CSV.")
    texts = (line.decode("utf-8-sig", "replace").replace("−", "-") for line in _lines(data, name))
    lines = [(number, text) for number, text in enumerate(texts, 1) if text.strip(' \t\xa0,;"')]
    start, delimiter = _first_point(lines)
    header_end, names = _header(lines[:start], name)
    # Above the first point there may be a title, or below a header a row of units. Anything else is a broken point.
    skipped = [line for line in lines[header_end:start] if not _is_comment(line[1])]
    body = [line for line in lines[start:] if not _is_comment(line[1])]
    for number, text in skipped:
        if re.search(r"\d", text) if names else not body:
            raise _bad_line(name, number, text, "is not a point", "Write x, y and z in each line")
    if not body:
        return np.empty((0, 3))

    first = _cells(body[0][1], delimiter)
    if not names and delimiter == "," and len(body) > 1 and "." in body[1][1]:
        numbered = [str(index) for index in range(len(first))]
        if first in (numbered, ["", *numbered[:-1]]):  # the header that pandas gives columns with no names
            names, body = [{"0": "x", "1": "y", "2": "z"}.get(cell, cell) for cell in first], body[1:]
    columns = [names.index(axis) for axis in "xyz"] if names else [0, 1, 2]
    width = len(names or first)
    frame_column = names.index("frame") if "frame" in names else width
    cells: list[str] = []
    frames: set[str] = set()
    for number, text in body:
        row = _cells(text, delimiter)
        if len(row) <= max(columns) or any(row[width:]) or (delimiter is None and len(row) != width):
            raise _bad_line(name, number, text, f"does not have {width} columns", "Give every line the same columns")
        cells += [row[column] for column in columns]
        frames.update(filter(None, row[frame_column : frame_column + 1]))
    if len(frames) > 1:
        raise DataError(f"{name}: its `frame` column has {len(frames):,} values. Save each frame as a file of its own.")

    points = _numbers(cells, body, name)
    if not names:
        _check_unnamed_columns(points, lines[:start], body[0], delimiter, name)
    return points


def _cells(text: str, delimiter: str | None) -> list[str]:
    if '"' in text:
        cells = next(
            csv.reader([text if delimiter else text.strip()], delimiter=delimiter or " ", skipinitialspace=True)
        )
    else:
        cells = text.split(delimiter)
    return [cell.strip() for cell in cells]


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith(("#", "//", "%"))


def _first_point(lines: list[tuple[int, str]]) -> tuple[int, str | None]:
    """The index of the first line with three numbers, of which one may be missing, and its delimiter."""
    for index, (_, text) in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in () if _is_comment(text) else _DELIMITERS:
            cells = _cells(text, delimiter)
            if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) + any(map(_MISSING.fullmatch, cells[:3])) >= 3:
                return index, delimiter
    return len(lines), None


def _header(above: list[tuple[int, str]], name: str) -> tuple[int, list[str]]:
    """The index after the last of these lines that names x, y and z, and its names; or 0 and no names."""
    for index, (number, text) in reversed(list(enumerate(above[:MAX_TITLE_LINES]))):
        plain = re.sub(r"^\w+: | ?[(\[][\w ]*[)\]]", "", text.lower().lstrip("#/% "))  # "columns: ", " (m)"
        for delimiter in _DELIMITERS:
            names = [match[1] if (match := _AXIS.fullmatch(cell)) else cell for cell in _cells(plain, delimiter)]
            if not {"x", "y", "z"} & set(names):  # as ParaView and VeloView name them
                names = [{"points:0": "x", "points:1": "y", "points:2": "z"}.get(cell, cell) for cell in names]
            if {"x", "y", "z"} <= set(names):
                if sum(names.count(axis) for axis in "xyz") > 3:
                    raise _bad_line(name, number, text, "names an axis twice", "Keep one column for each of x, y, z")
                return index + 1, names
    return 0, []


def _numbers(cells: list[str], body: list[tuple[int, str]], name: str) -> np.ndarray:
    commas = [index for index, cell in enumerate(cells) if "," in cell]
    if commas and any("." in cell for cell in cells):
        raise _bad_line(name, *body[commas[0] // 3], "has a comma among decimal points", "Use one decimal mark only")
    # "1,712" beside "850" is a whole number, where beside "0,850" it is a fraction.
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,2}([.,]\d{3})*)", cell) for cell in cells):
        grouped = [index for index, cell in enumerate(cells) if len(cell) > 4]
        if grouped and any(len(cell.lstrip("-")) == 3 for cell in cells):
            raise _bad_line(name, *body[grouped[0] // 3], "may have thousands separators", "Save it without them")
    values = []
    for index, cell in enumerate(cells):
        try:
            values.append(float(cell.replace(",", ".")))
        except ValueError:
            if not _MISSING.fullmatch(cell):
                cause = f"has {cell[:20]!r} for a coordinate"
                raise _bad_line(name, *body[index // 3], cause, "Keep only plain numbers below the header") from None
            values.append(math.nan)
    return np.array(values).reshape(-1, 3)


def _check_unnamed_columns(
    points: np.ndarray, above: list[tuple[int, str]], first: tuple[int, str], delimiter: str | None, name: str
) -> None:
    """Refuse to take the first three columns for x, y and z where the file hints that they are not."""
    remedy = "Add a header that names the columns x, y and z"
    row = _cells(first[1].rstrip(" \t,;"), delimiter)
    for number, text in above[-1:]:
        titles = list(filter(None, _cells(text, delimiter)))
        axes = "".join(re.findall(r"(?<![a-z])[xyz](?![a-z])", text.lower()))
        if (len(titles) == len(list(filter(None, row))) and not _is_comment(text)) or (
            len(axes) >= 3 and not axes.startswith("xyz")
        ):
            raise _bad_line(name, number, text, "is neither a point nor a header with x, y and z", remedy)
    if len(row) > 3 and len(points) > 3 and (np.diff(points[:, 0]) == 1).all():
        raise _bad_line(name, *first, "seems to start with a row number", remedy)
    if delimiter == "," and len(row) >= 6 and all(cell.isdigit() for cell in row[1::2]) and "." not in first[1]:
        raise _bad_line(name, *first, "may use commas both as decimal marks and between columns", remedy)


def _bad_line(name: str, number: int, text: str, cause: str, remedy: str) -> DataError:
    return DataError(f"{name}: line {number}, {text.strip()[:60]!r}, {cause}. {remedy}.")


# Where one frame is there in several formats, the earliest of these is taken.
_PARSERS: dict[str, Callable[[bytes, str], Any]] = {
    ".pcd": _parse_pcd,
    ".ply": _parse_ply,
    ".bin": _parse_bin,
    ".npy": _parse_npy,
    ".xyz": _parse_text,
    ".csv": _parse_text,
    ".txt": _parse_text,
}
FRAME_SUFFIXES = tuple(_PARSERS)
