"""Reading the authors' weights. That they give the authors' outputs is checked with the reference files."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from lidargaitbench import models
from lidargaitbench.errors import DataError
from lidargaitbench.foreign import convert

STEM = "Backbone.forward_block.conv1.conv.weight"
INNER = "Backbone.forward_block.layer2.0.conv2.weight"


def weights(network):
    with np.load(Path(__file__).parent / "reference" / f"net_{network}.npz") as file:
        return {key[2:]: torch.from_numpy(file[key]) for key in file if key.startswith("w/")}


def test_one_input_channel_is_gaitbase():
    state = weights("lidargait")
    assert convert(state)[0] == "lidargait"
    name, sizes, ours = convert(state | {STEM: state[STEM][:, :1]})
    assert name == "gaitbase"
    models.construct(name, sizes).load_state_dict(ours)


def test_sizes_come_from_the_weights_and_the_rest_from_the_dataset():
    state = weights("lidargait_pp")
    _, sizes, _ = convert(state, like="freegait")
    assert (sizes["width"], sizes["embedding"]) == (len(state["sa1.mlp_bns.0.bias"]) // 2, state["FCs.fc_bin"].shape[2])
    assert (sizes["anchors"], sizes["neighbours"]) == ([256, 192, 128], 16)


def test_a_batch_counter_is_kept_and_the_given_weights_are_not_changed():
    state = {key: value.float() for key, value in weights("gaitcloud").items()}
    state["blocks.0.bn1.num_batches_tracked"] = torch.tensor(7)
    before = {key: value.clone() for key, value in state.items()}
    assert convert(state)[2]["blocks.0.first.norm.num_batches_tracked"] == 7
    torch.testing.assert_close(state, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("network", "key", "change"),
    [
        ("lidargait", "Backbone.forward_block.layer2.1.conv1.weight", lambda _: torch.zeros(4, 4, 3, 3)),
        ("lidargait", "Backbone.forward_block.layer1.0.downsample.0.weight", lambda _: torch.zeros(8, 8, 1, 1)),
        ("lidargait", INNER, None),
        ("lidargait", INNER, lambda weight: weight[..., :2]),
        ("lidargait", INNER, lambda weight: weight.flatten()),
        ("lidargait", "Backbone.forward_block.layer3.0.conv1.weight", lambda weight: weight[1:]),
        ("lidargait", "FCs.fc_bin", lambda weight: weight[0]),
        ("lidargait", "FCs.fc_bin", lambda weight: weight[:0]),
        ("lidargait", "FCs.fc_bin", lambda _: "text"),
        ("lidargait_pp", "sa2.mlp_bns.1.running_var", None),
        ("gaitcloud", "blocks.1.conv2.bias", lambda bias: bias[:1]),
        ("gaitpart", "TFA.pooling_func.conv1d3x3.7.2.conv.weight", None),
        ("smplgait", "fc2.bias", None),
    ],
)
def test_a_weight_that_does_not_fit_is_named(network, key, change):
    state = weights(network)
    old = state.pop(key, None)
    with pytest.raises(DataError, match=re.escape(key)):
        convert(state | ({key: change(old)} if change else {}))


@pytest.mark.parametrize("state", [{}, {"encoder.weight": torch.zeros(2)}])
def test_unknown_weights_list_the_known_networks(state):
    with pytest.raises(DataError, match="lidargait, gaitbase"):
        convert(state)
