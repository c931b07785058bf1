"""The fast convolutions and the fast batch norm against torch's own."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import lidargaitbench as gait
from lidargaitbench import devices, norms, sparse, winograd
from lidargaitbench.layers import channels_last, conv, folded, residuals


@pytest.fixture
def float32_cpu(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)


def assert_near(fast, plain, share=1e-4):
    torch.testing.assert_close(fast, plain, rtol=0, atol=share * plain.abs().max().item())


@given(st.lists(st.integers(1, 13), min_size=2, max_size=3), st.integers(1, 9), st.booleans(), st.booleans())
def test_values_and_gradients_match_on_maps_of_any_shape(sides, walks, bias, last):
    torch.manual_seed(0)
    layer = (nn.Conv2d if len(sides) == 2 else nn.Conv3d)(3, 5, 3, padding=1, bias=bias)
    maps, mix = torch.randn(walks, 3, *sides), torch.randn(walks, 5, *sides)
    maps = (channels_last(maps) if last else maps).requires_grad_()
    fast, plain = (
        [output, *torch.autograd.grad(output, [maps, *layer.parameters()], mix)]
        for output in (winograd.convolve(layer, maps).mul_(2), layer(maps).mul_(2))
    )
    for one, other in zip(fast, plain, strict=True):
        assert_near(one, other)


def test_only_wide_unstrided_float32_convolutions_take_it(float32_cpu):
    maps = torch.zeros(1, 64, 32, 32)
    assert winograd.pays(conv(2, 64, 64).layer, maps)
    assert not any(
        winograd.pays(unit.layer, maps) for unit in (conv(2, 64, 8), conv(2, 64, 64, 1), conv(2, 64, 64, 3, 2))
    )
    for context in (torch.autocast("cpu", torch.bfloat16), winograd.disabled()):
        with context:
            assert not winograd.pays(conv(2, 64, 64).layer, maps)


@pytest.mark.parametrize("name", ["gaitcloud", "lidargait"])
def test_the_papers_networks_embed_as_they_do_plainly(name, tiny, float32_cpu):
    torch.manual_seed(0)
    model = gait.build(name).eval()
    inputs = {name: x[None] for name, x in gait.torch_dataset(tiny, model, frames=4)[0][0].items()}
    with torch.no_grad():
        fast = folded(model)
        embedding = fast(**inputs)
        assert sum(bool(getattr(unit, "kernels", None)) for unit in fast.modules()) >= 2
        with winograd.disabled():
            assert_near(embedding, model(**inputs))


@given(
    st.lists(st.integers(1, 14), min_size=3, max_size=3),
    st.lists(st.sampled_from([1, 2, 4]), min_size=1, max_size=3),
    st.sampled_from([0, 0.002, 0.02, 1]),
    st.booleans(),
)
def test_skipping_empty_space_changes_no_value(sides, strides, full, flat):
    torch.manual_seed(0)
    dims = 2 if flat else 3
    layers = nn.Sequential(conv(dims, 2, 4), *residuals(dims, 4, [4, 6, 6][: len(strides)], strides))
    for name, value in layers.state_dict().items():
        if name.endswith(("bias", "mean")):
            value.normal_(std=0.3)  # so that empty space is not zero, and feels the padding
    grids = torch.randn(2, *sides, 2) * (torch.rand(2, *sides, 1) < full)
    stem, *blocks = folded(layers)
    with torch.no_grad():
        plain = layers.eval()((grids.flatten(0, 1) if flat else grids).movedim(-1, 1))
        assert_near(sparse.encode(grids, stem, blocks, flat), plain)


def test_the_narrow_norm_matches_in_bfloat16():
    torch.manual_seed(0)
    norm, mix = conv(2, 1, 8).norm, torch.randn(4, 8, 16, 16)
    maps, other = (torch.randn(4, 8, 16, 16) + 3).bfloat16().requires_grad_(), copy.deepcopy(norm)
    fast, plain = (
        [output, *torch.autograd.grad(output.float(), [maps, *layer.parameters()], mix), *layer.buffers()]
        for layer, output in ((norm, norms.normalise(norm, maps)), (other, other(maps)))
    )
    for one, other in zip(fast, plain, strict=True):
        assert_near(one, other, share=0.01)


@given(st.sampled_from([4, 8]), st.sampled_from([(4, 4), (2, 8, 3), (16, 5)]), st.integers(1, 5), st.floats(-9, 9))
def test_the_narrow_norm_matches_in_values_gradients_and_statistics(channels, sides, walks, offset):
    torch.manual_seed(0)
    norm = conv(len(sides), 1, channels).norm
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    maps, mix = (torch.randn(walks, channels, *sides) + offset).requires_grad_(), torch.randn(walks, channels, *sides)
    assert norms.pays(norm, maps)
    other = copy.deepcopy(norm)
    fast, plain = (
        [output, *torch.autograd.grad(output, [maps, *layer.parameters()], mix), *layer.buffers()]
        for layer, output in ((norm, norms.normalise(norm, maps).relu_()), (other, other(maps).relu_()))
    )
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)
