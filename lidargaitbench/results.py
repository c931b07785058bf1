"""A table's jobs, and the result that they add up to. The result is the JSON file's content."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from . import cells, controls, estimates, weights
from .inference import Embedded, measure
from .jobs import FunctionJob, Job, NetworkJob
from .margins import Check
from .protocols import GALLERY_CONDITION, Scores
from .report import Result
from .tables import SUBSETS, Column, Row, Step, Table
from .walks import Dataset, Walk

Seeds = list[Scores]


@dataclass
class Entry:
    """A row on one dataset: for each step of the sweep, a job for each seed."""

    row: Row
    data: Dataset | None
    jobs: Sequence[Sequence[Job]] = field(default_factory=list)
    skipped: str | None = None
    source: str = "trained"  # of the weights: trained, shipped, given, or none for a function
    checkpoint: dict[str, str] | None = None  # what given weights are
    checks: list[Check] = field(default_factory=list)


def _cross_view_probes(data: Dataset, cache: Path, device: torch.device) -> set[str]:
    """Probes seen at about a right angle to their subject's gallery walk."""
    walks, angles, _ = FunctionJob(controls.viewing_angle, data, cache).embedded(device)
    angle = {walk.name: float(value) for walk, (value,) in zip(walks, angles, strict=True)}
    gallery = {walk.subject: angle[walk.name] for walk in walks if walk.gallery}
    turns = {w.name: abs((angle[w.name] - gallery[w.subject] + 180) % 360 - 180) for w in walks if w.subject in gallery}
    return {name for name, turn in turns.items() if 67.5 <= turn <= 112.5}


def _enrolled(walks: list[Walk]) -> set[str]:
    return {walk.subject for walk in walks if GALLERY_CONDITION in walk.condition.lower()}


class Scorer:
    """Runs one table's jobs, and gathers its rows and notes."""

    def __init__(self, table: Table, device: torch.device) -> None:
        self.table, self.device = table, device
        self.rows: list[dict[str, Any]] = []
        self.notes: dict[str, dict[str, None]] = {}  # in order, each once, with the rows that it is about
        self.scores: dict[tuple[str, str], dict[str, Seeds]] = defaultdict(dict)  # by (data, protocol), then row
        self._proxies: set[str] = set()

    def _note(self, text: str, *rows: str) -> None:
        self.notes.setdefault(text, {}).update(dict.fromkeys(rows))

    def _with_subsets(self, data: Dataset, cache: Path) -> Dataset:
        cross, night = SUBSETS
        if not any(column.probes == cross for column in self.table.columns):
            return data
        if night not in data.subsets:
            self._note(f"The paper's night walks are not published. Pass a list of them: --subset {night}=FILE.")
        if cross in data.subsets or data.profile.centred:
            return data
        self._proxies.add(cross)
        self._note(
            f"{cross} is a proxy for the paper's unpublished subset: probes whose viewing angle is 67.5 to 112.5 "
            "degrees from their gallery walk's."
        )
        return replace(data, subsets={**data.subsets, cross: _cross_view_probes(data, cache, self.device)})

    def _measure(self, embedded: Embedded, data: Dataset, row: str) -> dict[str, Scores]:
        if gone := sorted({walk.name for walk in data.test} - {walk.name for walk in embedded.walks}):
            self._note(f"Test walks left out, for a missing file or no points: {len(gone):,} (such as {gone[0]}).", row)
        if "official" in data.protocols and (lost := sorted(_enrolled(data.test) - _enrolled(embedded.walks))):
            self._note(f"Subjects so left with no gallery, whose probes miss: {len(lost):,} (such as {lost[0]}).", row)
        if embedded.empty_frames:
            self._note(f"Empty frames skipped in the test walks: {embedded.empty_frames:,}.", row)
        scores = {protocol: measure(embedded, data, protocol) for protocol in data.protocols}
        if left_out := scores[data.protocols[0]].left_out:
            self._note(f"Probes left out, since their subject has no gallery walk: {left_out:,}.", row)
        return scores

    def _label(self, column: Column, step: Step) -> str:
        return step.label if step.label and len(self.table.columns) == 1 else f"{column.label} {step.label}".strip()

    def _add_rows(self, entry: Entry, data: Dataset, scores: list[list[dict[str, Scores]]], **facts: Any) -> None:
        table, comparable = self.table, facts.pop("comparable")
        for protocol in data.protocols:
            row: dict[str, Any] = {"name": entry.row.name, "data": data.label, "protocol": protocol, "cells": {}}
            for column in table.columns:
                for step, seeds in zip(table.steps, scores, strict=True):
                    cell = cells.measured([seed[protocol] for seed in seeds], column)
                    fair = comparable and column.probes not in self._proxies
                    quoted = entry.row if data.layout in table.layouts else Row("")
                    cell |= cells.published(table, quoted, column, protocol, cell["measured"], fair)
                    row["cells"][self._label(column, step)] = cell
            first = [seed[protocol] for seed in scores[0]]
            if table.matrices and first[0].matrix is not None:
                row["matrix"] = cells.matrix(first)
            self.rows.append(row | {"probes": first[0].probes, "weights": entry.source} | facts)

    def _add_best_on_test(self, entry: Entry, data: Dataset, jobs: list[NetworkJob], comparable: bool) -> None:
        """The GaitCloud paper reports the epoch that scores best on the test set."""
        best = []
        for job in jobs:
            final = job.weights(self.device)
            paths = [*sorted(final.parent.glob("step-*.pt")), final]
            scored = [self._measure(job.embedded(self.device, path), data, entry.row.name) for path in paths]
            best.append({p: max((s[p] for s in scored), key=lambda s: s.values["Overall"]["rank1"]) for p in scored[0]})
        name = f"{entry.row.name} (best of {len(paths)}, chosen on the test set)"
        self._add_rows(replace(entry, row=replace(entry.row, name=name)), data, [best], comparable=comparable)

    def add(self, entry: Entry) -> None:
        if entry.data is None or entry.skipped:
            label = entry.data.label if entry.data else None
            self.rows.append(
                {"name": entry.row.name, "data": label, "protocol": None, "cells": {}, "skipped": entry.skipped}
            )
            return
        job = entry.jobs[0][0]
        data = self._with_subsets(entry.data, job.cache)
        name = entry.row.name
        scores = [[self._measure(each.embedded(self.device), data, name) for each in seeds] for seeds in entry.jobs]
        for protocol in data.protocols:
            self.scores[data.label, protocol][entry.row.name] = [seed[protocol] for seed in scores[0]]
        if not isinstance(job, NetworkJob):
            self._add_rows(entry, data, scores, comparable=False)
            return
        run, comparable = job.run, False
        if entry.source == "trained" and run.scale == "paper" and data.official_split:
            trained = weights.read(job.weights(self.device))["trained_on"]["walks"]
            comparable = cells.is_complete(data, trained, len(job.embedded(self.device).walks))
        if run.preprocessing.shipped_views and "range_views" in run.inputs and not data.has_own_views:
            self._note(f"{entry.row.name} was trained on a dataset's own range views, and is tested on our projection.")
        given = {"checkpoint": entry.checkpoint} if entry.checkpoint else {}
        self._add_rows(entry, data, scores, comparable=comparable, model=run.name, **given)
        added = self.rows[-len(data.protocols) :]
        if found := [check.margins(self.device) for check in entry.checks]:
            for row in added:
                row["margins"] = [margins[row["protocol"]] for margins in found]
                row["undertrained"] = not all(margin["passed"] for margin in row["margins"])
        if self.table.costs:
            costs = estimates.costs(job, run.load(job.weights(self.device)), self.device)
            for row in added:
                row["cells"] |= {
                    label: {"measured": cells.number(cost), "interval": None, "published": None}
                    for label, cost in costs.items()
                }
        if entry.source == "trained" and run.recipe.snapshots and entry.row.published and not data.simulation:
            self._add_best_on_test(entry, data, [j for j in entry.jobs[0] if isinstance(j, NetworkJob)], comparable)

    def _gap(self) -> None:
        name = self.table.gap
        for (label, protocol), rows in self.scores.items():
            if protocol == "pooled" and name and name in rows:
                gaps = {row: cells.difference(rows[row], self.scores[label, "official"][row]) for row in rows}
                gap = gaps.pop(name)
                low, high = gap["interval"]
                self._note(
                    f"Gap between the protocols on the same embeddings: {name}'s Overall is {gap['measured']:+.1f} "
                    f"points when pooled (95% interval {low:.1f} to {high:.1f})"
                    + "".join(f"; {row} {other['measured']:+.1f}" for row, other in gaps.items())
                    + "."
                )

    def result(self) -> Result:
        self._gap()
        table, scored = self.table, {row for rows in self.scores.values() for row in rows}
        notes = [
            f"{text} This holds only for {', '.join(rows)}." if rows and set(rows) != scored else text
            for text, rows in self.notes.items()
        ]
        result: Result = {"rows": self.rows, "notes": [*notes, *table.notes]}
        if table.axis:
            result["sweep"] = {
                "axis": table.axis,
                "values": [float(step.label) for step in table.steps],
                "columns": {c.label: [self._label(c, step) for step in table.steps] for c in table.columns},
            }
        if table.paired:
            result["paired"] = [
                {"data": label, "protocol": protocol, "name": one, "less": other}
                | cells.difference(rows[one], rows[other])
                for (label, protocol), rows in self.scores.items()
                for one, other in combinations(rows, 2)
            ]
        return result
