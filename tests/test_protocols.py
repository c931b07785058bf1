"""The protocols on worked examples, and against the rules written out as loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lidargaitbench import protocols
from lidargaitbench.distances import distances
from lidargaitbench.errors import DataError
from lidargaitbench.protocols import PROTOCOLS, VIEWS, interval, measure, score


def walks(*rows):
    """Rows of subject, condition, view and a place on a line, as arguments."""
    subject, condition, view, place = map(list, zip(*rows, strict=True))
    is_gallery = [name == "00-nm" for name in condition]
    labels = {"subject": subject, "condition": condition, "view": view, "is_gallery": is_gallery}
    return {"embeddings": np.array(place, float)[:, None], **labels}


def crowd(subjects=12, views=VIEWS[:3], seed=0):
    random = np.random.default_rng(seed)
    rows = [(f"s{s}", c, v, s) for s in range(subjects) for c in ("00-nm", "01-nm", "01-bg") for v in views]
    data = walks(*rows)
    return data | {"embeddings": data["embeddings"][:, :, None] + random.normal(size=(len(rows), 5, 2))}


def test_distance_is_the_mean_over_parts():
    gallery = np.array([[[3, 0], [4, 1]], [[0, 0], [0, 0]]])
    assert distances(np.zeros((1, 2, 2)), gallery).tolist() == [[3.0, 0.0]]


@pytest.mark.parametrize("precise", [True, False])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 1), (0, 1e30), (0, 1e-30)])
def test_distances_survive_offsets_and_scales_and_copies_tie(monkeypatch, precise, offset, scale):
    monkeypatch.setattr("lidargaitbench.distances._FLOAT64_UP_TO", 10**9 * precise)
    points = np.random.default_rng(0).normal(size=(37, 33, 3)) * scale + offset
    points[-1] = points[2]
    found = distances(points[:9], points)
    np.testing.assert_allclose(found, np.linalg.norm(points[:9, None] - points, axis=2).mean(axis=2), rtol=1e-5)
    assert (found[:, -1] == found[:, 2]).all()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collapsed_network_scores_nothing(protocol):
    data = crowd() | {"embeddings": np.full((108, 7, 2), 0.1)}
    for column in score(**data, protocol=protocol).values():
        assert column["rank1"] == column["rank5"] == 0


def test_average_precision_over_several_correct_walks():
    gallery = [(subject, "00-nm", "v", place) for place, subject in enumerate("babbab", 1)]
    found = score(**walks(*gallery, ("a", "01-nm", "v", 0)), protocol="gallery-probe")
    assert found == {"Overall": {"rank1": 0, "rank5": 100, "mAP": pytest.approx(100 * (1 / 2 + 2 / 5) / 2)}}


def test_official_averages_cells_and_skips_those_with_no_probes():
    data = walks(
        ("a", "00-nm", "000", 0),
        ("b", "00-nm", "000", 10),
        ("a", "00-nm", "090", 0),  # b is missing from this view, and misses there
        ("a", "01-bg", "000", 1),
        ("b", "01-BG-nt", "000", 9),
        ("b", "01-cl", "090", 9),
        ("a", "01-cl", "045", 9),  # a view with no gallery
    )
    scores = measure(**data)
    assert scores.views == ["000", "045", "090"]
    np.testing.assert_array_equal(scores.matrix, [[100, np.nan, 50], [0, np.nan, 100], [100, np.nan, 0]])
    rank1 = {name: column["rank1"] for name, column in scores.values.items()}
    assert rank1 == pytest.approx({"Bag": 50, "Clothing": 200 / 3, "Night": 0, "Overall": 62.5, "Views": 350 / 6})
    assert (scores.probes, scores.left_out) == (4, 0)


def test_a_subject_with_no_gallery_is_left_out_only_under_gallery_probe():
    data = walks(("a", "00-nm", "v", 0), ("a", "01-nm", "v", 1), ("b", "01-nm", "v", 2))
    scores = measure(**data, protocol="gallery-probe", subsets={"All": [1, 1, 1], "Night": [1, 0, 1]})
    assert (scores.probes, scores.left_out, scores.matrix) == (1, 1, None)
    assert {name: column["rank1"] for name, column in scores.values.items()} == {"Overall": 100, "All": 100}
    pooled = score(**data | {"view": None}, protocol="pooled")
    assert {name: column["rank1"] for name, column in pooled.items()} == {"Normal": 50, "Overall": 50}


def by_the_rules(probes, gallery):
    outcomes = []
    for subject, _, _, place in probes:
        ranked = sorted((abs(place - other[3]), other[0] == subject) for other in gallery)
        ranks = [rank for rank, (_, correct) in enumerate(ranked, 1) if correct]
        precision = np.mean([found / rank for found, rank in enumerate(ranks, 1)] or [0])
        outcomes.append([1 in ranks, min(ranks, default=6) <= 5, precision])
    return 100 * np.mean(outcomes, axis=0)


ROW = st.tuples(st.sampled_from("abc"), st.sampled_from(["00-nm", "01-bg"]), st.sampled_from("uvw"), st.integers(0, 6))


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(ROW, min_size=8, max_size=30))
def test_every_protocol_follows_its_rules(rows):
    rows = [*rows, ("a", "00-nm", "u", 0), ("a", "01-bg", "v", 3)]
    gallery, probes = ([row for row in rows if row[1] == condition] for condition in ("00-nm", "01-bg"))

    def cells(probes, gallery, diagonal):
        pairs = [(p, g) for p in {row[2] for row in probes} for g in {row[2] for row in gallery} if diagonal or p != g]
        groups = [([row for row in probes if row[2] == p], [row for row in gallery if row[2] == g]) for p, g in pairs]
        return np.mean([by_the_rules(*group) for group in groups], axis=0)

    enrolled = [row for row in probes if row[0] in {other[0] for other in gallery}]
    for protocol, column, expected in [
        ("official", "Bag", cells(probes, gallery, diagonal=False)),
        ("official", "Views", cells(probes, gallery, diagonal=True)),
        ("pooled", "Bag", by_the_rules(probes, gallery)),
        ("pooled", "Views", cells(rows, rows, diagonal=False)),
        ("gallery-probe", "Overall", by_the_rules(enrolled, gallery)),
    ]:
        assert list(score(**walks(*rows), protocol=protocol)[column].values()) == pytest.approx(expected)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_blocks_precision_and_order_change_nothing(monkeypatch, protocol):
    data = crowd()
    whole = measure(**data, protocol=protocol, resamples=20)
    monkeypatch.setattr(protocols, "_BLOCK", 100)
    monkeypatch.setattr("lidargaitbench.distances._FLOAT64_UP_TO", 0)
    blocked = measure(**{name: values[::-1] for name, values in data.items()}, protocol=protocol, resamples=20)
    for name, column in whole.values.items():
        assert blocked.values[name] == pytest.approx(column)
        np.testing.assert_allclose(blocked.draws[name]["mAP"], whole.draws[name]["mAP"])


def half_right(subjects, probes_each):
    """Even subjects are always recognised, and odd ones never."""
    gallery = [(s, "00-nm", "v", s) for s in subjects]
    return walks(*gallery, *[(s, "01-nm", "v", s - s % 2) for s in subjects] * probes_each)


def test_the_interval_is_over_subjects_not_walks():
    scores = measure(**half_right(range(100), probes_each=9), protocol="gallery-probe")
    assert interval(scores.draws["Overall"]["rank1"]) == pytest.approx((40.2, 59.8), abs=1.5)  # 50 ± 1.96 × 5


def test_one_population_gives_the_same_resamples_to_different_walks():
    everyone = [str(subject) for subject in range(100)]
    first, second = (
        measure(**half_right(range(count), 1), protocol="gallery-probe", population=population).draws["Overall"]
        for count, population in [(100, everyone), (98, everyone[::-1])]
    )
    assert 0 < np.std(first["rank1"] - second["rank1"]) < 1  # unpaired, it would be 7


@pytest.mark.parametrize("protocol", ["official", "pooled"])
def test_the_matrix_and_its_draws_average_to_views(protocol):
    scores = measure(**crowd(views=["side", "000-far", "315"]), protocol=protocol, resamples=10)
    assert scores.views == ["315", "000-far", "side"]
    assert np.isnan(scores.matrix).sum() == (3 if protocol == "pooled" else 0)
    np.testing.assert_allclose(np.nanmean(scores.matrix_draws, axis=(1, 2)), scores.draws["Views"]["rank1"])


def test_interval_passes_over_empty_replicates():
    assert interval([np.nan, *range(201)]) == pytest.approx((5, 195))
    assert np.isnan(interval([np.nan])).all()


def test_lists_tensors_bytes_and_integer_labels_are_accepted():
    torch = pytest.importorskip("torch")
    data = crowd()
    expected = score(**data)
    subject = torch.tensor([int(name[1:]) for name in data["subject"]])
    tensors = {"embeddings": torch.tensor(data["embeddings"], requires_grad=True), "subject": subject}
    lists = {"embeddings": data["embeddings"].tolist(), "view": [int(name) for name in data["view"]]}
    for change in (tensors, lists, {"condition": np.array(data["condition"], "S")}):
        assert score(**data | change)["Overall"] == pytest.approx(expected["Overall"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": "best"}, "no protocol 'best'"),
        ({"subject": ["a"]}, "lengths differ.*2 embeddings.*subject"),
        ({"embeddings": [[0], [np.nan]], "names": ["first", "second"]}, "walk second has a non-finite"),
        ({"embeddings": [[np.inf], [0]]}, "walk 0 has a non-finite"),
        ({"embeddings": [0, 1]}, r"shape \(2,\)"),
        ({"embeddings": [[0], [1, 2]]}, "rows of one length"),
        ({"condition": ["01-nm", "01-nm"]}, "gallery is empty"),
        ({"condition": ["00-nm", "00-NM"]}, "no probes"),
        ({"view": ["000", "000"]}, "every walk has the view '000'"),
        ({"view": None}, "needs `view`"),
        ({"population": ["b"]}, "subject a .*not in `population`"),
        ({"protocol": "gallery-probe", "is_gallery": [0, 0]}, "gallery is empty"),
        ({"protocol": "gallery-probe", "is_gallery": ["True", "False"]}, "other than True and False"),
        ({"protocol": "gallery-probe", "subject": ["a", "b"]}, "no probes"),
    ],
)
def test_errors_name_the_cause(change, message):
    with pytest.raises(DataError, match=message):
        measure(**walks(("a", "00-nm", "000", 0), ("a", "01-nm", "090", 1)) | change)


def test_too_many_views_and_unlike_embeddings_are_refused():
    with pytest.raises(DataError, match="65 different views"):
        score(**crowd(subjects=1, views=range(65)))
    with pytest.raises(DataError, match="one network"):
        distances(np.ones((1, 2)), np.ones((1, 3)))
