"""From a table to its jobs: the weights for each row, what they will cost, and then the result."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import __version__, devices, models, weights
from .errors import GaitError
from .estimates import plan_for
from .jobs import FunctionJob, NetworkJob
from .margins import Check
from .progress import is_leader, say
from .report import FORMAT, Result
from .results import Entry, Scorer
from .runs import Run
from .tables import Row, Step, Table
from .walks import LAYOUTS, Dataset

Folder = str | Path


def _is_function(model: Any) -> bool:
    """Whether this embeds a walk. What can be called with nothing makes a network."""
    if not callable(model) or isinstance(model, nn.Module | type):
        return False
    try:
        inspect.signature(model).bind()
    except (TypeError, ValueError):
        return True
    return False


def is_called(row: Row, name: str) -> bool:
    return name.strip().lower() in (row.name.lower(), row.model)


@dataclass
class Experiment:
    """The choices that hold for every table of one command."""

    datasets: list[Dataset]
    scale: str
    cache: Path
    device: torch.device
    seeds: int = 1
    retrain: bool = False
    checkpoints: Mapping[str, Folder] = field(default_factory=dict)
    command: str | None = None
    _runs: dict[object, Run] = field(default_factory=dict)

    def _shared(self, run: Run) -> Run:
        return self._runs.setdefault((run.settings, run.preprocessing.test_frames, id(run.data)), run)

    def _given(self, row: Row, data: Dataset, step: Step, path: Path) -> NetworkJob:
        own = None if isinstance(row.model, str) else Run.of(row.model, data, self.scale, self.cache).untrained()
        model = weights.load(path, into=own, data=data)
        name = weights.card_of(model)["model"]
        if own is None and name != row.model + step.variant:
            raise GaitError(f"{path} holds {name}, but the row {row.name} is {row.model + step.variant}.")
        preprocessing = weights.preprocessing_of(model)
        if own is None and preprocessing.rotate != row.changes.get("rotate", True):
            raise GaitError(
                f"{path} was trained on {'rotated' if preprocessing.rotate else 'non-rotated'} volumes, so it cannot "
                f"fill the row {row.name}. Give its own row's full name."
            )
        if step.tuning:
            raise GaitError(
                f"{path}: this table trains {row.name} anew at each step, so one checkpoint cannot fill it."
            )
        run = replace(Run.of(row.model, data, self.scale, self.cache), preprocessing=preprocessing)
        return NetworkJob(run, path, step.test_changes, keep_inputs=not step.label)

    def _trained(self, row: Row, data: Dataset, step: Step, seed: int) -> NetworkJob:
        network = row.model + step.variant if isinstance(row.model, str) else row.model
        run = Run.of(network, data, self.scale, self.cache, seed, row.recipe)
        recipe = replace(run.recipe, **row.tuning, **step.tuning)
        run = replace(run, recipe=recipe, preprocessing=replace(run.preprocessing, **row.changes, **step.changes))
        run = self._shared(run)
        return NetworkJob(run, None if self.retrain else run.shipped(), step.test_changes, keep_inputs=not step.label)

    def _check(self, step: str, jobs: list[NetworkJob], source: str) -> Check:
        starts = [replace(job.run, recipe=replace(job.run.recipe, steps=0)) for job in jobs]
        if source == "given":
            card = weights.card_of(jobs[0].run.load(jobs[0].weights(self.device)))
            if card["sizes"]:
                starts = [replace(starts[0], network=partial(models.construct, card["model"], card["sizes"]))]
        return Check(step, jobs, [self._shared(run) for run in starts if not weights.is_trained(run.network)])

    def _checks(self, table: Table, jobs: list[list[NetworkJob]], source: str) -> list[Check]:
        if any(step.trains for step in table.steps):
            return [self._check(step.label, seeds, source) for step, seeds in zip(table.steps, jobs, strict=True)]
        # A network that fails on spoilt walks is not undertrained, so it is judged on the usual ones.
        return [self._check("", [NetworkJob(job.run, job.given, {}, keep_inputs=True) for job in jobs[0]], source)]

    def _entry(self, table: Table, row: Row, data: Dataset) -> Entry:
        given = next((path for name, path in self.checkpoints.items() if is_called(row, name)), None)
        if not given and weights.is_trained(row.model):
            given = weights.stored(row.model, self.cache / "given")
        if _is_function(row.model):
            if table.axis:
                return Entry(row, data, skipped="a sweep needs a network, and this is a function")
            entry = Entry(row, data, [[FunctionJob(row.model, data, self.cache)]], source="none")
        elif given and row.tuning.get("steps") != 0:
            jobs = [[self._given(row, data, step, weights.locate(given))] for step in table.steps]
            entry = Entry(row, data, jobs, source="given", checkpoint=weights.summary(given))
        else:
            jobs = [[self._trained(row, data, step, seed) for seed in range(self.seeds)] for step in table.steps]
            source = "shipped" if all(job.given for seeds in jobs for job in seeds) else "trained"
            entry = Entry(row, data, jobs, source="none" if row.tuning.get("steps") == 0 else source)
        entry.skipped = next(filter(None, (seeds[0].obstacle() for seeds in entry.jobs)), None)
        if entry.source != "none" and not entry.skipped:
            entry.checks = self._checks(table, jobs, entry.source)
        return entry

    def entries(self, table: Table) -> list[Entry]:
        """Data of another layout than the papers' can stand in for theirs, in any table."""
        datasets = [data for layout in table.layouts for data in self.datasets if data.layout == layout]
        datasets += [data for data in self.datasets if data.layout in ("lreid", "own")]
        if not datasets:
            reason = f"it needs {' or '.join(LAYOUTS[layout] for layout in table.layouts)}: pass that with --data"
            return [Entry(row, None, skipped=reason) for row in table.rows]
        rows = [(row, data) for data in datasets for row in table.rows if not row.only or data.layout in row.only]
        return [self._entry(table, row, data) for row, data in rows]

    def announce(self, entries: Sequence[Entry], dry_run: bool) -> None:
        if not is_leader():
            return
        for data in _datasets(entries):
            say(data.heading(self.scale))
        for message in {f"Skipping {entry.row.name}: {entry.skipped}.": 0 for entry in entries if entry.skipped}:
            say(message)
        plan_for(network_jobs(entries), self.device).announce(self.cache, dry_run)

    def result(self, name: str, table: Table, entries: Sequence[Entry]) -> Result:
        """Under torchrun every process trains, and only the first scores."""
        for job in network_jobs(entries):
            job.weights(self.device)
        if not is_leader():
            return {}
        scorer = Scorer(table, self.device)
        for entry in entries:
            scorer.add(entry)
        used = _datasets(entries)
        content = scorer.result()
        content["notes"] += [note for data in used for note in data.notes]
        scales = {e.checkpoint["scale"] if e.checkpoint else self.scale: 0 for e in entries if network_jobs([e])}
        scale = " and ".join(scales) or self.scale
        if "tiny" in scale:
            content["notes"].append("The tiny scale only shows that everything runs. Its figures mean nothing.")
        on = " and ".join(data.label for data in used) or "no data"
        provenance = {
            "command": self.command,
            "version": __version__,
            "seeds": list(range(self.seeds)),
            "data": "; ".join(f"{data.description}, {data.origin}, walks {data.fingerprint}" for data in used),
            "device": devices.describe(self.device),
            "torch": str(torch.__version__),
        }
        return {
            "format": FORMAT,
            "table": name,
            "title": f"{table.title}. Measured on {on}, at {scale} scale",
            "scale": scale,
            "simulated": any(data.simulation for data in used),
            **content,
            "provenance": provenance,
        }


def _datasets(entries: Sequence[Entry]) -> list[Dataset]:
    return list(dict.fromkeys(entry.data for entry in entries if entry.data))


def network_jobs(entries: Sequence[Entry]) -> list[NetworkJob]:
    jobs = (job for entry in entries if not entry.skipped for seeds in entry.jobs for job in seeds)
    checked = [job for entry in entries for check in entry.checks for job in (*check.trained, *check.untrained())]
    return [job for job in jobs if isinstance(job, NetworkJob)] + checked
