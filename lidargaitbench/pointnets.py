"""The networks on raw points: LidarGait++, PointNet and PointMLP.

Frames are folded into the batch, so b = n t. Points in farthest-point order are sampled by taking a prefix.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import PartLinear, Segment, dense, full_precision, max_over, mlp, xavier
from .points import farthest_points, gather, nearest

TALLEST = 2.0  # metres that LidarGait++'s height bins span


def pointwise(layers: nn.Module, features: Tensor) -> Tensor:
    """Apply layers that take rows to (..., c) features."""
    return layers(features.flatten(0, -2)).unflatten(0, features.shape[:-1])


class SetAbstraction(Segment):
    """Three shared layers on each neighbour's offset and features, and the maximum over the neighbours."""

    def __init__(self, channels: int, hidden: int, recompute: bool) -> None:
        super().__init__(recompute)
        self.first = dense(4 + channels, hidden)
        self.second = dense(hidden, hidden)
        self.third = dense(hidden, 2 * hidden, relu=False)  # its ReLU waits until the maximum has left fewer numbers

    def compute(self, *inputs: Tensor) -> Tensor:
        offsets, groups, features = inputs  # (b, m, k, 4), (b, m, k), (b, n, c)
        weight = self.first.layer.weight
        rows = F.linear(offsets.flatten(0, 2), weight[:, :4], self.first.layer.bias)
        if features.shape[-1]:  # projected before they are gathered: once for each point, not for each of its groups
            rows += gather(F.linear(features, weight[:, 4:]), groups.flatten(1)).flatten(0, 1)
        rows = self.third(self.second(self.first.finish(rows)))
        return max_over(rows.unflatten(0, groups.shape), 2).relu()


def height_pool(features: Tensor, heights: Tensor, levels: int) -> Tensor:
    """Max plus mean in 1, 2, 4, ... bins of height: (b, m, c), (b, m) -> (b, 2 ** levels - 1, c).

    Features must not be negative. An empty bin gives zero, and a height on an edge goes to the bin below it.
    """
    features, finest = features.float(), 2 ** (levels - 1)
    bins = ((heights * (finest / TALLEST)).ceil().long() - 1).clamp(0, finest - 1)[..., None]
    spread, empty = bins.expand_as(features), features.new_zeros(len(features), finest, features.shape[2])
    peaks = empty.scatter_reduce(1, spread, features, "amax")
    sums = empty.scatter_add(1, spread, features)
    counts = empty[..., :1].scatter_add(1, bins, torch.ones_like(features[..., :1]))
    pooled = [peaks + sums / counts.clamp_min(1)]
    while peaks.shape[1] > 1:  # a coarser bin is two finer ones
        peaks = max_over(peaks.unflatten(1, (-1, 2)), 2)
        sums, counts = (totals.unflatten(1, (-1, 2)).sum(2) for totals in (sums, counts))
        pooled.append(peaks + sums / counts.clamp_min(1))
    return torch.cat(pooled[::-1], 1)


class LidarGaitPlusPlus(nn.Module):
    """LidarGait++ (Shen et al. 2025). A point is x, y, z in the unit ball, and its height in metres.

    `start` is the initial weight of the local features beside the anchors' own positions. In a short run, they drown
    the body's shape in noise unless it is small.
    """

    inputs = ("scaled_points",)
    radii = (0.1, 0.2, 0.4)

    def __init__(
        self,
        width: int,
        pooled: int,
        embedding: int,
        anchors: Sequence[int],
        neighbours: int,
        levels: int = 5,
        recompute: bool = False,
        start: float = 1.0,
    ) -> None:
        super().__init__()
        self.anchors, self.neighbours, self.levels = anchors, neighbours, levels
        plan = [(0, 2 * width), (4 * width, 4 * width), (8 * width, 8 * width)]
        self.stages = nn.ModuleList(SetAbstraction(channels, hidden, recompute) for channels, hidden in plan)
        self.last = mlp(4 + 16 * width, 16 * width, 16 * width, pooled)
        self.head = PartLinear(pooled, embedding, 2**levels - 1)
        xavier(self)
        nn.init.constant_(self.stages[-1].get_parameter("third.norm.weight"), start)

    def forward(self, scaled_points: Tensor) -> Tensor:
        points = scaled_points.flatten(0, 1)
        features = points[..., :0]
        ordered = gather(points, farthest_points(points, self.anchors[0]))
        for stage, count, radius in zip(self.stages, self.anchors, self.radii, strict=True):
            anchors = ordered[:, :count]
            groups = nearest(points, anchors, self.neighbours)
            features = stage((gather(points, groups) - anchors[:, :, None]) / radius, groups, features)
            points = anchors
        features = pointwise(self.last, torch.cat([points.to(features.dtype), features], -1))
        bins = height_pool(features, points[..., 3], self.levels)
        return self.head(max_over(bins.unflatten(0, scaled_points.shape[:2]), 1).mT)


class Alignment(nn.Module):
    """PointNet's T-Net: a matrix for each frame, which starts as the identity. (b, n, c) -> (b, c, c)."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.shared = mlp(channels, *widths)
        self.dense = mlp(widths[-1], widths[-1] // 2, widths[-1] // 4)
        self.matrix = nn.Linear(widths[-1] // 4, channels**2)
        nn.init.zeros_(self.matrix.weight)
        self.matrix.bias = nn.Parameter(torch.eye(channels).flatten())

    def forward(self, features: Tensor) -> Tensor:
        summary = self.dense(max_over(pointwise(self.shared, features), 1))
        return self.matrix(summary).unflatten(1, (features.shape[2], -1))


class PointNet(nn.Module):
    """PointNet (Qi et al. 2017). A training pass leaves the term that keeps its matrix orthogonal in `penalty`."""

    inputs = ("points",)
    penalty: Tensor | float = 0.0

    def __init__(self, widths: Sequence[int], embedding: int) -> None:
        super().__init__()
        self.align_points = Alignment(3, widths)
        self.early = mlp(3, widths[0], widths[0])
        self.align_features = Alignment(widths[0], widths)
        self.late = mlp(widths[0], *widths)
        self.head = PartLinear(widths[-1], embedding, 1)

    def forward(self, points: Tensor) -> Tensor:
        frames = points.flatten(0, 1)
        features = pointwise(self.early, frames @ self.align_points(frames))
        matrix = self.align_features(features)
        if self.training:
            with full_precision(matrix):
                error = matrix.float() @ matrix.float().mT - torch.eye(matrix.shape[1], device=matrix.device)
                self.penalty = 0.001 * error.square().sum((1, 2)).mean() / 2
        features = pointwise(self.late, features @ matrix)
        return self.head(max_over(features.view(len(points), -1, features.shape[2]), 1)[..., None])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"penalty": 0.0}  # a tensor with a graph behind it cannot be copied


class ResidualMLP(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = dense(channels, channels)
        self.second = dense(channels, channels, relu=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.second(self.first(rows)).add_(rows).relu_()


class PointStage(Segment):
    """A stage of PointMLP: (b, n, c) features and the (b, m, k) groups of the first m points -> (b, m, out)."""

    def __init__(self, channels: int, out: int, blocks: int, recompute: bool) -> None:
        super().__init__(recompute)
        self.gain = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.project = dense(2 * channels, out)
        self.before = nn.Sequential(*(ResidualMLP(out) for _ in range(blocks)))
        self.after = nn.Sequential(*(ResidualMLP(out) for _ in range(blocks)))

    def compute(self, *inputs: Tensor) -> Tensor:
        features, groups, *extras = inputs
        return pointwise(self.after, self.aggregate(self.describe(features, groups), *extras))

    def describe(self, features: Tensor, groups: Tensor) -> Tensor:
        """Each neighbour's features, as seen from its anchor: (b, m, k, out)."""
        anchors = features[:, : groups.shape[1], None]
        offsets = gather(features, groups) - anchors
        variance = (offsets * offsets).mean((1, 2, 3), keepdim=True) - offsets.mean((1, 2, 3), keepdim=True) ** 2
        offsets = offsets * (variance.clamp_min(0) + 1e-5).rsqrt().to(offsets.dtype)
        # The projection of [gain × offset + shift, anchor], in two terms, of which one is the same for a whole group.
        rows = F.linear(offsets, self.project.layer.weight[:, : len(self.gain)] * self.gain)
        rows = rows + self.project.layer(torch.cat([self.shift.expand_as(anchors), anchors], -1))
        return self.before(self.project.finish(rows.flatten(0, 2))).unflatten(0, groups.shape)

    def aggregate(self, neighbours: Tensor, *extras: Tensor) -> Tensor:
        return max_over(neighbours, 2)


def halved(points: Tensor) -> Tensor:
    """Farthest point sampling of half of (..., n, 3) points that are in farthest-point order."""
    return points[..., : (points.shape[-2] + 1) // 2, :]


class PointMLP(nn.Module):
    """PointMLP (Ma et al. 2022).

    `start` is the initial weight of the neighbours' offsets and of the residual branches. In a short run, they drown
    the body's shape in noise unless it is small.
    """

    inputs = ("points",)

    def __init__(
        self, widths: Sequence[int], neighbours: int, embedding: int, recompute: bool = False, start: float = 1.0
    ) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.stem = dense(3, widths[0])
        self.stages = nn.ModuleList(PointStage(channels, out, 2, recompute) for channels, out in pairwise(widths))
        for name, weight in self.stages.named_parameters():
            if name.endswith((".gain", ".second.norm.weight")):
                nn.init.constant_(weight, start)
        self.head = PartLinear(widths[-1], embedding, 1)

    def forward(self, points: Tensor) -> Tensor:
        frames = points.flatten(0, 1)
        features = pointwise(self.stem, frames)
        for stage in self.stages:
            features = stage(features, nearest(frames, halved(frames), self.neighbours))
            frames = halved(frames)
        return self.head(max_over(features.view(len(points), -1, features.shape[2]), 1)[..., None])
