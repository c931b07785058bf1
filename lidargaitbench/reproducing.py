"""`reproduce` and `evaluate`: from a user's choices to the tables and data of an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import devices, outputs, report, weights
from .cache import cache_folder, write_bytes
from .datasets import dataset, with_subsets
from .errors import GaitError
from .experiments import Experiment, Folder, is_called, network_jobs
from .progress import is_leader, say
from .report import Result
from .results import Entry
from .runs import Run
from .simulator import simulated
from .tables import BY_CONDITION, HEIGHT, RANKS, TABLES, VELOCITY, VIEWS, Row, Table, table_ids
from .walks import Dataset


def _select(ids: list[str], extra: Mapping[str, Any], rows: Sequence[str], named: Sequence[str]) -> dict[str, Table]:
    added = tuple(Row(name, model) for name, model in extra.items())
    tables = {name: replace(TABLES[name], rows=TABLES[name].rows + added) for name in ids}
    if taken := [row.name for name in ids for row in TABLES[name].rows if row.name in extra]:
        raise GaitError(f"The table already has a row called {taken[0]}. Give yours another name.")
    known = [row for table in tables.values() for row in table.rows]
    for name in (*rows, *named):
        if not any(is_called(row, name) for row in known):
            raise GaitError(f"There is no row {name!r}. Choose from: {'; '.join({row.name: 0 for row in known})}.")
    for name, table in tables.items() if rows else ():
        tables[name] = replace(table, rows=tuple(row for row in table.rows if any(is_called(row, r) for r in rows)))
    for name in named:
        if not any(is_called(row, name) for table in tables.values() for row in table.rows):
            raise GaitError(f"There is a checkpoint for {name}, but --rows leaves that row out.")
    return {name: table for name, table in tables.items() if table.rows}


def _export_shippable(entries: Sequence[Entry], experiment: Experiment, folder: Path) -> None:
    """Copy out the runs of the kind that ships: a model's usual one on the default simulation."""
    default = simulated().simulation
    for job in network_jobs(entries):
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
            outputs.write(results[-1], folder)
            if retrain:
                _export_shippable(entries[name], experiment, folder / "checkpoints")
    say(f"Written to {folder}, where report.md has the latest run of each table.")
    return results if str(table).lower() == "all" else results[0]


def score_checkpoint(path: Folder, data: Dataset, device: str | None, cache: Folder | None, command: str) -> Result:
    """One checkpoint's table, with the controls beside it on real data of a single gallery."""
    model = weights.load(path, data=data)
    card = weights.card_of(model)
    row = Row(card["model"], card["model"], changes={"rotate": weights.preprocessing_of(model).rotate})
    by_view = "official" in data.protocols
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
