"""What every network must do, the layers that they share, and what they cost."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lidargaitbench import memory, models
from lidargaitbench.errors import GaitError
from lidargaitbench.gaitgraph import adjacency
from lidargaitbench.layers import folded, max_over, silhouette_frames, strip_pool
from lidargaitbench.losses import triplet_loss
from lidargaitbench.pointnets import PointStage, height_pool
from lidargaitbench.points import gather

every_model = pytest.mark.parametrize("name", models.list_models())
SIDES = {"paper": (64, 512, 1024), "small": (32, 128, 192), "tiny": (16, 32, 32)}  # pixels, points, scaled points


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def build(name, scale="tiny", like="sustech1k", **changes):
    return models.construct(name, models.sizes(name, scale, like) | changes)


def example(name, scale="tiny", walks=2, frames=3, like="sustech1k", grid=None):
    side, points, scaled = (64, 256, 256) if like == "freegait" else SIDES[scale]
    grid = grid or (side, side * 5 // 8, side * 5 // 8)
    shapes = {
        "volume": grid,
        "frame_volumes": (frames, *grid),
        "range_views": (frames, 3, side, side),
        "silhouettes": (frames, side, side),
        "synced_silhouettes": (frames, side, side),
        "points": (frames, points, 3),
        "scaled_points": (frames, scaled, 4),
        "keypoints": (frames, 24, 3),
        "smpl": (frames, 85),
    }
    return {key: torch.rand(walks, *shapes[key]) for key in models.inputs_of(name)}


def settled(name):
    """A tiny network in evaluation mode, whose batch norms are no longer the identity."""
    model = build(name)
    for key, weight in model.named_parameters():
        if ".norm." in key:
            weight.data += torch.randn_like(weight) / 4
    for module in model.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    model(**example(name, walks=4))
    return model.eval()


def backward(model, inputs):
    embeddings = model(**inputs)
    loss = triplet_loss(embeddings, torch.arange(len(embeddings), device=embeddings.device), margin=1e3)
    (loss + getattr(model, "penalty", 0)).backward()
    return embeddings


@every_model
@pytest.mark.parametrize("scale", SIDES)
def test_a_training_step_reaches_every_weight_and_one_frame_embeds(name, scale):
    # At the paper's width a whole volume takes seconds, so here it is a thin one.
    thin = {"grid": (8, 8, 8)} if scale == "paper" and "grid" in models.sizes(name, scale) else {}
    model = build(name, scale, **thin)
    embeddings = backward(model, example(name, scale, frames=2 if scale != "paper" else 1, **thin))
    assert [key for key, weight in model.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    with torch.no_grad():
        alone = model.eval()(**example(name, scale, walks=1, frames=1, **thin))
    assert alone.shape == (1, *embeddings.shape[1:]) and alone.isfinite().all()
    assert alone.shape[1] == models.sizes(name, scale)["embedding"]


@every_model
def test_a_blank_batch_trains_in_bfloat16(name):
    model = build(name)
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = model(**{key: value * 0 for key, value in example(name).items()})
    embeddings.float().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("name", ["gaitcloud", "hmrnet", "lidargait++", "pointnet", "smplgait", "gaitgraph"])
def test_a_step_stays_on_its_device_and_reads_no_value(name):
    # The meta device holds no values, so anything that would make a GPU wait for the host fails there.
    inputs = {key: value.to("meta") for key, value in example(name).items()}
    assert backward(build(name).to("meta"), inputs).is_meta


@every_model
@torch.no_grad()
def test_an_embedding_depends_on_its_own_walk_alone(name):
    model, inputs = settled(name), example(name, walks=3)
    together = model(**inputs)
    torch.testing.assert_close(model(**{key: x[1:2] for key, x in inputs.items()}), together[1:2], rtol=0, atol=1e-3)
    assert not torch.allclose(together[0], together[1], atol=1e-3)


@every_model
def test_folding_keeps_the_embedding_and_leaves_the_model_alone(name):
    model, inputs = settled(name), example(name)
    plain = model(**inputs)
    fast = folded(model.train())
    assert model.training and not fast.training
    assert not any(key.endswith("norm.running_mean") for key in fast.state_dict())
    torch.testing.assert_close(fast(**inputs), plain, rtol=0, atol=1e-3)
    assert torch.equal(model.eval()(**inputs), plain)


@pytest.mark.parametrize("name", ["hmrnet", "lidargait++", "pointmlp"])
@pytest.mark.parametrize("form", ["float32", "bfloat16", "synchronised"])
def test_recomputing_changes_neither_gradients_nor_statistics(name, form):
    plain, frugal, inputs = build(name), build(name, recompute=True), example(name)
    frugal.load_state_dict(plain.state_dict())
    if form == "synchronised":
        plain, frugal = map(nn.SyncBatchNorm.convert_sync_batchnorm, (plain, frugal))
    passes = []
    next(unit for unit in frugal.stages[0].modules() if hasattr(unit, "norm")).norm.register_forward_hook(
        lambda *_: passes.append(None)
    )
    for model in (plain, frugal, plain, frugal):
        with torch.autocast("cpu", torch.bfloat16, enabled=form == "bfloat16"):
            embeddings = model(**inputs)
        embeddings.float().square().sum().backward()
    assert len(passes) == 4
    torch.testing.assert_close(frugal.state_dict(), plain.state_dict())
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (frugal, plain)))


def test_gaitcloud_has_the_published_size_and_cost():
    with torch.device("meta"):
        model, inputs = build("gaitcloud", "paper"), example("gaitcloud", "paper")
    assert model(**inputs).shape == (2, 256, 16)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1) == 42.7
    assert round(memory.flops(model, inputs) / 1e9) == 116


def test_each_of_gaitclouds_ablations_is_another_network():
    names = [name for name in models.list_models() if models.inputs_of(name) == ("volume",)]
    with torch.device("meta"):
        built = [build(name, "paper") for name in names]
    assert len({sum(weight.numel() for weight in model.parameters()) for model in built}) == len(names) == 9
    assert {model.parts for model in built} == {16}


@torch.no_grad()
def test_3d_lidargait_is_the_baseline_with_a_maximum_over_time():
    temporal, baseline = settled("3d-lidargait"), build("gaitcloud-baseline").eval()
    baseline.load_state_dict(temporal.state_dict())
    frames = example("3d-lidargait")["frame_volumes"]
    torch.testing.assert_close(temporal(frames[:, [1, 1]]), baseline(frames[:, 1]))
    torch.testing.assert_close(temporal(frames[:, [2, 0, 1, 1]]), temporal(frames))


def test_height_bins():
    # One point in each frame, so that its bin holds max + mean = 2 and every other bin nothing.
    heights = torch.tensor([0, 0.125, 0.126, 1, 1.001, 2, 2.6])
    pooled = height_pool(torch.ones(7, 1, 1), heights[:, None], levels=5)[..., 0]
    coarse = [[0] * 7, [0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 2, 3, 3], [0, 0, 0, 3, 4, 7, 7], [0, 0, 1, 7, 8, 15, 15]]
    expected = [F.one_hot(torch.tensor(bins), 2**level) for level, bins in enumerate(coarse)]
    assert torch.equal(pooled, 2.0 * torch.cat(expected, 1))


def test_a_coarse_height_bin_takes_the_mean_of_its_points_not_of_its_halves():
    pooled = height_pool(torch.tensor([[[1.0], [2], [6]]]), torch.tensor([[0.2, 0.9, 1.5]]), levels=2)
    assert pooled.flatten().tolist() == [6 + 3, 2 + 1.5, 6 + 6]


def test_a_point_stage_projects_normalised_offsets_beside_the_anchor():
    stage = PointStage(4, 6, blocks=0, recompute=False).eval()
    stage.gain.data, stage.shift.data = torch.randn(2, 4)
    features, groups = torch.randn(2, 8, 4), torch.randint(8, (2, 3, 5))
    anchors = features[:, :3, None].expand(-1, -1, 5, -1)
    offsets = gather(features, groups) - anchors
    offsets = stage.gain * offsets / offsets.std((1, 2, 3), correction=0, keepdim=True) + stage.shift
    expected = stage.project(torch.cat([offsets, anchors], 3).flatten(0, 2)).view(2, 3, 5, 6)
    torch.testing.assert_close(stage.describe(features, groups), expected, rtol=0, atol=1e-4)


def test_pointnets_penalty():
    model, inputs = build("pointnet"), example("pointnet")
    model(**inputs)
    assert model.penalty == 0  # the matrix starts as the identity
    model.align_features.matrix.bias.data *= 2
    model(**inputs)
    assert model.penalty.item() == pytest.approx(0.001 * 8 * (4 - 1) ** 2 / 2) and model.penalty.requires_grad
    assert copy.deepcopy(model).penalty == 0


def test_the_skeleton_has_smpls_bones():
    left_knee = [hop[:, 4].nonzero().flatten().tolist() for hop in adjacency()]
    assert left_knee == [[4], [1, 7], [0, 10]]  # itself; hip and ankle; pelvis and foot
    torch.testing.assert_close(adjacency().sum((0, 1)), torch.ones(24))


def test_strips_run_down_the_map():
    assert strip_pool(torch.arange(8.0).view(1, 1, 4, 2), 2).tolist() == [[[1.5 + 3, 5.5 + 7]]]


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_fast_maximum_and_its_gradient(dim):
    features = torch.randn(2, 3, 4, 5, requires_grad=True)
    fast, plain = max_over(features, dim), features.amax(dim)
    assert torch.equal(fast, plain)
    assert torch.equal(*(torch.autograd.grad(result.square().sum(), features)[0] for result in (fast, plain)))


def test_only_square_silhouettes_are_cut():
    square = torch.rand(1, 2, 64, 64)
    assert torch.equal(silhouette_frames(square)[:, 0], square[0, :, :, 10:54])
    assert torch.equal(silhouette_frames(square[..., 10:54]), silhouette_frames(square))


@every_model
def test_sizes_are_plain_values_and_the_callers_own(name):
    sizes = models.sizes(name, "paper", like="freegait")
    stored = json.loads(json.dumps(sizes))
    for value in sizes.values():
        if isinstance(value, list):
            value.clear()
    assert models.sizes(name, "paper", like="freegait") == stored


@pytest.mark.parametrize(
    ("request_", "choice"),
    [(("gait", "tiny"), "hmrnet"), (("gln", "huge"), "paper, small, tiny"), (("gln", "tiny", "kitti"), "freegait")],
)
def test_an_unknown_choice_lists_the_known_ones(request_, choice):
    with pytest.raises(GaitError, match=choice):
        models.sizes(*request_)


def test_memory_of_a_worked_example():
    class Plain(nn.Linear):
        def forward(self, rows):
            return super().forward(rows).relu()

    # For each walk: the input and the ReLU's output are saved, and three gradients of the latter's size pass through.
    found = memory.training_bytes(Plain(10, 50, bias=False), {"rows": torch.rand(2, 10)}, batch=8, bfloat16=False)
    assert found == 4 * (8 * (10 + 50 + 3 * 50) + 4 * 500)


@pytest.mark.parametrize(
    ("name", "like", "batch"),
    [
        ("hmrnet", "sustech1k", 64),
        ("pointmlp", "sustech1k", 64),
        ("lidargait++", "sustech1k", 128),
        ("lidargait++", "freegait", 128),
    ],
)
def test_the_heaviest_published_batches_fit_24_gb_by_recomputing(name, like, batch):
    inputs = example(name, "paper", frames=1, like=like)  # ten walks of one frame weigh as much as one of ten
    frugal, plain = (
        memory.training_bytes(build(name, "paper", like, **change), inputs, 10 * batch, bfloat16=True)
        for change in ({}, {"recompute": False})
    )
    assert plain / 5 < frugal < 22e9 < plain


@pytest.mark.parametrize("name", ["smplgait", "lidargait++"])
def test_measuring_changes_neither_the_model_nor_the_generator(name):
    model, inputs = build(name), example(name)
    weights, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    memory.training_bytes(model, inputs, 8, bfloat16=False)
    memory.flops(model, inputs)
    assert model.training and torch.equal(torch.get_rng_state(), generator)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
