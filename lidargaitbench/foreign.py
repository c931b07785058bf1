"""OpenGait's weights, and those of GaitCloud's reference file, under this package's names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import models
from .errors import DataError

CLASSIFIERS = ("BNNecks.", "encoder_bn.", "reduce_fc.", "reduce_bn.", "reduce_cls.")  # used in training alone
COUNTER = "num_batches_tracked"  # batch norm with a momentum never reads it, so it may be absent

State = dict[str, Tensor]


@dataclass(frozen=True)
class Format:
    mark: tuple[str, int | None]  # a weight that only this network has, and its input channels if they must decide
    names: dict[str, str]  # our module or weight: theirs. `{}` stands for each part, where they keep a copy for each
    sizes: dict[str, Any]  # keyword: (our weight, axis[, divisor]), or a list of those


def _unit(ours: str, layer: str, norm: str) -> dict[str, str]:
    return {f"{ours}.layer": layer, f"{ours}.norm": norm}


def _blocks(pairs: dict[str, str], shortcut: str = "downsample") -> dict[str, str]:
    names: dict[str, str] = {}
    for ours, theirs in pairs.items():
        names |= _unit(f"{ours}.first", f"{theirs}.conv1", f"{theirs}.bn1")
        names |= _unit(f"{ours}.second", f"{theirs}.conv2", f"{theirs}.bn2")
        names |= _unit(f"{ours}.shortcut", f"{theirs}.{shortcut}.0", f"{theirs}.{shortcut}.1")
    return names


def _stages(ours: str, theirs: Sequence[str], starts: Sequence[int] = (0, 0, 0)) -> dict[str, str]:
    return {
        f"{ours}.{stage}.{layer}": f"{module}.{start + step}.conv"
        for stage, (module, start) in enumerate(zip(theirs, starts, strict=False))
        for layer, step in [("first", 0), ("second", 2)]
    }


def _abstractions() -> dict[str, str]:
    names: dict[str, str] = {}
    for stage in range(4):
        for index, layer in enumerate(["first", "second", "third"]):
            ours = f"stages.{stage}.{layer}" if stage < 3 else f"last.{index}"
            names |= _unit(ours, f"sa{stage + 1}.mlp_convs.{index}", f"sa{stage + 1}.mlp_bns.{index}")
    return names


BACKBONE = "Backbone.forward_block"
EMBEDDING: dict[str, Any] = {"embedding": ("head.weight", 2)}
BLOCK_SIZES = EMBEDDING | {"widths": [(f"blocks.{block}.first.layer.weight", 0) for block in range(4)]}
STAGE_SIZES = EMBEDDING | {"widths": [(f"frames.{stage}.first.weight", 0) for stage in range(3)]}
RESNET = (
    _unit("stem", f"{BACKBONE}.conv1.conv", f"{BACKBONE}.bn1")
    | _blocks({f"blocks.{block}": f"{BACKBONE}.layer{block + 1}.0" for block in range(4)})
    | {"head.weight": "FCs.fc_bin"}
)
PLAIN = _stages("frames", [f"{BACKBONE}.feature"] * 3, starts=(0, 5, 10))

FORMATS = {
    "gaitcloud": Format(
        ("layer_encoder.conv_in.weight", None),
        _unit("encoder.stem", "layer_encoder.conv_in", "layer_encoder.bn_in")
        | _blocks({"encoder.block": "layer_encoder"}, shortcut="shortcut")
        | _blocks({f"blocks.{block}": f"blocks.{block}" for block in range(4)})
        | _unit("pool.project", "hcp.conv_mask.bin16.0", "hcp.conv_mask.bin16.1")
        | {"head.weight": "fc.fc_bin"},
        BLOCK_SIZES | {"hidden": ("encoder.stem.layer.weight", 0), "stem": ("encoder.block.first.layer.weight", 0)},
    ),
    "lidargait": Format((f"{BACKBONE}.conv1.conv.weight", 3), RESNET, BLOCK_SIZES | {"parts": ("head.weight", 0)}),
    "gaitbase": Format((f"{BACKBONE}.conv1.conv.weight", 1), RESNET, BLOCK_SIZES | {"parts": ("head.weight", 0)}),
    "lidargait++": Format(
        ("sa1.mlp_convs.0.weight", None),
        _abstractions() | {"head.weight": "FCs.fc_bin"},
        EMBEDDING | {"width": ("stages.0.first.layer.weight", 0, 2), "pooled": ("head.weight", 1)},
    ),
    "gaitset": Format(
        ("gl_block2.0.conv.weight", None),
        _stages("frames", [f"set_block{stage}.forward_block" for stage in (1, 2, 3)])
        | _stages("sets", ["gl_block2", "gl_block3"])
        | {"head.weight": "Head.fc_bin"},
        STAGE_SIZES,
    ),
    "gaitpart": Format(
        ("TFA.pooling_func.conv1d3x1.0.0.conv.weight", None),
        PLAIN
        | _stages("motions", ["TFA.pooling_func.conv1d3x1.{}", "TFA.pooling_func.conv1d3x3.{}"])
        | {"head.weight": "Head.fc_bin"},
        STAGE_SIZES | {"parts": ("head.weight", 0)},
    ),
    "gln": Format(
        ("lateral_layer1.weight", None),
        _stages("frames", [f"sil_stage_{stage}.forward_block" for stage in range(3)])
        | _stages("sets", ["set_stage_1", "set_stage_2"])
        | {f"{kind}s.{level}": f"{kind}_layer{level + 1}" for kind in ("lateral", "smooth") for level in range(3)}
        | {"head.weight": "Head.fc_bin"},
        STAGE_SIZES | {"lateral": ("head.weight", 1)},
    ),
    "smplgait": Format(
        ("fc1.weight", 85),
        PLAIN
        | _unit("dense.0", "fc1", "bn1")
        | _unit("dense.1", "fc2", "bn2")
        | _unit("dense.2", "fc3", "bn3")
        | {"head.weight": "FCs.fc_bin"},
        STAGE_SIZES | {"hidden": [("dense.0.layer.weight", 0), ("dense.1.layer.weight", 0)]},
    ),
}


def convert(state: State, like: str = "sustech1k") -> tuple[str, models.Sizes, State]:
    """The model's name, its sizes and our state dict. What weights cannot tell is as published for `like`."""
    for key, value in state.items():
        if not (isinstance(key, str) and isinstance(value, Tensor)):
            raise DataError(f"The entry {key!r} is not a named weight.")
    name = _recognise(state)
    reader = _Reader(state, name)
    sizes = models.sizes(name, "paper", like) | {key: reader.size(at) for key, at in FORMATS[name].sizes.items()}
    with torch.device("meta"):  # only the shapes are wanted
        wanted = models.construct(name, sizes).state_dict()
    ours = {key: reader.weight(key, blank, sizes.get("parts", 1)) for key, blank in wanted.items()}
    for key in wanted:
        # Where they have a bias before a batch norm and we have none, it only moves that norm's running mean.
        bias = key.replace("norm.running_mean", "layer.bias")
        if bias not in wanted and reader.source(bias) in state:
            ours[key] = ours[key] - reader.weight(bias, wanted[key], 1)
    unknown = [key for key in state if key not in reader.used and not key.startswith(CLASSIFIERS)]
    if unknown:
        more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
        raise DataError(f"{name} has no place for the weight {', '.join(unknown[:5])}{more}.")
    return name, sizes, ours


def _recognise(state: State) -> str:
    for name, layout in FORMATS.items():
        key, channels = layout.mark
        if key in state and (channels is None or state[key].shape[1:2] == (channels,)):
            return name
    first = next(iter(state), "nothing")
    raise DataError(f"These weights, which begin with {first}, are not those of any of {', '.join(FORMATS)}.")


class _Reader:
    """Their weights by our names, with a record of which have been used."""

    def __init__(self, state: State, name: str) -> None:
        self.state, self.name = state, name
        self.used: set[str] = set()
        self.measured: set[str] = set()

    def source(self, key: str) -> str:
        names = FORMATS[self.name].names
        module, _, leaf = key.rpartition(".")
        return names.get(key) or f"{names.get(module, module)}.{leaf}"

    def take(self, source: str) -> Tensor:
        if source not in self.state:
            raise DataError(f"{self.name} needs the weight {source}, which is missing.")
        self.used.add(source)
        return self.state[source]

    def size(self, at: Any) -> Any:
        if isinstance(at, list):
            return [self.size(one) for one in at]
        key, axis, *rest = at
        divisor = rest[0] if rest else 1
        weight = self.take(source := self.source(key))
        if weight.dim() < 2 or weight.dim() <= axis or weight.shape[axis] < divisor:
            raise DataError(f"The weight {source} cannot have the shape {tuple(weight.shape)} in {self.name}.")
        self.measured.add(source)
        return weight.shape[axis] // divisor

    def weight(self, key: str, blank: Tensor, parts: int) -> Tensor:
        source = self.source(key)
        if key.endswith(COUNTER) and source not in self.state:
            return torch.tensor(0)
        if "{}" in source:
            return torch.cat([self.fit(source.format(part), blank.chunk(parts)[0]) for part in range(parts)])
        return self.fit(source, blank)

    def fit(self, source: str, blank: Tensor) -> Tensor:
        given = weight = self.take(source)
        if blank.dim() == 2 and weight.dim() > 2:  # a convolution that we apply as a matrix, to channels-last maps
            weight = weight.movedim(1, -1).flatten(1)
        elif blank.dim() == 4 and weight.dim() == 5:  # one of height 1 that we apply to each slice
            weight = weight.squeeze(2)
        if weight.shape != blank.shape:
            raise DataError(
                f"The weight {source} has the shape {tuple(given.shape)}, where {self.name} needs {tuple(blank.shape)}"
                f" or its equivalent. (The sizes were read from {', '.join(sorted(self.measured))}.)"
            )
        return weight.to(blank.dtype).contiguous()
