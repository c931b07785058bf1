"""Whether a network has learnt: it must beat its untrained self and height alone, each by a paired interval.

Embedding everything again would double a table's time. So a clear lead on a sample of the test subjects settles it,
and anything less is decided on all of them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from . import cells, controls
from .errors import DataError
from .inference import Embedded, measure
from .jobs import FunctionJob, Job, NetworkJob
from .runs import Run
from .walks import Dataset

SAMPLE_WALKS = 500
SAMPLE_SUBJECTS = 20
CLEAR = 5.0  # points of rank-1, at the interval's low end

Margin = dict[str, Any]


def sample_of(data: Dataset) -> Dataset:
    subjects = sorted({walk.subject for walk in data.test})
    stride = min(len(data.test) // SAMPLE_WALKS, len(subjects) // SAMPLE_SUBJECTS)
    kept = set(subjects[:: max(stride, 1)])
    return replace(data, test=[walk for walk in data.test if walk.subject in kept]) if stride > 1 else data


def _within(embedded: Embedded, data: Dataset) -> Embedded:
    subjects = {walk.subject for walk in data.test}
    kept = np.flatnonzero([walk.subject in subjects for walk in embedded.walks])
    return Embedded([embedded.walks[item] for item in kept], embedded.embeddings[kept])


def _leads_by(margin: Margin, points: float) -> bool:
    return all((lead["interval"][0] or 0) > points for lead in margin["over"].values())


@dataclass
class Check:
    """One network of a row, with a job and an untrained run for each seed."""

    step: str  # of a sweep that trains anew at each
    trained: list[NetworkJob]
    starts: list[Run]  # none for a module that came trained, and that the kit cannot make afresh

    def untrained(self, data: Dataset | None = None) -> list[NetworkJob]:
        """By default on the sample."""
        job = self.trained[0]
        return [NetworkJob(run, None, job.test_changes, False, data or sample_of(job.data)) for run in self.starts]

    def _margins(self, data: Dataset, device: torch.device) -> dict[str, Margin]:
        height = FunctionJob(controls.height, data, self.trained[0].cache)
        rivals: dict[str, Sequence[Job]] = {"untrained": self.untrained(data)}
        rivals["height"] = [] if height.obstacle() else [height]
        ours = [_within(job.embedded(device), data) for job in self.trained]
        theirs = {name: [job.embedded(device) for job in jobs] for name, jobs in rivals.items() if jobs}
        margins = {}
        for protocol in data.protocols:
            scores = [measure(seed, data, protocol, views=False) for seed in ours]
            leads = {
                name: cells.difference(scores, [measure(seed, data, protocol, views=False) for seed in seeds])
                for name, seeds in theirs.items()
            }
            margin = {"step": self.step, "subjects": len({walk.subject for walk in data.test}), "over": leads}
            margins[protocol] = margin | {"passed": _leads_by(margin, 0)}
        return margins

    def margins(self, device: torch.device) -> dict[str, Margin]:
        """The leads in Overall rank-1, by protocol."""
        data = self.trained[0].data
        if (sample := sample_of(data)) is not data:
            with suppress(DataError):  # the sample may lack a gallery, where the whole does not
                found = self._margins(sample, device)
                if all(_leads_by(margin, CLEAR) for margin in found.values()):
                    return found
        return self._margins(data, device)
