"""The fast convolution and the fast batch norm against torch's own."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import lidargaitbench as gait
from lidargaitbench import norms, winograd
from lidargaitbench.layers import channels_last, conv, folded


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


def test_only_wide_unstrided_float32_convolutions_take_it():
    maps = torch.zeros(1, 64, 32, 32)
    assert winograd.pays(conv(2, 64, 64).layer, maps)
    assert not any(
        winograd.pays(unit.layer, maps) for unit in (conv(2, 64, 8), conv(2, 64, 64, 1), conv(2, 64, 64, 3, 2))
    )
    for context in (torch.autocast("cpu", torch.bfloat16), winograd.disabled()):
        with context:
            assert not winograd.pays(conv(2, 64, 64).layer, maps)


@pytest.mark.parametrize("name", ["gaitcloud", "lidargait"])
def test_the_papers_networks_embed_as_they_do_plainly(name, tiny):
    torch.manual_seed(0)
    model = gait.build(name).eval()
    inputs = {name: x[None] for name, x in gait.torch_dataset(tiny, model, frames=4)[0][0].items()}
    with torch.no_grad():
        fast = folded(model)
        embedding = fast(**inputs)
        assert sum(bool(getattr(unit, "kernels", None)) for unit in fast.modules()) >= 6
        with winograd.disabled():
            assert_near(embedding, model(**inputs))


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
