"""Opening a dataset: its walks, its split, its gallery, and a note of whatever was left out."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from . import layouts, splits
from .cache import cache_folder
from .errors import DataError
from .protocols import GALLERY_CONDITION
from .simulator import FIRST_SUBJECT
from .walks import KINDS, Dataset, Walk


def _note(notes: list[str], what: str, names: Collection[str]) -> None:
    if names:
        notes.append(f"{what}: {len(names):,} ({', '.join(sorted(names)[:3])}{', ...' if len(names) > 3 else ''}).")


def split_name(walk: Walk) -> str:
    """As split files call a walk."""
    return "-".join(part for part in (walk.subject, walk.condition, walk.view) if part)


def _lreid(root: Path, unit: str, up: str) -> Dataset:
    train, test = (list(layouts.lreid_walks(root / f"bbox_{role}", unit, up)) for role in ("train", "test"))
    info = root / "info"
    frames, tracks, queries = (
        splits.read_names(info / f"{name}.txt") for name in ("test_name", "tracks_test_info", "query_IDX")
    )
    try:
        firsts = [frames[int(tracks[int(row)].split()[0])] for line in queries for row in line.split()]
    except (ValueError, IndexError) as error:
        raise DataError(
            f"{info}: query_IDX.txt does not lead to tracks and frames ({error}). Copy it again."
        ) from error
    probes = {first.rpartition("F")[0] for first in firsts}
    test = [replace(walk, gallery=walk.name.replace("/", "") not in probes) for walk in test]
    notes: list[str] = []
    _note(notes, "Queries that are not on disk", probes - {walk.name.replace("/", "") for walk in test})
    return Dataset("lreid", train, test, root.name, ("gallery-probe",), notes=notes)


def _find_split(layout: str, root: Path, given: Path, subjects: list[str], cache: Path) -> Path:
    if path := splits.local_split(layout, (root, root.parent, given, given.parent)):
        return path
    if all(subject.isdecimal() and int(subject) >= FIRST_SUBJECT for subject in subjects):
        name = f"{splits.OFFICIAL[layout].name}.json"
        raise DataError(
            f"{root}: the split file is missing, and these subjects are not the real dataset's. "
            f"Put back the {name} that `simulate` wrote, or pass --split FILE."
        )
    return splits.official_split(layout, root, cache)


def _with_gallery(test: list[Walk], split: splits.Split, notes: list[str]) -> list[Walk]:
    if not split.gallery:  # each subject's first walk, or all views of their first condition
        first = {walk.subject: walk.condition for walk in reversed(test)}
        return [replace(walk, gallery=walk.condition == first[walk.subject]) for walk in test]
    names = {split_name(walk) for walk in test}
    gallery, probes = ({name.replace("/", "-") for name in chosen} for chosen in (split.gallery, split.probes))
    listed = gallery | (probes or names)
    _note(notes, "Gallery and probe walks of the split that are not on disk", listed - names)
    _note(notes, "Test walks left out, since the split lists them neither as gallery nor as probe", names - listed)
    return [replace(walk, gallery=split_name(walk) in gallery) for walk in test if split_name(walk) in listed]


def dataset(
    root: str | Path,
    split: str | Path | None = None,
    *,
    unit: str = "m",
    up: str = "z",
    split_seed: int = 0,
    cache: str | Path | None = None,
) -> Dataset:
    """The walks in a folder. SUSTech1K, FreeGait and LReID are recognised; anything else is taken as your own."""
    given = Path(root).expanduser().absolute()
    layout, folder = layouts.recognise(given)
    if layout == "lreid":
        if split:
            raise DataError(f"{split}: LReID's folders are its split. Leave out --split.")
        return _lreid(folder, unit, up)
    notes: list[str] = []
    walks = layouts.list_walks(folder, layout, unit, up)
    _note(notes, "Folders left out, with no file to read", [walk.name for walk in walks if not walk.source.kinds])
    walks = [walk for walk in walks if walk.source.kinds]
    subjects = sorted({walk.subject for walk in walks})
    if len(subjects) < 2:
        raise DataError(
            f"{given}: found no dataset here. Expected SUSTech1K, FreeGait, LReID, or two or more subjects as "
            "<subject>/<walk> or <subject>/<condition>/<view>."
        )
    if layout == "own":
        empty = {path.name for path in layouts.subfolders(folder)} - set(subjects)
        _note(notes, "Subjects' folders left out, with no walk in them", empty)
    elif not split:
        split = _find_split(layout, folder, given, subjects, cache_folder(cache))
    chosen = splits.read_split(Path(split).expanduser()) if split else splits.seeded_split(subjects, split_seed)
    train, test = ([walk for walk in walks if walk.subject in names] for names in (chosen.train, chosen.test))
    if not train and not test:
        raise DataError(f"{split}: none of its subjects is in {folder}, whose first is {subjects[0]!r}.")
    _note(notes, "Subjects of the split that are not on disk", (chosen.train | chosen.test) - set(subjects))
    _note(notes, "Subjects left out, since the split does not list them", set(subjects) - chosen.train - chosen.test)
    for kind in {kind: None for walk in walks for kind in walk.source.kinds}:
        lacking = [walk.name for walk in train + test if kind not in walk.source.kinds]
        _note(notes, f"Walks with no {KINDS[kind]}, left out where those are needed", lacking)

    normal = [walk for walk in test if GALLERY_CONDITION in walk.condition.lower()]
    across_views = layout == "sustech1k" or (not chosen.gallery and len({walk.view for walk in normal}) > 1)
    if across_views:
        lonely = {walk.subject for walk in test} - {walk.subject for walk in normal}
        _note(notes, f"Test subjects with no {GALLERY_CONDITION} walk, whose probes all count as misses", lonely)
    else:
        test = _with_gallery(test, chosen, notes)
    data = Dataset(layout, train, test, folder.name, ("official", "pooled") if across_views else ("gallery-probe",))
    data.notes = notes
    data.official_split = layout in splits.OFFICIAL and chosen.content_key == splits.OFFICIAL[layout].content_key
    if chosen.simulated:
        data.simulation, data.default_scale = str(chosen.simulated["identity"]), str(chosen.simulated["scale"])
        data.subsets = {"Night": set(chosen.simulated["night"])} if layout == "freegait" else {}
    return data


def with_subsets(data: Dataset, lists: Mapping[str, str | Path]) -> Dataset:
    """Add columns of probes, each from a file with one <subject>-<device>-<sequence> on a line."""
    known = {name.lower(): walk.name for walk in data.test for name in (split_name(walk), walk.name)}
    subsets = dict(data.subsets)
    for column, path in lists.items():
        names = splits.read_names(Path(path).expanduser())
        if unknown := [name for name in names if name.lower() not in known]:
            raise DataError(f"{path}: {unknown[0][:80]!r} is not a test walk. They are named like {next(iter(known))}.")
        subsets[column] = {known[name.lower()] for name in names}
    return replace(data, subsets=subsets)
