"""Sampling and grouping."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lidargaitbench import points as module
from lidargaitbench.points import farthest_points, gather, nearest

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)
# Whole coordinates make distances exact, and ties and repeated points common.
clouds = st.lists(st.tuples(*[st.integers(-3, 3)] * 3), min_size=1, max_size=24)


class Elsewhere(torch.Tensor):
    """Takes the branches written for accelerators."""

    is_cpu = False


def cloud(*shape):
    return torch.randn(*shape, 3, generator=torch.Generator().manual_seed(0))


def test_sampling_starts_at_zero_takes_the_first_of_equals_and_then_repeats():
    line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0], [-4, 0, 0], [2, 0, 0]]])
    assert farthest_points(line, 7).tolist() == [[0, 2, 3, 4, 1, 0, 0]]


@quick
@given(clouds, st.integers(1, 30))
def test_sampling_follows_its_definition(rows, count):
    rows, expected = np.array(rows), [0]
    while len(expected) < count:
        expected.append(int(((rows[:, None] - rows[expected]) ** 2).sum(2).min(1).argmax()))
    assert farthest_points(torch.tensor(rows[None]), count)[0].tolist() == expected


@quick
@given(clouds, st.integers(1, 30))
def test_sampling_a_sample_gives_its_prefix(rows, count):
    points = torch.tensor([rows], dtype=torch.float32)
    ordered = gather(points, farthest_points(points, 30))
    assert torch.equal(gather(ordered, farthest_points(ordered, count)), ordered[:, :count])


@quick
@given(clouds, clouds, st.integers(1, 30))
def test_neighbours_come_nearest_first(rows, queries, count):
    distances = ((np.array(queries)[:, None] - np.array(rows)) ** 2).sum(2)
    found = nearest(torch.tensor([rows]), torch.tensor([queries]), count)
    assert found[0].tolist() == distances.argsort(kind="stable")[:, :count].tolist()


def test_a_fourth_channel_is_not_a_coordinate():
    points = cloud(2, 40)
    tall = torch.cat([points, 100 * points[..., :1].flip(1)], 2)
    assert torch.equal(farthest_points(tall, 9), farthest_points(points, 9))
    assert torch.equal(nearest(tall, tall, 4), nearest(points, points, 4))


def test_autocast_does_not_blur_a_far_cloud():
    points = cloud(2, 50) / 10
    with torch.autocast("cpu", torch.bfloat16):
        found = nearest(points + 20, points + 20, 3)
    assert torch.equal(found, nearest(points, points, 3))


@pytest.mark.parametrize("form", ["in chunks", "on an accelerator"])
def test_every_form_gives_the_same_indices(form, monkeypatch):
    points = cloud(5, 60)
    samples, groups = farthest_points(points, 20), nearest(points, points[:, :9], 6)
    if form == "in chunks":
        monkeypatch.setattr(module, "CPU_CHUNK", 400)
    else:
        points = points.as_subclass(Elsewhere)
    assert torch.equal(farthest_points(points, 20), samples)
    assert torch.equal(nearest(points, points[:, :9], 6), groups)


def test_gather_takes_each_sets_own_rows():
    values = torch.arange(6).view(2, 3, 1)
    assert gather(values, torch.tensor([[[2, 0]], [[1, 1]]])).tolist() == [[[[2], [0]]], [[[4], [4]]]]
