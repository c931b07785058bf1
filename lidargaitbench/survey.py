"""`check`: read every file of a dataset, and say what it is, what is odd and which tables it can run."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from . import models, voxels
from .errors import DataError
from .inputs import CENTRED, Preprocessing, obstacle
from .protocols import CONDITIONS
from .splits import OFFICIAL
from .tables import TABLES
from .walks import KINDS, LAYOUTS, Dataset, Walk
from .workers import parallel

SHOWN = 10


class Findings(NamedTuple):
    points: list[int]  # in each frame
    empty_frames: int
    distance: float
    sampled: tuple[int, int]  # the points of one frame, and those that the stray filter drops
    errors: list[str]


def _inspect(walk: Walk, measured_spacing: bool) -> Findings:
    contents, errors = {}, []
    for kind in walk.source.kinds:
        try:
            contents[kind] = walk.source.read(kind)
        except (DataError, OSError) as error:
            errors.append(str(error))
    frames = contents.get("points", [])
    if not frames:
        return Findings([], getattr(frames, "empty", 0), np.nan, (0, 0), errors)
    frame = frames[len(frames) // 2]
    radius = voxels.stray_radius(frames) if measured_spacing else voxels.STRAY_RADIUS
    dropped = int((~voxels.not_stray(frame.T.astype(float), np.zeros(len(frame), int), radius)).sum())
    distance = float(np.hypot(*frame[:, :2].mean(axis=0)))
    return Findings([len(f) for f in frames], getattr(frames, "empty", 0), distance, (len(frame), dropped), errors)


def _span(values: np.ndarray) -> str:
    return f"{values.min():,.0f} to {values.max():,.0f}, mean {values.mean():,.1f}"


def _tables(data: Dataset, preprocessing: Preprocessing) -> list[str]:
    lines = []
    for name, table in TABLES.items():
        if data.layout in OFFICIAL and data.layout not in table.layouts:
            lines.append(f"  {name}: needs {LAYOUTS[table.layouts[0]]}")
            continue
        skipped = [
            row.name
            for row in table.rows
            if isinstance(row.model, str)
            for step in table.steps[-1:]
            for changed in [Preprocessing(**vars(preprocessing) | {**row.changes, **step.test_changes})]
            if obstacle(models.inputs_of(row.model), changed, data, data.test)
        ]
        lines.append(f"  {name}: {'without ' + '; '.join(skipped) if skipped else 'all rows'}")
    return lines


def check(data: Dataset) -> tuple[str, int]:
    """The report, and how many files cannot be used."""
    walks, spacing = data.train + data.test, Preprocessing().on(data).measured_spacing
    found = list(parallel(lambda walk: _inspect(walk, spacing), walks, "Checking"))
    scanned = [each for each in found if each.points]
    lines = [data.description, f"Protocols: {', '.join(data.protocols)}"]
    if data.official_split:
        official = OFFICIAL[data.layout]
        lines.append(
            f"The official split. The papers count {official.all_walks:,} walks, {official.test_walks:,} for testing."
        )
    kinds = Counter(kind for walk in walks for kind in walk.source.kinds)
    lines += [f"Walks with {KINDS[kind]}: {kinds[kind]:,}" for kind in KINDS if kinds[kind]]
    if "official" in data.protocols:
        counts = {name: sum(tag in walk.condition.lower() for walk in data.test) for name, tag in CONDITIONS.items()}
        lines.append(f"Views: {len({walk.view for walk in walks})}")
        lines.append(f"Probes: {', '.join(f'{name} {count:,}' for name, count in counts.items())}")
    else:
        gallery = sum(walk.gallery for walk in data.test)
        lines.append(f"Gallery walks: {gallery:,}. Probes: {len(data.test) - gallery:,}")
    if scanned:
        sampled, dropped = np.sum([each.sampled for each in scanned], axis=0)
        lines += [
            f"Frames in a walk: {_span(np.array([len(each.points) for each in scanned]))}",
            f"Points in a frame: {_span(np.concatenate([each.points for each in scanned]))}",
            f"Metres from the sensor: {_span(np.array([each.distance for each in scanned]))}",
            f"Points that the stray filter drops: {dropped / sampled:.1%} (of one frame in each walk)",
        ]
    lines += data.notes
    if empty := sum(each.empty_frames for each in found):
        lines.append(f"Empty frames, which are skipped: {empty:,}")
    blank = [
        w.name
        for w, each in zip(walks, found, strict=True)
        if "points" in w.source.kinds and not (each.points or each.errors)
    ]
    if blank:
        lines.append(f"Walks with no points, which are left out: {len(blank):,} (such as {blank[0]})")
    errors = list({error: 0 for each in found for error in each.errors})
    if errors:
        lines += [
            f"Files that cannot be used: {len(errors):,}. Mend or remove them:",
            *(f"  {e}" for e in errors[:SHOWN]),
        ]
    else:
        lines += [f"Note: {CENTRED}."] * data.profile.centred
        lines += ["Tables:", *_tables(data, Preprocessing.fitted("paper", data))]
    return "\n".join(lines), len(errors)
