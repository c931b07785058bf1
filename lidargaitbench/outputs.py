"""A folder of results: each table in every format, and one page that joins them."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from . import plots, report
from .cache import write_bytes
from .errors import DataError, GaitError
from .progress import say
from .reading import read_small, reading
from .report import FORMAT, Result, escaped
from .tables import TABLES

REPORT = "report.md"
SIGNATURE = "Written by lidargaitbench"


def _write_text(path: Path, content: str) -> None:
    write_bytes(path, content.encode(errors="replace"))


def _keep_earlier(result: Result, folder: Path) -> None:
    """Set aside the files of a run of this table that gave other figures, or had other data."""
    path = folder / f"{result['table']}.json"
    if not path.is_file():
        return
    content = path.read_bytes()
    with suppress(ValueError, LookupError, TypeError):
        if all(json.loads(content)[key] == result[key] for key in ("title", "rows")):
            return
    earlier = folder / "earlier" / f"{result['table']}-{hashlib.sha256(content).hexdigest()[:8]}"
    earlier.mkdir(parents=True, exist_ok=True)
    for file in (path.with_suffix(suffix) for suffix in (".md", ".tex", ".csv", ".png", ".json")):
        with suppress(FileNotFoundError):
            file.replace(earlier / file.name)
    say(f"An earlier run of this table is kept in {earlier}.")


def write(result: Result, folder: Path) -> None:
    """All formats of one result, and the folder's report."""
    name = result["table"]
    _keep_earlier(result, folder)
    picture = f"{name}.png" if plots.draw_result(result, folder / f"{name}.png") else None
    _write_text(folder / f"{name}.json", json.dumps(result, indent=1, allow_nan=False) + "\n")
    _write_text(folder / f"{name}.md", report.markdown(result, picture=picture))
    _write_text(folder / f"{name}.tex", report.latex(result))
    _write_text(folder / f"{name}.csv", report.comma_separated(result))
    _write_text(folder / REPORT, page_of(stored(folder), folder, folder))


def _read(path: Path) -> Result:
    with reading(path, "result"):
        result = json.loads(read_small(path, "a result"))
        if result["format"] > FORMAT:
            raise DataError(f"{path}: this has format {result['format']}, and this release reads {FORMAT}. Upgrade.")
        if result["table"] != path.stem:
            raise DataError(f"{path}: this holds another table than its name says.")
        page_of([result], path.parent, path.parent)  # so that a fault inside it is found under its name
    return result


def stored(folder: Path, strict: bool = False) -> list[Result]:
    """In the papers' order. A file that cannot be read is an error if `strict`, and is otherwise passed over."""
    results = []
    for path in filter(Path.is_file, (folder / f"{name}.json" for name in TABLES)):
        try:
            results.append(_read(path))
        except DataError as error:
            if strict:
                raise
            say(f"{error} It is left out of the report.")
    return results


def _contents(results: list[Result]) -> str:
    lines = ["| Table | Undertrained rows | Run on |", "|---|---|---|"]
    for result in results:
        anchor = re.sub(r"[^\w\- ]", "", result["title"].lower()).replace(" ", "-")  # as GitHub names a heading
        verdicts = [row for row in result["rows"] if "undertrained" in row]
        marked = {row["name"]: 0 for row in verdicts if row["undertrained"]}
        undertrained = "; ".join(marked) or ("none" if verdicts else "not judged")
        machine = "{device}, torch {torch}".format(**result["provenance"])
        lines.append(f"| [{escaped(result['table'])}](#{anchor}) | {escaped(undertrained)} | {escaped(machine)} |")
    return "\n".join(lines)


def page_of(results: list[Result], folder: Path, page_folder: Path) -> str:
    """The report in Markdown. The pictures lie in `folder`, and are linked from `page_folder`."""
    simulated = [result["simulated"] for result in results]
    parts = ["# Simulated results" if simulated and all(simulated) else "# Results"]
    if any(simulated):
        which = "Every table here is" if all(simulated) else "Some tables here are, as their titles say,"
        parts.append(f"**{which} measured on simulated people. Such figures reproduce no published one.**")
    parts += [f"{SIGNATURE} from the tables' JSON files. Scores are in percent.", _contents(results)]
    if missing := [name for name in TABLES if name not in {result["table"] for result in results}]:
        parts.append(f"Not run: {', '.join(missing)}.")
    for result in results:
        picture = folder / f"{result['table']}.png"
        link = Path(os.path.relpath(picture, page_folder)).as_posix() if picture.is_file() else None
        section = report.markdown(result, 2, link).rstrip()
        command = result["provenance"]["command"]
        parts.append(section + (f"\n- Command: {escaped(command)}" if command else ""))
    return "\n\n".join(parts) + "\n"


def rebuild(folder: Path, page: Path) -> None:
    """The report and its pictures, from the JSON files alone."""
    if not (results := stored(folder, strict=True)):
        raise DataError(f"{folder}: there is no table's JSON file here, such as {next(iter(TABLES))}.json.")
    if page.is_file() and SIGNATURE.encode() not in page.read_bytes()[:1000]:
        raise GaitError(f"{page}: this file is not a report, and would be lost. Choose another --out.")
    for result in results:
        path = folder / f"{result['table']}.json"
        try:
            plots.draw_result(result, path.with_suffix(".png"))
        except (ValueError, LookupError, TypeError) as error:
            raise DataError(f"{path}: this result is damaged, and cannot be drawn ({error!r}).") from error
    _write_text(page, page_of(results, folder, page.parent))
