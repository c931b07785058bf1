"""Reproducing tables: choose the data and the weights for each row, say what it will cost, then do it."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import __version__, devices, report, weights
from .cache import cache_folder, write_bytes
from .datasets import dataset, with_subsets
from .errors import GaitError
from .estimates import plan_for
from .jobs import FunctionJob, NetworkJob
from .progress import is_leader, say
from .results import FORMAT, Entry, Result, Scorer
from .runs import Run
from .simulator import simulated
from .tables import BY_CONDITION, HEIGHT, RANKS, TABLES, VELOCITY, VIEWS, Row, Step, Table, table_ids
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


def _is_called(row: Row, name: str) -> bool:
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

    def _given(self, row: Row, data: Dataset, step: Step, path: Path) -> NetworkJob:
        own = None if isinstance(row.model, str) else Run.of(row.model, data, self.scale, self.cache).untrained()
        model = weights.load(path, into=own, data=data)
        name = weights.card_of(model)["model"]
        if own is None and name != row.model + step.variant:
            raise GaitError(f"{path} holds {name}, but the row {row.name} is {row.model + step.variant}.")
        if step.tuning:
            raise GaitError(
                f"{path}: this table trains {row.name} anew at each step, so one checkpoint cannot fill it."
            )
        run = replace(Run.of(row.model, data, self.scale, self.cache), preprocessing=weights.preprocessing_of(model))
        return NetworkJob(run, path, step.test_changes, keep_inputs=not step.label)

    def _trained(self, row: Row, data: Dataset, step: Step, seed: int) -> NetworkJob:
        network = row.model + step.variant if isinstance(row.model, str) else row.model
        run = Run.of(network, data, self.scale, self.cache, seed, row.recipe)
        recipe = replace(run.recipe, **row.tuning, **step.tuning)
        run = replace(run, recipe=recipe, preprocessing=replace(run.preprocessing, **row.changes, **step.changes))
        run = self._runs.setdefault((run.settings, run.preprocessing.test_frames, id(data)), run)
        return NetworkJob(run, None if self.retrain else run.shipped(), step.test_changes, keep_inputs=not step.label)

    def _entry(self, table: Table, row: Row, data: Dataset) -> Entry:
        given = next((path for name, path in self.checkpoints.items() if _is_called(row, name)), None)
        if not given and weights.is_trained(row.model):
            given = weights.stored(row.model, self.cache / "given")
        if _is_function(row.model):
            if table.axis:
                return Entry(row, data, skipped="a sweep needs a network, and this is a function")
            entry = Entry(row, data, [[FunctionJob(row.model, data, self.cache)]], source="none")
        elif given and row.tuning.get("steps") != 0:
            jobs = [self._given(row, data, step, weights.locate(given)) for step in table.steps]
            entry = Entry(row, data, [[job] for job in jobs], source="given", checkpoint=weights.summary(given))
        else:
            trained = [[self._trained(row, data, step, seed) for seed in range(self.seeds)] for step in table.steps]
            source = "shipped" if all(job.given for jobs in trained for job in jobs) else "trained"
            source = "none" if row.tuning.get("steps") == 0 else source
            entry = Entry(row, data, [list(jobs) for jobs in trained], source=source)
        entry.skipped = next(filter(None, (jobs[0].obstacle() for jobs in entry.jobs)), None)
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
        for data in {id(entry.data): entry.data for entry in entries if entry.data}.values():
            say("\n  ".join([f"Data: {data.description}. Scale: {self.scale}.", *data.notes]))
        for message in {f"Skipping {entry.row.name}: {entry.skipped}.": 0 for entry in entries if entry.skipped}:
            say(message)
        plan_for(_network_jobs(entries), self.device).announce(self.cache, dry_run)

    def result(self, name: str, table: Table, entries: Sequence[Entry]) -> Result:
        """Under torchrun every process trains, and only the first scores."""
        for job in _network_jobs(entries):
            job.weights(self.device)
        if not is_leader():
            return {}
        scorer = Scorer(table, self.device)
        for entry in entries:
            scorer.add(entry)
        used = list({id(entry.data): entry.data for entry in entries if entry.data}.values())
        content = scorer.result()
        content["notes"] += [note for data in used for note in data.notes]
        scales = {e.checkpoint["scale"] if e.checkpoint else self.scale: 0 for e in entries if _network_jobs([e])}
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


def _network_jobs(entries: Sequence[Entry]) -> list[NetworkJob]:
    jobs = (job for entry in entries if not entry.skipped for seeds in entry.jobs for job in seeds)
    return [job for job in jobs if isinstance(job, NetworkJob)]


def _select(ids: list[str], extra: Mapping[str, Any], rows: Sequence[str], named: Sequence[str]) -> dict[str, Table]:
    added = tuple(Row(name, model) for name, model in extra.items())
    tables = {name: replace(TABLES[name], rows=TABLES[name].rows + added) for name in ids}
    if taken := [row.name for name in ids for row in TABLES[name].rows if row.name in extra]:
        raise GaitError(f"The table already has a row called {taken[0]}. Give yours another name.")
    known = [row for table in tables.values() for row in table.rows]
    for name in (*rows, *named):
        if not any(_is_called(row, name) for row in known):
            raise GaitError(f"There is no row {name!r}. Choose from: {'; '.join({row.name: 0 for row in known})}.")
    for name, table in tables.items() if rows else ():
        tables[name] = replace(table, rows=tuple(row for row in table.rows if any(_is_called(row, r) for r in rows)))
    for name in named:
        if not any(_is_called(row, name) for table in tables.values() for row in table.rows):
            raise GaitError(f"There is a checkpoint for {name}, but --rows leaves that row out.")
    return {name: table for name, table in tables.items() if table.rows}


def _export_shippable(entries: Sequence[Entry], experiment: Experiment, folder: Path) -> None:
    """Copy out the runs of the kind that ships: a model's usual one on the default simulation."""
    default = simulated().simulation
    for job in _network_jobs(entries):
        run = job.run
        usual = (
            isinstance(run.network, str) and Run.of(run.network, run.data, "small", run.cache).settings == run.settings
        )
        if usual and run.data.simulation == default and not job.given:
            write_bytes(folder / f"{run.name}-sim.pt", job.weights(experiment.device).read_bytes())


def reproduce(
    table: str | int = "1",
    data: Folder | Dataset | Sequence[Folder | Dataset] = (),
    *,
    split: Folder | None = None,
    scale: str | None = None,
    rows: Sequence[str] = (),
    extra: Mapping[str, Any] | None = None,
    checkpoints: Mapping[str, Folder] | None = None,
    subsets: Mapping[str, Folder] | None = None,
    retrain: bool = False,
    seeds: int = 1,
    unit: str = "m",
    up: str = "z",
    device: str | None = None,
    dry_run: bool = False,
    out: Folder = "results",
    cache: Folder | None = None,
    command: str | None = None,
) -> Any:
    """Run a table, print it and write it to `out`. Returns its JSON content; for "all", a list of them.

    `extra` adds rows by name: a torch module with `inputs` or its class, or a function from frames to an embedding.
    A module that `train` or `load` returned is scored as it is; any other is trained first.
    """
    rows, checkpoints = [rows] if isinstance(rows, str) else rows, checkpoints or {}
    tables = _select(table_ids(table), extra or {}, rows, list(checkpoints))
    folders = [data] if isinstance(data, str | Path | Dataset) else list(data)
    if seeds < 1 or (split and len(folders) != 1):
        raise GaitError("--seeds must be 1 or more." if seeds < 1 else "--split goes with exactly one --data.")
    datasets = [d if isinstance(d, Dataset) else dataset(d, split, unit=unit, up=up, cache=cache) for d in folders]
    if len({each.label for each in datasets}) < len(datasets):
        raise GaitError("Two of the datasets are of the same kind and name. Run them one at a time.")
    scale = scale or (datasets[0].default_scale if datasets else "small")
    layouts = {layout: 0 for each in tables.values() for layout in each.layouts}
    datasets = datasets or [simulated(layout, scale) for layout in layouts]
    datasets = [with_subsets(d, subsets) if subsets and d.layout != "sustech1k" else d for d in datasets]
    chosen = devices.choose_device(device)
    experiment = Experiment(datasets, scale, cache_folder(cache), chosen, seeds, retrain, checkpoints, command)
    entries = {name: experiment.entries(each) for name, each in tables.items()}
    everything = [entry for some in entries.values() for entry in some]
    if all(entry.skipped for entry in everything):
        raise GaitError(f"No row can run. {everything[0].row.name}: {everything[0].skipped}.")
    experiment.announce(everything, dry_run)
    if dry_run:
        return None
    folder, results = Path(out).expanduser(), []
    folder.mkdir(parents=True, exist_ok=True)
    for name, each in tables.items():
        results.append(experiment.result(name, each, entries[name]))
        if is_leader():
            print(report.text(results[-1]), flush=True)
            report.write(results[-1], folder)
            if retrain:
                _export_shippable(entries[name], experiment, folder / "checkpoints")
    say(f"Written to {folder}, where report.md has the latest run of each table.")
    return results if str(table).lower() == "all" else results[0]


def score_checkpoint(path: Folder, data: Dataset, device: str | None, cache: Folder | None, command: str) -> Result:
    """One checkpoint's table, with the controls beside it on real data of a single gallery."""
    model = weights.load(path, data=data)
    card = weights.card_of(model)
    row, by_view = Row(card["model"], card["model"]), "official" in data.protocols
    table = Table(
        f"{card['model']}, trained on {card.get('trained_on', {}).get('data', 'unknown data')}",
        (row, HEIGHT, VELOCITY) if data.layout in ("lreid", "own") else (row,),
        (*BY_CONDITION, VIEWS, *RANKS[1:]) if by_view else RANKS,
        ("sustech1k", "freegait"),
    )
    chosen = devices.choose_device(device)
    experiment = Experiment(
        [data], card["scale"], cache_folder(cache), chosen, checkpoints={row.name: path}, command=command
    )
    entries = experiment.entries(table)
    if entries[0].skipped:
        raise GaitError(f"{data.origin}: cannot evaluate {row.name}, since {entries[0].skipped}.")
    experiment.announce(entries, dry_run=False)
    return experiment.result(f"evaluate-{row.name}", table, entries)
