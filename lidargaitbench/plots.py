"""Pictures of sweeps, cross-view matrices and walks. They need Matplotlib, which is optional."""

import io
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from . import ranges, voxels
from .cache import write_bytes
from .errors import GaitError
from .progress import say
from .report import row_label

INSTALL = "Pictures need Matplotlib: pip install matplotlib"


def _figure(width: float, height: float, title: str) -> Any:
    from matplotlib.figure import Figure  # with no pyplot, no window or backend is touched

    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(11 * width)), fontsize=11, parse_math=False)
    return figure


def _save(figure: Any, path: Path) -> None:
    buffer = io.BytesIO()
    if (kind := path.suffix[1:].lower()) not in ("png", "jpg", "pdf", "svg"):
        raise GaitError(f"{path}: a picture's name must end in .png, .jpg, .pdf or .svg.")
    figure.savefig(buffer, format=kind, dpi=110)
    write_bytes(path, buffer.getbuffer())


def _figures(cells: Sequence[dict[str, Any]]) -> np.ndarray:
    """Rows of measured, low and high, with NaN where there is none."""
    return np.array([[cell["measured"], *(cell["interval"] or (None, None))] for cell in cells], float).T


def _sweep(result: dict[str, Any], rows: list[dict[str, Any]]) -> Any:
    sweep = result["sweep"]
    groups = list({(row["data"], row["protocol"]): 0 for row in rows})
    figure = _figure(max(4.8 * len(groups), 7), 0.6 + 3.4 * len(sweep["columns"]), result["title"])
    panels = figure.subplots(len(sweep["columns"]), len(groups), squeeze=False)
    for line, (column, labels) in zip(panels, sweep["columns"].items(), strict=True):
        for axes, group in zip(line, groups, strict=True):
            for row in rows:
                if (row["data"], row["protocol"]) == group:
                    measured, low, high = _figures([row["cells"][label] for label in labels])
                    axes.plot(
                        sweep["values"], measured, "o-", markersize=4, label=" " + row_label(row).replace("$", r"\$")
                    )
                    axes.fill_between(sweep["values"], low, high, alpha=0.2, color=axes.lines[-1].get_color(), lw=0)
            axes.set_title(", ".join(group), fontsize=9, parse_math=False)
            axes.set(xlabel=sweep["axis"], ylabel=f"{column} rank-1 (%), 95% interval", ylim=(0, 100))
            axes.set_xticks(sweep["values"] if len(labels) < 8 else axes.get_xticks()[1:-1])
            axes.grid(alpha=0.3)
            axes.legend(fontsize=9)
    return figure


def _matrices(result: dict[str, Any], rows: list[dict[str, Any]]) -> Any:
    lines = -(-len(rows) // 2)
    figure = _figure(14, 0.6 + 6.4 * lines, f"{result['title']}. Under each figure is its 95% interval")
    for place, row in enumerate(rows, start=1):
        axes, views = figure.add_subplot(lines, 2, place), row["matrix"]["views"]
        measured, low, high = np.stack([_figures(line) for line in row["matrix"]["cells"]], axis=1)
        axes.imshow(measured, vmin=0, vmax=100, cmap="viridis")
        for y, x in np.argwhere(np.isfinite(measured)):
            style = {"ha": "center", "color": "white" if measured[y, x] < 60 else "black"}
            axes.text(x, y, f"{measured[y, x]:.0f}", fontsize=9, **style)
            axes.text(x, y + 0.3, f"{low[y, x]:.0f}–{high[y, x]:.0f}", fontsize=6, **style)
        axes.set_xticks(range(len(views)), views, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(views)), views, parse_math=False)
        axes.set(xlabel="Gallery view", ylabel="Probe view")
        axes.set_title(f"{row_label(row)}, {row['protocol']}", parse_math=False)
    return figure


def draw_result(result: dict[str, Any], path: Path) -> bool:
    """Draw a result that is a sweep or has matrices. Returns whether there is now a picture."""
    rows = [row for row in result["rows"] if "matrix" in row or ("sweep" in result and "skipped" not in row)]
    if rows and find_spec("matplotlib"):
        _save((_sweep if "sweep" in result else _matrices)(result, rows), path)
        return True
    if rows:
        say(INSTALL)
    return False


def draw_walk(frames: voxels.Frames, volume: np.ndarray, title: str, path: Path) -> None:
    """A walk's points, its gait volume from the side and the front, and a range view."""
    if not find_spec("matplotlib"):
        raise GaitError(INSTALL)
    frames = frames[: voxels.WINDOW + 1]
    figure = _figure(12, 3.3, title)
    walk, side, front, view = figure.subplots(1, 4, width_ratios=[3.7, 1.25, 1.25, 2])
    turn, start = np.exp(-1j * voxels.heading(frames)), frames[0].mean(axis=0)
    ground = min(frame[:, 2].min() for frame in frames)
    for number in range(0, len(frames), 6):
        x, y, z = (frames[number] - (*start[:2], ground)).T
        walk.scatter(((x + 1j * y) * turn).real, z, s=np.clip(900 / len(z), 0.3, 6), lw=0.3)
    walk.set(title="Every sixth frame", xlabel="Metres walked", ylabel="Height (m)")
    walk.set_aspect("equal", adjustable="datalim")
    for axes, name, axis in ((side, "Gait volume, side", 2), (front, "Gait volume, front", 1)):
        axes.imshow(volume.sum(axis=axis) ** 0.6, origin="lower", cmap="magma")
        axes.set(title=name, xticks=[], yticks=[])
    view.imshow(ranges.project([frames[len(frames) // 2]], ranges.measured_steps(frames))[0].transpose(1, 2, 0))
    view.set(title="Range view", xticks=[], yticks=[])
    for axes in figure.axes:
        axes.title.set_fontsize(9)
    _save(figure, path)
