"""GaitGraph (Teepe et al. 2021): a residual graph network on the SMPL skeleton. Maps are (n, c, t, joints)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Unit, conv, full_precision

PARENTS = (0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)  # the pelvis is its own


def adjacency() -> Tensor:
    """(3, joints, joints): who is 0, 1 and 2 bones from whom, weighted so that each joint takes a mean."""
    itself = torch.eye(len(PARENTS))
    step = itself + itself[list(PARENTS)] + itself[list(PARENTS)].T
    within = torch.stack([itself, step, step @ step]).sign()
    return within.diff(dim=0, prepend=torch.zeros_like(within[:1])) / within[-1].sum(0)


class Spatial(nn.Module):
    """A graph convolution with a matrix for each number of hops, and a learned weight on each edge."""

    graph: Tensor

    def __init__(self, channels: int, out: int) -> None:
        super().__init__()
        self.register_buffer("graph", adjacency(), persistent=False)
        self.edges = nn.Parameter(torch.ones_like(self.graph))
        self.mix = conv(2, len(self.graph) * channels, out, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return self.mix(torch.einsum("nctv,kvw->nkctw", maps, self.graph * self.edges).flatten(1, 2))


def temporal(channels: int, out: int, stride: int = 1) -> Unit:
    return Unit(nn.Conv2d(channels, out, (9, 1), (stride, 1), (4, 0), bias=False), nn.BatchNorm2d(out), relu=True)


class Bottleneck(nn.Module):
    """A residual block that narrows the maps for its `core`, which keeps every `stride`-th frame."""

    def __init__(
        self, core: Callable[[int, int], nn.Module], channels: int, out: int, narrow: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.stride = stride
        self.body = nn.Sequential(
            conv(2, channels, narrow, 1), core(narrow, narrow), conv(2, narrow, out, 1, relu=False)
        )
        self.shortcut = conv(2, channels, out, 1, relu=False) if stride > 1 or channels != out else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.shortcut(maps[:, :, :: self.stride])).relu_()


class GaitGraph(nn.Module):
    inputs = ("keypoints",)

    def __init__(self, widths: Sequence[int], strides: Sequence[int], reduction: int, embedding: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(nn.BatchNorm2d(3), Spatial(3, widths[0]), temporal(widths[0], widths[0]))
        for (channels, out), stride in zip(pairwise(widths), strides, strict=True):
            self.blocks.append(Bottleneck(Spatial, channels, out, out // reduction))
            self.blocks.append(Bottleneck(partial(temporal, stride=stride), out, out, out // reduction, stride))
        self.head = nn.Linear(widths[-1], embedding)

    def forward(self, keypoints: Tensor) -> Tensor:
        with full_precision(keypoints):  # its loss multiplies cosines by 100, and it learns worse in bfloat16
            maps = self.blocks(keypoints.movedim(-1, 1).contiguous())
            return F.normalize(self.head(maps.mean((2, 3))), dim=1)[..., None]
