"""HMRNet: range views and raw points, fused at two levels. Sections, figures and equations are the paper's.

The paper has no public code, so each choice that its text leaves open is marked "Assumed".
"""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from .layers import channels_last, dense, max_over
from .lidargait import FrameResNet
from .pointnets import PointStage, halved, pointwise
from .points import gather, nearest


class CrossMapping(nn.Module):
    """ACM (section 4.3): each pixel of a frame's range features attends to the same frame's points."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Assumed: one head, and a feed-forward network twice as wide.
        self.query = nn.Linear(channels, channels)
        self.key = nn.Linear(channels, channels, bias=False)  # the softmax would cancel a bias
        self.value = nn.Linear(channels, channels)
        self.ffn = nn.Sequential(nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, channels))
        self.norm = nn.LayerNorm(channels)

    def forward(self, maps: Tensor, features: Tensor) -> Tensor:
        """(b, c, h, w), (b, m, c) -> (b, c, h, w)."""
        pixels = maps.movedim(1, -1)
        attention = attend(self.query(pixels.flatten(1, 2)), self.key(features), self.value(features))  # equation 2
        fusion = self.norm(attention + self.ffn(attention))  # equation 3
        # Assumed: the fusion "enhances" the range features by being added to them.
        return (pixels + fusion.view_as(pixels).to(pixels.dtype)).movedim(-1, 1)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """softmax(Q Kᵀ / √d) V."""
    if queries.is_cpu:  # where torch's fused kernel trains several times slower in bfloat16
        return (queries @ (keys.mT * keys.shape[-1] ** -0.5)).softmax(-1) @ values
    return F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None])[:, 0]


def point_flow(points: Tensor, anchors: Tensor, groups: Tensor) -> Tensor:
    """Figure 5: each neighbour of an anchor, less its partner among that anchor's neighbours in the frame before.

    (n, t, points, 3), (n, t, m, 3), (n t, m, k) -> (n t, m, k, 3).
    Assumed: partners have the same rank by distance from the anchor, and the first frame is its own predecessor.
    """
    earlier = points.roll(1, dims=1)
    earlier[:, 0] = points[:, 0]
    earlier = earlier.flatten(0, 1)
    partners = nearest(earlier, anchors.flatten(0, 1), groups.shape[2])
    return gather(points.flatten(0, 1), groups) - gather(earlier, partners)


class MotionStage(PointStage):
    """A stage of the point branch with MAFE (section 4.4). It takes the point flow after its features and groups."""

    def __init__(self, channels: int, out: int, blocks: int, recompute: bool) -> None:
        super().__init__(channels, out, blocks, recompute)
        self.zeta = nn.Sequential(dense(3, out), dense(out, out, relu=False))  # Assumed: two layers

    def aggregate(self, neighbours: Tensor, *extras: Tensor) -> Tensor:
        (flow,) = extras
        return max_over(neighbours + pointwise(self.zeta, flow), 2)  # equation 4


class Saliency(nn.Module):
    """GSFE (section 4.5): squeeze and excitation on (n, c, strips). Assumed: the squeeze is over strips, ratio 16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 16, 4)
        self.gate = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid())

    def forward(self, strips: Tensor) -> Tensor:
        return strips * self.gate(strips.mean(2))[..., None]


class HMRNet(FrameResNet):
    """Figure 4. The range branch is LidarGait's; `motion` and `saliency` switch MAFE and GSFE, for Table 4."""

    inputs = ("range_views", "points")

    def __init__(
        self,
        widths: Sequence[int],
        parts: int,
        embedding: int,
        strides: Sequence[int],
        neighbours: int,
        motion: bool = True,
        saliency: bool = True,
        recompute: bool = False,
    ) -> None:
        super().__init__(widths, parts, embedding, strides)
        self.neighbours, self.motion = neighbours, motion
        stage = MotionStage if motion else PointStage
        self.point_stem = dense(3, widths[0])
        # Assumed: one residual MLP before each maximum, and one after it.
        self.stages = nn.ModuleList(stage(channels, out, 1, recompute) for channels, out in pairwise(widths[:3]))
        self.mappings = nn.ModuleList(CrossMapping(channels) for channels in widths[1:3])
        self.saliency = Saliency(widths[-1]) if saliency else nn.Identity()

    def forward(self, range_views: Tensor, points: Tensor) -> Tensor:
        first, *middle, last = self.blocks
        maps = first(self.stem(channels_last(range_views.flatten(0, 1))))  # (n t, C, H, W)
        features = pointwise(self.point_stem, points.flatten(0, 1))  # (n t, N, C)
        for block, stage, mapping in zip(middle, self.stages, self.mappings, strict=True):  # at 2C, then at 4C
            anchors = halved(points)
            groups = nearest(points.flatten(0, 1), anchors.flatten(0, 1), self.neighbours)
            flow = [point_flow(points, anchors, groups)] if self.motion else []
            features, points = stage(features, groups, *flow), anchors
            maps = mapping(block(maps), features)
        return self.head(self.saliency(self.pool(last(maps), len(range_views))))
