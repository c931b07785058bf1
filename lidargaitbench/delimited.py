"""A frame saved as text, with whatever separator, header and title a user's tools gave it."""

import csv
import math
import re

import numpy as np

from .arrays import MAX_FRAME_POINTS, check_limit
from .errors import DataError

MAX_TITLE_LINES = 100  # above the first point
MAX_LINE_LENGTH = 4096

_DELIMITERS = (";", "\t", ",", "|", None)  # None: runs of white space
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = re.compile(r"|n/?a|null|none|#[\w/]+[!?]?", re.IGNORECASE)  # the last are a spreadsheet's, such as #N/A
_AXIS = re.compile(r"(?:(?:pos|position|point|coord|p)[ _.]?)?([xyz])(?:[ _](?:mm|cm|m|coord|coordinate))?")


def lines_of(data: bytes, name: str) -> list[bytes]:
    check_limit(name, max(data.count(b"\n"), data.count(b"\r")), MAX_FRAME_POINTS, "lines")
    lines = data.splitlines()
    check_limit(name, max(map(len, lines), default=0), MAX_LINE_LENGTH, "characters in a line")
    return lines


def parse_text(data: bytes, name: str) -> np.ndarray:
    """One point in each line. Columns are those that a header calls x, y and z, or else the first three."""
    if b"\0" in data:
        raise DataError(f"{name}: this is not UTF-8 text. Save it as UTF-8 or plain CSV.")
    texts = (line.decode("utf-8-sig", "replace").replace("−", "-") for line in lines_of(data, name))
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
