"""The protocols against what the authors' evaluators returned for the same embeddings."""

import json
from pathlib import Path

import numpy as np
import pytest

from lidargaitbench.protocols import score

REFERENCE = Path(__file__).parent / "reference"
POINTS = 0.01


def scored(protocol):
    """Our figures, and the authors'."""
    with np.load(REFERENCE / "protocols.npz") as walks:
        labels = {name: walks[name] for name in ("subject", "condition", "view", "is_gallery")}
        measured = score(walks["embeddings"], **labels, protocol=protocol)
    return measured, json.loads((REFERENCE / "protocols.json").read_text())[protocol.replace("-", "_")]


@pytest.mark.parametrize(("protocol", "metric"), [("official", "rank1"), ("official", "rank5"), ("pooled", "rank1")])
def test_condition_columns_match_the_authors(protocol, metric):
    measured, expected = scored(protocol)
    assert expected[metric]
    columns = {column: measured[column][metric] for column in expected[metric]}
    assert columns == pytest.approx(expected[metric], abs=POINTS)


def test_pooled_views_match_the_authors():
    measured, expected = scored("pooled")
    assert measured["Views"]["rank1"] == pytest.approx(expected["views_mean"], abs=POINTS)


def test_gallery_probe_matches_the_authors():
    measured, expected = scored("gallery-probe")
    assert measured["Overall"] == pytest.approx(expected, abs=POINTS)
