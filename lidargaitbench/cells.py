"""From scores to the cells of a result, and the rule for when a cell may be set against a published figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .protocols import Scores, interval
from .splits import OFFICIAL
from .tables import Column, Row, Table
from .walks import Dataset

Cell = dict[str, Any]
COMPLETE = 0.99  # the share of a dataset's walks that a run needs for a difference to mean something


def number(value: float) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None


def _estimate(values: Sequence[float], draws: Sequence[np.ndarray]) -> Cell:
    """The mean over training seeds, with the interval of that mean over probe subjects."""
    cell: Cell = {"measured": number(float(np.mean(values)))}
    cell["interval"] = [number(end) for end in interval(np.mean(draws, axis=0))]
    if len(values) > 1:
        cell |= {"std": number(float(np.std(values, ddof=1))), "seeds": [number(value) for value in values]}
    return cell


def _figures(seeds: Sequence[Scores], column: Column) -> tuple[list[float], list[np.ndarray]]:
    values = [scores.values[column.probes][column.metric] for scores in seeds]
    return values, [scores.draws[column.probes][column.metric] for scores in seeds]


def measured(seeds: Sequence[Scores], column: Column) -> Cell:
    if column.probes not in seeds[0].values:
        return {"measured": None, "interval": None}
    return _estimate(*_figures(seeds, column))


def difference(one: Sequence[Scores], other: Sequence[Scores]) -> Cell:
    """Overall rank-1 of one less that of the other, on the same resamples."""
    (values, draws), (other_values, other_draws) = (_figures(seeds, Column("Overall")) for seeds in (one, other))
    gap = float(np.mean(values) - np.mean(other_values))
    return _estimate([gap], [np.mean(draws, axis=0) - np.mean(other_draws, axis=0)])


def matrix(seeds: Sequence[Scores]) -> dict[str, Any]:
    values = np.mean([scores.matrix for scores in seeds if scores.matrix is not None], axis=0)
    draws = np.mean([scores.matrix_draws for scores in seeds if scores.matrix_draws is not None], axis=0)
    views = seeds[0].views
    cells = [[_estimate([values[p, g]], [draws[:, p, g]]) for g in range(len(views))] for p in range(len(views))]
    return {"views": views, "cells": cells}


def is_complete(data: Dataset, trained: int, tested: int) -> bool:
    """Whether a run had the real dataset, under its official split, with nearly all of its walks."""
    if data.simulation or not data.official_split:
        return False
    official = OFFICIAL[data.layout]
    return tested >= COMPLETE * official.test_walks and trained + tested >= COMPLETE * official.all_walks


def published(table: Table, row: Row, column: Column, protocol: str, figure: float | None, comparable: bool) -> Cell:
    """The paper's figure under this protocol, and our difference from it where that is fair."""
    quoted = dict(zip(table.columns, row.published.get(protocol, ()), strict=False)).get(column)
    cell: Cell = {"published": quoted}
    if quoted is not None and column.label in row.unclear:
        cell["averaging_unknown"] = True
    elif quoted is not None and figure is not None and comparable:
        cell["difference"] = number(figure - quoted)
    return cell
