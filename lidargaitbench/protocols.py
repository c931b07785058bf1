"""Rank-1, rank-5 and mAP under the three protocols in print, with bootstrap intervals.

official       Each probe view against the `00-nm` walks of each other view. A column is the mean of those cells.
pooled         The `00-nm` walks of all views are one gallery. A column is hits / probes.
gallery-probe  The gallery is given. Probes whose subject is not in it are left out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from .arrays import as_array
from .distances import Space, as_embeddings, one_each
from .errors import DataError

PROTOCOLS = ("official", "pooled", "gallery-probe")
METRICS = ("rank1", "rank5", "mAP")
GALLERY_CONDITION = "00-nm"
CONDITIONS = {
    "Normal": "01-nm",
    "Bag": "bg",
    "Clothing": "cl",
    "Carrying": "cr",
    "Umbrella": "ub",
    "Uniform": "uf",
    "Occlusion": "oc",
    "Night": "nt",
}
VIEWS = ("000", "045", "090", "135", "180", "225", "270", "315", "000-far", "090-near", "180-far", "270-far")
MAX_VIEWS = 64  # every pair of views is a cell, with its own replicates

_BLOCK = 1 << 23  # distances held at once


@dataclass
class Scores:
    """Figures in percent. Each entry of `draws` holds the bootstrap replicates of the same entry of `values`."""

    values: dict[str, dict[str, float]] = field(default_factory=dict)  # [column][metric]
    draws: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    views: list[str] = field(default_factory=list)
    matrix: np.ndarray | None = None  # rank-1, (probe view, gallery view); NaN for an empty cell
    matrix_draws: np.ndarray | None = None  # (resamples, probe view, gallery view)
    probes: int = 0
    left_out: int = 0

    def add(self, column: str, figures: np.ndarray) -> None:
        """Keep (1 + resamples, metrics) figures, unless the column has no probes."""
        if not np.isnan(figures[0, 0]):
            self.values[column] = dict(zip(METRICS, figures[0].tolist(), strict=True))
            self.draws[column] = dict(zip(METRICS, figures[1:].T, strict=True))


def score(
    embeddings: Any,
    *,
    subject: Any,
    condition: Any = None,
    view: Any = None,
    is_gallery: Any = None,
    protocol: str | None = None,
) -> dict[str, dict[str, float]]:
    """Score (n, channels, parts) or (n, d) embeddings: {"Normal": {"rank1": ..., "rank5": ..., "mAP": ...}, ...}.

    Each label has one entry for each walk. "official" needs `condition` and `view`, "pooled" needs `condition`, and
    "gallery-probe" needs `is_gallery`. The default is "official", unless there is only `is_gallery`. Figures are in
    percent, and a column with no probes is absent.
    """
    protocol = protocol or ("gallery-probe" if condition is None and is_gallery is not None else "official")
    return measure(
        embeddings,
        subject=subject,
        condition=condition,
        view=view,
        is_gallery=is_gallery,
        protocol=protocol,
        resamples=0,
    ).values


def measure(
    embeddings: Any,
    *,
    subject: Any,
    condition: Any = None,
    view: Any = None,
    is_gallery: Any = None,
    protocol: str = "official",
    names: Any = None,
    subsets: Mapping[str, Any] | None = None,
    population: Sequence[str] | None = None,
    resamples: int = 1000,
) -> Scores:
    """`score`, with the cross-view matrix and seeded replicates over probe subjects, the gallery staying fixed.

    Calls with one `population` of subjects share their resamples, so their draws can be subtracted. `subsets` adds
    gallery-probe columns, each a flag for every walk. `names` stand for the walks in messages.
    """
    if protocol not in PROTOCOLS:
        raise DataError(f"There is no protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    embeddings = as_embeddings(embeddings, "embeddings", names)

    def per_walk(values: Any, name: str) -> np.ndarray:
        if values is None:
            raise DataError(f"The {protocol} protocol needs `{name}`, with one entry for each walk.")
        return one_each(values, name, len(embeddings))

    subjects, subject = np.unique(_text(per_walk(subject, "subject")), return_inverse=True)
    if protocol == "gallery-probe":
        in_gallery = _flags(per_walk(is_gallery, "is_gallery"), "is_gallery")
        is_probe = ~in_gallery & np.isin(subject, subject[in_gallery])
        columns = {"Overall": is_probe}
        columns |= {name: is_probe & _flags(per_walk(flags, name), name) for name, flags in (subsets or {}).items()}
        gallery_rule = "is marked in `is_gallery`"
    else:
        condition = np.char.lower(_text(per_walk(condition, "condition")))
        in_gallery = np.char.find(condition, GALLERY_CONDITION) >= 0
        is_probe = ~in_gallery
        columns = {name: is_probe & (np.char.find(condition, tag) >= 0) for name, tag in CONDITIONS.items()}
        columns["Overall"] = is_probe
        gallery_rule = f"has the condition {GALLERY_CONDITION}"
    if not in_gallery.any():
        raise DataError(f"The gallery is empty: no walk {gallery_rule}. Give each subject a walk that is in it.")
    if not is_probe.any():
        cause = f"every walk {gallery_rule}" if in_gallery.all() else "no subject in the gallery has a walk outside it"
        raise DataError(f"There are no probes: {cause}. Give each subject a gallery walk and at least one other.")

    probes, gallery = np.flatnonzero(is_probe), np.flatnonzero(in_gallery)
    scores = Scores(probes=len(probes), left_out=int((~in_gallery & ~is_probe).sum()))
    if protocol == "official" or (protocol == "pooled" and view is not None):
        scores.views, view = _index_views(_text(per_walk(view, "view")))
    # The pooled matrix has every walk for a probe.
    weights = _resample(subjects, subject if protocol == "pooled" else subject[probes], population, resamples)
    walks = _Walks(Space(embeddings), subject, weights)

    if protocol == "official":
        _score_official(scores, walks, view, probes, gallery, columns)
    else:
        outcomes = walks.rank(probes, gallery)
        for name, chosen in columns.items():
            scores.add(name, walks.average(outcomes[chosen[probes]], np.flatnonzero(chosen)))
        if scores.views:
            _score_pooled_views(scores, walks, view)
    return scores


def interval(draws: Any) -> tuple[float, float]:
    """The central 95% of the replicates. Those that drew no probe are NaN, and are passed over."""
    draws = np.asarray(draws, dtype=float)
    draws = draws[~np.isnan(draws)]
    low, high = np.percentile(draws, [2.5, 97.5]) if draws.size else (np.nan, np.nan)
    return float(low), float(high)


@dataclass
class _Walks:
    space: Space
    subject: np.ndarray  # an index for each walk
    weights: np.ndarray  # (1 + resamples, subjects): ones, then how often each resample drew each subject

    def rank(self, probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        """The metrics of each probe against this gallery: (probes, metrics)."""
        step = max(1, _BLOCK // len(gallery))
        blocks = (probes[start : start + step] for start in range(0, len(probes), step))
        return np.concatenate([_outcomes(*self._compare(block, gallery)) for block in blocks])

    def rank_both_ways(self, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(one) * len(other) > _BLOCK:
            return self.rank(one, other), self.rank(other, one)
        distance, correct = self._compare(one, other)
        return _outcomes(distance, correct), _outcomes(distance.T, correct.T)

    def _compare(self, probes: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.between(probes, gallery), self.subject[probes, None] == self.subject[gallery]

    def average(self, outcomes: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """The mean over probes in percent, as it is and in each resample: (probes, ...) -> (1 + resamples, ...)."""
        present, rows = np.unique(self.subject[probes], return_inverse=True)
        sums = np.zeros((len(present), *outcomes.shape[1:]))
        np.add.at(sums, rows, outcomes)
        weights = self.weights[:, present]
        counts = weights @ np.bincount(rows, minlength=len(present))
        counts[counts == 0] = np.nan  # no probes, no figure
        return np.tensordot(weights, 100 * sums, 1) / counts.reshape(-1, *[1] * (outcomes.ndim - 1))


def _outcomes(distance: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Hit at 1, hit within 5 and average precision for each row of (probes, gallery) distances."""
    # Floats that are not negative sort as their bits do. In a new lowest bit, a correct walk loses every tie.
    keys = np.left_shift(distance.view(f"u{distance.itemsize}"), 1, order="C")
    keys |= correct
    keys.sort(axis=1)
    hits = (keys.astype(np.uint8) & 1).view(bool)
    probe, place = np.divmod(np.flatnonzero(hits), hits.shape[1])
    found = np.arange(1, len(probe) + 1) - np.searchsorted(probe, probe)
    precision = np.bincount(probe, found / (place + 1), len(hits)) / np.bincount(probe, None, len(hits)).clip(1)
    return np.stack([hits[:, 0], hits[:, :5].any(axis=1), precision], axis=1)


def _score_official(
    scores: Scores,
    walks: _Walks,
    view: np.ndarray,
    probes: np.ndarray,
    gallery: np.ndarray,
    columns: dict[str, np.ndarray],
) -> None:
    count = len(scores.views)
    if len(np.unique(view)) == 1:
        raise DataError(
            f"The official protocol compares different views, but every walk has the view {scores.views[0]!r}. "
            "Use the pooled or the gallery-probe protocol."
        )
    outcomes = np.zeros((len(view), count, len(METRICS)))
    for index in np.unique(view[gallery]):
        outcomes[probes, index] = walks.rank(probes, gallery[view[gallery] == index])
    has_gallery = np.isin(np.arange(count), view[gallery])
    for name, chosen in columns.items():
        groups = (np.flatnonzero(chosen & (view == index)) for index in range(count))
        cells = np.stack([walks.average(outcomes[group], group) for group in groups], axis=1)
        scores.add(name, _mean_of_cells(cells, has_gallery & ~np.eye(count, dtype=bool)))
        if name == "Overall":
            cells[:, :, ~has_gallery] = np.nan
            _add_views(scores, cells)


def _score_pooled_views(scores: Scores, walks: _Walks, view: np.ndarray) -> None:
    """Every walk of one view against every walk of another. The diagonal, where a walk finds itself, stays empty."""
    count = len(scores.views)
    groups = [np.flatnonzero(view == index) for index in range(count)]
    outcomes = np.full((len(view), count, len(METRICS)), np.nan)
    for one, other in combinations(range(count), 2):
        outcomes[groups[one], other], outcomes[groups[other], one] = walks.rank_both_ways(groups[one], groups[other])
    _add_views(scores, np.stack([walks.average(outcomes[group], group) for group in groups], axis=1))


def _add_views(scores: Scores, cells: np.ndarray) -> None:
    scores.matrix, scores.matrix_draws = cells[0, :, :, 0].copy(), cells[1:, :, :, 0].copy()
    scores.add("Views", _mean_of_cells(cells, np.ones(cells.shape[1:3], bool)))


def _mean_of_cells(cells: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(1 + resamples, probe view, gallery view, metrics) -> (1 + resamples, metrics), over the cells with probes."""
    counted = chosen & ~np.isnan(cells[..., 0])
    sums = counted.reshape(len(cells), 1, -1) @ np.fmax(cells, 0).reshape(len(cells), -1, len(METRICS))
    with np.errstate(invalid="ignore"):
        return sums[:, 0] / counted.sum(axis=(1, 2))[:, None]


def _resample(subjects: np.ndarray, probed: np.ndarray, population: Any, resamples: int) -> np.ndarray:
    """The weights of `_Walks`. They depend on the set of subjects in the population, and on nothing else."""
    needed = subjects[np.unique(probed)]
    population = needed if population is None else np.unique(_text(as_array(population, "population")))
    if len(missing := np.setdiff1d(needed, population)):
        raise DataError(f"The subject {missing[0]} has probes but is not in `population`. List every probe subject.")
    size = len(population)
    # NumPy keeps the stream of RandomState the same in every release, so the intervals are too.
    drawn = np.random.RandomState(0).randint(size, size=(resamples, size), dtype=np.int64)
    counts = np.bincount((drawn + size * np.arange(resamples)[:, None]).ravel(), minlength=drawn.size)
    weights = np.ones((1 + resamples, len(subjects)))
    weights[1:, np.unique(probed)] = counts.reshape(resamples, size)[:, np.searchsorted(population, needed)]
    return weights


def _index_views(view: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names of the views, SUSTech1K's first and in its order, and each walk's index among them."""
    found = set(view.tolist())
    if len(found) > MAX_VIEWS:
        raise DataError(
            f"There are {len(found):,} different views, and the limit is {MAX_VIEWS}. "
            "Group them, or use the gallery-probe protocol."
        )
    names = [name for name in VIEWS if name in found] + sorted(found - set(VIEWS), key=lambda name: (len(name), name))
    return names, np.array([names.index(name) for name in view.tolist()])


def _text(labels: np.ndarray) -> np.ndarray:
    return np.char.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels.astype(str)


def _flags(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise DataError(f"`{name}` holds values other than True and False (or 1 and 0). Give one flag for each walk.")
    return values.astype(bool)
