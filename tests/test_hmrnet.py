"""HMRNet has no public code to compare with: its equations are worked by hand, and its properties checked."""

import math

import pytest
import torch
from torch import nn

from lidargaitbench import models
from lidargaitbench.hmrnet import CrossMapping, MotionStage, Saliency, attend, point_flow
from lidargaitbench.points import nearest


class Elsewhere(torch.Tensor):
    """Takes the branches written for accelerators."""

    is_cpu = False


def along_x(*frames):
    return torch.tensor([[[[x, 0.0, 0.0] for x in frame] for frame in frames]])


def example():
    torch.manual_seed(0)
    return {"range_views": torch.rand(2, 4, 3, 16, 16), "points": torch.randn(2, 4, 32, 3)}


def embed(model, inputs):
    return model(**{key: inputs[key] for key in model.inputs}).detach()


def build(name):
    torch.manual_seed(0)
    return models.construct(name, models.sizes(name, "tiny"))


@pytest.mark.parametrize("kind", [torch.Tensor, Elsewhere])
def test_equation_2(kind):
    # With d = 4 the first query scores the keys ln 3 and 0, which weighs the values 3 : 1. The second is indifferent.
    queries = torch.tensor([[[2 * math.log(3), 0, 0, 0], [0, 0, 0, 0]]]).as_subclass(kind)
    attention = attend(queries, torch.eye(4)[None, :2], 4 * torch.eye(4)[None, :2])
    assert attention.flatten().tolist() == pytest.approx([3, 1, 0, 0, 2, 2, 0, 0])


def test_equation_3_is_added_to_the_range_features():
    mapping = CrossMapping(3)
    mapping.value, mapping.ffn = nn.Identity(), nn.ReLU()
    # The only point is all the attention: (2, −1, −3) + ReLU of it is (4, −1, −3), of mean 0 and variance 26 / 3.
    maps = torch.arange(6.0).view(1, 3, 1, 2)
    fusion = torch.tensor([4.0, -1, -3]).view(1, 3, 1, 1) / math.sqrt(26 / 3)
    torch.testing.assert_close(mapping(maps, torch.tensor([[[2.0, -1, -3]]])), maps + fusion)


def test_flow_pairs_neighbours_by_their_distance_from_the_present_anchor():
    points = along_x([9, 0.5, 3], [1, 2, 8], [8.5, 7, 0])
    anchors = points[:, :, :1]
    flow = point_flow(points, anchors, nearest(points[0], anchors[0], 2))
    # The anchor at 1 has the neighbours 1, 2, and 0.5, 3 a frame earlier. That at 8.5 has 8.5, 7, and earlier 8, 2.
    assert flow[:, 0, :, 0].tolist() == [[0, 0], [0.5, -1], [0.5, 5]]
    assert not flow[..., 1:].any()


def test_equation_4_adds_the_motion_before_the_maximum():
    stage = MotionStage(3, 3, 1, recompute=False)
    stage.zeta = nn.Identity()
    neighbours = torch.tensor([[[[1.0, 5, 0], [2, 3, 0]]]])
    flow = torch.tensor([[[[3.0, -4, 0], [0, 1, -1]]]])
    assert stage.aggregate(neighbours, flow).tolist() == [[[4, 4, 0]]]


def test_saliency_gives_a_channel_one_gain_in_all_strips():
    torch.manual_seed(0)
    strips = torch.rand(2, 32, 4) + 1
    gains = (Saliency(32)(strips) / strips).detach()
    torch.testing.assert_close(gains, gains[..., :1].expand_as(gains))
    assert gains.min() > 0 and gains.max() < 1 and not torch.allclose(gains[0], gains[1])


@pytest.mark.parametrize(
    ("name", "notices"), [("hmrnet-range", False), ("hmrnet-acm", False), ("hmrnet-acm-mafe", True), ("hmrnet", True)]
)
def test_only_mafe_notices_the_order_of_the_frames(name, notices):
    model, inputs = build(name), example()
    backwards = {key: value.flip(1) for key, value in inputs.items()}
    assert torch.allclose(embed(model, inputs), embed(model, backwards), atol=1e-3) != notices


@pytest.mark.parametrize(
    ("without", "name", "added"),
    [
        ("hmrnet-range", "hmrnet-acm", "mappings"),
        ("hmrnet-acm", "hmrnet-acm-mafe", "zeta"),
        ("hmrnet-acm-mafe", "hmrnet", "saliency"),
    ],
)
def test_each_ablation_adds_a_module_that_changes_the_embedding(without, name, added):
    smaller, larger = build(without), build(name)
    outcome = larger.load_state_dict(smaller.state_dict(), strict=False)
    assert not outcome.unexpected_keys and any(added in key for key in outcome.missing_keys)
    assert not torch.allclose(embed(smaller, example()), embed(larger, example()), atol=1e-2)
