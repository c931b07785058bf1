"""A result as terminal text, Markdown, LaTeX and CSV."""

import csv
import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

FORMAT = 1
Result = dict[str, Any]
PROTOCOLS = {
    "official": "official protocol (the gallery is one other view)",
    "pooled": "pooled protocol (the gallery is all views at once)",
    "gallery-probe": "gallery-probe protocol",
}
LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
INDENT = "  "


class Grid(NamedTuple):
    heading: str
    lines: list[list[str]]  # the first is the header; an indented one belongs to the row above it


def _value(cell: dict[str, Any]) -> str:
    if cell["measured"] is None:
        return "-"
    return f"{cell['measured']:.1f}" if cell["interval"] else f"{cell['measured']:.4g}"


def _interval(cell: dict[str, Any]) -> str:
    return "{:.0f}-{:.0f}".format(*cell["interval"]) if cell["interval"] and None not in cell["interval"] else ""


def _published(cell: dict[str, Any]) -> str:
    return "" if cell["published"] is None else f"{cell['published']:.2f}{'*' * ('averaging_unknown' in cell)}"


DETAILS: dict[str, Callable[[dict[str, Any]], str]] = {
    "95% interval": _interval,
    "s.d. over seeds": lambda cell: f"{cell['std']:.1f}" if "std" in cell else "",
    "published": _published,
    "difference": lambda cell: f"{cell['difference']:+.2f}" if "difference" in cell else "",
}


def row_label(row: dict[str, Any]) -> str:
    if not row.get("undertrained"):
        return row["name"]
    steps = ", ".join(margin["step"] for margin in row["margins"] if not margin["passed"])
    return f"{row['name']} (undertrained{f' at {steps}' if steps else ''})"


def _scores_grid(heading: str, rows: list[dict[str, Any]]) -> Grid:
    shown = {
        c: 0
        for row in rows
        for c, cell in row["cells"].items()
        if (cell["measured"], cell["published"]) != (None, None)
    }
    lines = [["", *shown]]
    for row in rows:
        cells = [row["cells"].get(column, {"measured": None, "interval": None, "published": None}) for column in shown]
        lines.append([row_label(row), *map(_value, cells)])
        lines += [[INDENT + label, *texts] for label, of in DETAILS.items() if any(texts := list(map(of, cells)))]
    return Grid(heading, lines)


def grids(result: Result) -> Iterator[Grid]:
    groups = defaultdict(list)
    for row in result["rows"]:
        if "skipped" not in row:
            groups[row["data"], row["protocol"]].append(row)
    for (data, protocol), rows in groups.items():
        heading = f"{data}: {PROTOCOLS[protocol]}"
        heading = heading[0].upper() + heading[1:] if result["simulated"] else heading
        yield _scores_grid(f"{heading}. Columns: {result['sweep']['axis']}" if "sweep" in result else heading, rows)
        for row in rows:
            if matrix := row.get("matrix"):
                lines = [
                    [view, *map(_value, line)] for view, line in zip(matrix["views"], matrix["cells"], strict=True)
                ]
                title = f"{row_label(row)}, {protocol}: probe view by gallery view"
                yield Grid(title, [["", *matrix["views"]], *lines])
        pairs = [
            [
                f"{pair['name']} less {pair['less']}",
                f"{pair['measured']:+.1f}",
                "{:+.1f} to {:+.1f}".format(*pair["interval"]),
            ]
            for pair in result.get("paired", ())
            if (pair["data"], pair["protocol"]) == (data, protocol)
        ]
        if pairs:
            yield Grid(f"Paired differences, {protocol}", [["", "Rank-1", "95% interval"], *pairs])


def _verdict(rows: list[dict[str, Any]]) -> Iterator[str]:
    judged = [row for row in rows if "margins" in row]
    for rival, words in (("untrained", "its untrained self"), ("height", "height alone")):
        if lacking := {row["name"]: 0 for row in judged if rival not in row["margins"][0]["over"]}:
            yield f"Could not be compared with {words}: {', '.join(lacking)}."
    if any(row["undertrained"] for row in judged):
        yield "An undertrained row does not beat both its untrained self and height alone, by a paired interval."
    elif judged:
        yield "No trained row is undertrained, by paired intervals against its untrained self and height alone."


def notes(result: Result) -> list[str]:
    rows = result["rows"]
    cells = [cell for row in rows for cell in row["cells"].values()]
    lines = list(result["notes"])
    for row in rows:
        if "skipped" in row:
            lines.append(f"{row['name']} is skipped{' on ' + row['data'] if row['data'] else ''}: {row['skipped']}.")
    lines += _verdict(rows)
    datasets = dict.fromkeys(row["data"] for row in rows)
    for data in datasets:
        if shipped := {row["name"]: 0 for row in rows if row["data"] == data and row.get("weights") == "shipped"}:
            lines.append(f"Shipped weights{f' on {data}' if len(datasets) > 1 else ''}: {', '.join(shipped)}.")
    for name, given in {row["name"]: row["checkpoint"] for row in rows if "checkpoint" in row}.items():
        facts = "of {scale} scale, trained on {trained_on}, with SHA-256 {sha256:.12}".format(**given)
        lines.append(f"{name} was not trained here. Its checkpoint is {facts}.")
    if any(cell["published"] is not None for cell in cells):
        lines.append("Published figures are quoted from the papers: real data, full width, under the protocol shown.")
        if not any("difference" in cell for cell in cells):
            lines[-1] += " They are for orientation only; this run does not reproduce them."
            if not result["simulated"]:
                lines[-1] += " That takes training here at paper scale, on the official split, with 99% of the walks."
    if any("averaging_unknown" in cell for cell in cells):
        lines.append("A figure marked * was averaged in a way that its paper does not state; no difference is taken.")
    if cells:
        seeds = len(result["provenance"]["seeds"])
        lines.append(
            "Intervals are a bootstrap over probe subjects, and leave out the variation between training runs."
            + (f" Trained rows are means of {seeds} seeds." if seeds > 1 else "")
        )
    return lines


def _one_line(words: str) -> str:
    return "".join(char if char.isprintable() else " " for char in words)


def text(result: Result) -> str:
    parts = [textwrap.fill(_one_line(result["title"]), 120)]
    for grid in grids(result):
        lines = [list(map(_one_line, line)) for line in grid.lines]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        body = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines]
        parts.append("\n".join([_one_line(grid.heading), *body]))
    parts.append("\n".join(textwrap.fill(_one_line(note), 120, subsequent_indent=INDENT) for note in notes(result)))
    return "\n\n".join(parts) + "\n"


def escaped(words: str) -> str:
    words = re.sub(r"[\\`*_\[\]<>|&#~$!]|^[-+](?= )|(?<=^\d)[.)](?= )", r"\\\g<0>", _one_line(words))
    return re.sub(f"^{INDENT}", "&emsp;", words)


def markdown(result: Result, level: int = 1, picture: str | None = None) -> str:
    parts = [f"{'#' * level} {escaped(result['title'])}"]
    for grid in grids(result):
        header, *body = ("| " + " | ".join(map(escaped, line)) + " |" for line in grid.lines)
        parts += [
            f"**{escaped(grid.heading)}**",
            "\n".join([header, "|---|" + "--:|" * (len(grid.lines[0]) - 1), *body]),
        ]
    if picture:
        parts.append(f"![{escaped(result['table'])}]({quote(picture)})")
    parts.append("\n".join(f"- {escaped(note)}" for note in notes(result)))
    return "\n\n".join(parts) + "\n"


def _latex(words: str) -> str:
    return re.sub(f"^{INDENT}", r"\\quad ", "".join(LATEX.get(char, char) for char in _one_line(words)))


def latex(result: Result) -> str:
    """One float for each grid, needing no package. Each has the notes, since it may be pasted alone."""
    parts = []
    footnotes = rf"\par\smallskip{{\footnotesize {' '.join(map(_latex, notes(result)))}\par}}"
    for number, grid in enumerate(grids(result), start=1):
        header, *body = (" & ".join(map(_latex, line)) + r" \\" for line in grid.lines)
        body = [re.sub(r"(?<=& )(\d+)-(?=\d)", r"\1--", line) for line in body]
        label = re.sub(r"[^A-Za-z0-9+]", "-", f"{result['table']}-{number}")
        caption = rf"\caption{{{_latex(result['title'])}. {_latex(grid.heading)}.}}\label{{tab:{label}}}"
        columns = len(grid.lines[0]) - 1
        size = r"\scriptsize\setlength{\tabcolsep}{2pt}" if columns > 6 else r"\small"
        parts += [r"\begin{table*}", rf"\centering{size}", caption, rf"\begin{{tabular}}{{l{'r' * columns}}}"]
        parts += [r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", footnotes, r"\end{table*}"]
    return "\n".join(parts or [footnotes]) + "\n"


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def comma_separated(result: Result) -> str:
    """One line for each cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    fields = ["measured", "low", "high", "std", "published", "averaging_unknown", "difference"]
    writer.writerow(
        ["table", "scale", "simulated", "data", "protocol", "row", "column", *fields, "skipped", "undertrained"]
    )
    for row in result["rows"]:
        cells = dict(row["cells"]) or {"": {}}
        if matrix := row.get("matrix"):
            for probe, line in zip(matrix["views"], matrix["cells"], strict=True):
                cells |= {f"{probe} against {view}": cell for view, cell in zip(matrix["views"], line, strict=True)}
        for column, cell in cells.items():
            flat = cell | dict(zip(("low", "high"), cell.get("interval") or (), strict=False))
            start = [result["table"], result["scale"], result["simulated"], row["data"], row["protocol"], row["name"]]
            writer.writerow(
                map(_inert, [*start, column, *map(flat.get, fields), row.get("skipped"), row.get("undertrained")])
            )
    return buffer.getvalue()
