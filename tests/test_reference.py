"""Representations, losses, networks and protocols against the outputs of the authors' own code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from lidargaitbench import build, foreign, losses, models, range_views, ranges, score, voxelize, voxels
from lidargaitbench.inputs import with_heights
from lidargaitbench.layers import folded

REFERENCE = Path(__file__).parent / "reference"
UNSTORED_SIZES = {"lidargait++": {"anchors": [128, 64, 32], "neighbours": 16}}  # no weight tells these
POINTS = 0.01


def arrays(path):
    with np.load(path) as file:
        return {key: torch.from_numpy(file[key]) for key in file}


def walk(file, suffix=""):
    return np.split(file[f"points{suffix}"], np.cumsum(file[f"counts{suffix}"])[:-1])


def share_that_differs(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.abs(ours.astype(int) - theirs).sum() / theirs.sum()


def test_voxels():
    with np.load(REFERENCE / "voxels.npz") as file:
        suffixes = [key.removeprefix("points") for key in file if key.startswith("points")]
        assert suffixes
        for i in suffixes:
            frames = walk(file, i)
            assert abs(np.angle(np.exp(1j * (voxels.heading(frames) - file[f"heading{i}"])))) < 1e-4
            assert voxels.stray_radius(frames) == voxels.STRAY_RADIUS
            assert share_that_differs(voxelize(frames), file[f"volume{i}"]) <= 0.002
            assert share_that_differs(voxelize(frames, rotate=False), file[f"volume_unrotated{i}"]) <= 0.002


def test_range_views():
    with np.load(REFERENCE / "range_views.npz") as file:
        assert ranges.measured_steps(walk(file)) == ranges.STEPS
        assert share_that_differs(range_views(walk(file)), file["images"]) <= 0.25


def test_lidargait_pp_input():
    with np.load(REFERENCE / "net_lidargait_pp.npz") as file:
        np.testing.assert_allclose(with_heights(file["raw_points"]), file["input"], atol=1e-5)


def test_the_papers_gaitcloud_has_42_7_million_parameters():
    with torch.device("meta"):
        assert round(sum(weight.numel() for weight in build("gaitcloud").parameters()) / 1e6, 1) == 42.7


def test_losses():
    file = arrays(REFERENCE / "losses.npz")
    triplet = losses.triplet_loss(file["embeddings"], file["labels"])
    cross_entropy = losses.cross_entropy_loss(file["cosine_logits"], file["labels"])
    assert triplet.item() == pytest.approx(file["triplet"].item(), abs=1e-5)
    assert cross_entropy.item() == pytest.approx(file["cross_entropy"].item(), abs=1e-5)


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("net_*.npz")), ids=lambda path: path.stem)
def test_network(path):
    file = arrays(path)
    name, sizes, state = foreign.convert({key[2:]: value for key, value in file.items() if key.startswith("w/")})
    model = models.construct(name, sizes | UNSTORED_SIZES.get(name, {})).eval()
    model.load_state_dict(state)
    first, *others = model.inputs
    is_image = file["input"].dtype == torch.uint8 and first != "volume"
    inputs = {first: file["input"].float() / (255 if is_image else 1)} | {other: file[other] for other in others}
    tolerance = 1e-4 * file["embedding"].abs().max().item()
    for form in (model, folded(model)):
        with torch.no_grad():
            torch.testing.assert_close(form(**inputs), file["embedding"], rtol=0, atol=tolerance)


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
