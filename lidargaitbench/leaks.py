"""A network must not be scored on people whom it was trained on, in any stage of its training."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from .errors import DataError
from .walks import Dataset, Walk
from .weights import Card, card_of


def _mark(walk: Walk) -> int:
    """From the first frame's points, in whole centimetres."""
    return zlib.crc32(b"".join(np.round(100 * frame).astype("<i4").tobytes() for frame in walk.read()[:1]))


def witnesses(data: Dataset, walks: Sequence[Walk]) -> dict[str, int]:
    """A mark of one walk of each subject. A user's folder may be renamed, and the names in it may recur elsewhere."""
    firsts = {walk.subject: walk for walk in reversed(walks)}.values() if data.layout == "own" else ()
    return {walk.name: _mark(walk) for walk in firsts}


def history(card: Card) -> list[dict[str, Any]]:
    """What these weights were trained on, latest first."""
    latest = dict(card.get("trained_on", {}))
    return [latest, *latest.pop("before", [])] if latest else []


def refuse_leak(model: nn.Module, data: Dataset) -> None:
    for seen in history(card_of(model)):
        if (seen["layout"], seen["simulation"]) != (data.layout, data.simulation):
            continue
        if data.layout == "own" and seen["origin"] != data.origin:
            marks = seen.get("witnesses", {})
            if not any(marks[walk.name] == _mark(walk) for walk in data.test + data.train if walk.name in marks):
                continue
        if both := sorted(set(seen["subjects"]) & {walk.subject for walk in data.test}):
            raise DataError(
                f"{data.origin}: {len(both)} test subjects, such as {both[0]}, are among those that these weights were "
                "trained on. Use the split that they were trained with."
            )
