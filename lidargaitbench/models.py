"""The registry: each model's network, and its sizes at each scale."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from .errors import GaitError
from .gaitcloud import GaitCloud, LidarGait3D
from .gaitgraph import GaitGraph
from .hmrnet import HMRNet
from .lidargait import GaitBase, LidarGait
from .pointnets import LidarGaitPlusPlus, PointMLP, PointNet
from .silhouettes import GLN, GaitPart, GaitSet, KeypointGait, SMPLGait

Sizes = dict[str, Any]  # a network's constructor keywords, as plain JSON values
Scales = dict[str, Sizes]

DATASETS = ("sustech1k", "freegait")


@dataclass(frozen=True)
class Model:
    network: Any  # a module class with `inputs`
    scales: Scales
    freegait: Scales = field(default_factory=dict)  # what changes for FreeGait's sparser frames


def _with(scales: Scales, **changes: Any) -> Scales:
    return {scale: values | changes for scale, values in scales.items()}


def _blocks(scales: Scales, kept: list[int], strides: list[int]) -> Scales:
    """GaitCloud with only some of its blocks."""
    return {
        scale: values | {"widths": [values["widths"][block] for block in kept], "strides": strides}
        for scale, values in scales.items()
    }


GAITCLOUD = _with(
    {
        "paper": {"grid": [64, 40, 40], "hidden": 16, "stem": 64, "widths": [64, 128, 256, 512], "embedding": 256},
        "small": {"grid": [32, 20, 20], "hidden": 4, "stem": 8, "widths": [8, 16, 32, 64], "embedding": 64},
        "tiny": {"grid": [16, 10, 10], "hidden": 2, "stem": 4, "widths": [4, 8, 8, 16], "embedding": 16},
    },
    strides=[1, 2, 2, 1],
)
BASELINE = _with(GAITCLOUD, layer_encoder=False, conv_pool=False)
RESNET = _with(
    {
        "paper": {"widths": [64, 128, 256, 512], "parts": 16, "embedding": 256},
        "small": {"widths": [16, 32, 64, 128], "parts": 8, "embedding": 64},
        "tiny": {"widths": [4, 8, 8, 16], "parts": 4, "embedding": 16},
    },
    strides=[1, 2, 2, 1],
)
HMRNET = {
    "paper": RESNET["paper"] | {"neighbours": 16, "recompute": True},
    "small": RESNET["small"] | {"neighbours": 8},
    "tiny": RESNET["tiny"] | {"neighbours": 4},
}
LIDARGAIT_PP: Scales = {
    "paper": {"width": 16, "pooled": 256, "embedding": 256, "anchors": [512, 256, 128], "neighbours": 32}
    | {"levels": 5, "recompute": True},
    "small": {"width": 4, "pooled": 128, "embedding": 64, "anchors": [96, 64, 64], "neighbours": 8}
    | {"levels": 4, "start": 0.01},
    "tiny": {"width": 2, "pooled": 16, "embedding": 16, "anchors": [16, 12, 8], "neighbours": 4, "levels": 2},
}
LIDARGAIT_PP_FREEGAIT: Scales = {"paper": {"width": 32, "anchors": [256, 192, 128], "neighbours": 16}}
POINTNET: Scales = {
    "paper": {"widths": [64, 128, 1024], "embedding": 256},
    "small": {"widths": [32, 64, 256], "embedding": 64},
    "tiny": {"widths": [8, 8, 16], "embedding": 16},
}
POINTMLP: Scales = {
    "paper": {"widths": [64, 128, 256, 512, 1024], "neighbours": 24, "embedding": 256, "recompute": True},
    "small": {"widths": [16, 32, 64, 96, 128], "neighbours": 8, "embedding": 64, "start": 0.01},
    "tiny": {"widths": [8, 8, 8, 8, 16], "neighbours": 4, "embedding": 16},
}
GAITSET: Scales = {
    "paper": {"widths": [32, 64, 128], "embedding": 256, "levels": 5},
    "small": {"widths": [16, 32, 64], "embedding": 64, "levels": 4},
    "tiny": {"widths": [4, 8, 16], "embedding": 16, "levels": 2},
}
GAITPART: Scales = {
    "paper": {"widths": [32, 64, 128], "embedding": 128, "strips": [4, 8], "parts": 16},
    "small": {"widths": [16, 32, 64], "embedding": 64, "strips": [2, 4], "parts": 8},
    "tiny": {"widths": [4, 8, 16], "embedding": 16, "strips": [2, 2], "parts": 4},
}
LATERAL = {scale: GAITSET[scale] | {"lateral": width} for scale, width in [("paper", 256), ("small", 64), ("tiny", 8)]}
SMPLGAIT: Scales = {
    "paper": {"widths": [64, 128, 256], "hidden": [128, 256], "side": 16, "embedding": 256, "levels": 5},
    "small": {"widths": [16, 32, 64], "hidden": [64, 64], "side": 8, "embedding": 64, "levels": 4},
    "tiny": {"widths": [4, 8, 16], "hidden": [8, 8], "side": 4, "embedding": 16, "levels": 2},
}
GAITGRAPH = _with(
    {
        "paper": {"widths": [64, 64, 32, 128, 128, 256, 256], "reduction": 8, "embedding": 128},
        "small": {"widths": [32, 32, 32, 64, 64, 128, 128], "reduction": 4, "embedding": 64},
        "tiny": {"widths": [8, 8, 8, 8, 8, 16, 16], "reduction": 2, "embedding": 16},
    },
    strides=[1, 1, 2, 1, 2, 1],
)

MODELS: dict[str, Model] = {
    "gaitcloud": Model(GaitCloud, GAITCLOUD),
    "gaitcloud-baseline": Model(GaitCloud, BASELINE),
    "gaitcloud-le": Model(GaitCloud, _with(BASELINE, layer_encoder=True)),
    "gaitcloud-3-blocks": Model(GaitCloud, _blocks(GAITCLOUD, [1, 2, 3], [2, 2, 1])),
    "gaitcloud-2-blocks": Model(GaitCloud, _blocks(GAITCLOUD, [1, 3], [2, 2])),
    "gaitcloud-1-block": Model(GaitCloud, _blocks(GAITCLOUD, [3], [4])),
    "gaitcloud-baseline-3-blocks": Model(GaitCloud, _blocks(BASELINE, [1, 2, 3], [2, 2, 1])),
    "gaitcloud-baseline-2-blocks": Model(GaitCloud, _blocks(BASELINE, [1, 3], [2, 2])),
    "gaitcloud-baseline-1-block": Model(GaitCloud, _blocks(BASELINE, [3], [4])),
    "3d-lidargait": Model(LidarGait3D, BASELINE),
    "lidargait": Model(LidarGait, RESNET),
    "lidargait-reprod": Model(LidarGait, _with(RESNET, stem_stride=2, strides=[2, 1, 1, 2])),
    "gaitbase": Model(GaitBase, RESNET),
    "hmrnet": Model(HMRNet, HMRNET),
    "hmrnet-range": Model(LidarGait, RESNET),  # the range branch alone is LidarGait
    "hmrnet-acm": Model(HMRNet, _with(HMRNET, motion=False, saliency=False)),
    "hmrnet-acm-mafe": Model(HMRNet, _with(HMRNET, saliency=False)),
    "lidargait++": Model(LidarGaitPlusPlus, LIDARGAIT_PP, LIDARGAIT_PP_FREEGAIT),
    "pointnet": Model(PointNet, POINTNET),
    "pointmlp": Model(PointMLP, POINTMLP),
    "gaitset": Model(GaitSet, GAITSET),
    "gaitpart": Model(GaitPart, GAITPART),
    "gln": Model(GLN, LATERAL),
    "smplgait": Model(SMPLGait, SMPLGAIT),
    "smplgait-keypoints": Model(KeypointGait, SMPLGAIT),
    "gaitgraph": Model(GaitGraph, GAITGRAPH),
}


def _check(kind: str, choice: str, choices: Iterable[str]) -> None:
    if choice not in choices:
        raise GaitError(f"There is no {kind} {choice!r}. Choose from: {', '.join(choices)}.")


def _model(name: str) -> Model:
    _check("model", name, MODELS)
    return MODELS[name]


def list_models() -> list[str]:
    return list(MODELS)


def sizes(name: str, scale: str, like: str = "sustech1k") -> Sizes:
    """The keywords that build this model at this scale, for data like the named dataset."""
    model = _model(name)
    _check("scale", scale, model.scales)
    _check("dataset", like, DATASETS)
    changes = model.freegait.get(scale, {}) if like == "freegait" else {}
    return copy.deepcopy(model.scales[scale] | changes)


def construct(name: str, sizes: Sizes) -> nn.Module:
    """An untrained network."""
    return _model(name).network(**sizes)


def inputs_of(name: str) -> tuple[str, ...]:
    """The names of the representations that this model's `forward` takes."""
    return _model(name).network.inputs
