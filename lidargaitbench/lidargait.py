"""LidarGait and GaitBase: one 2D residual network, on range views or on silhouettes."""

from collections.abc import Sequence

from torch import Tensor, nn

from . import sparse
from .layers import PartLinear, channels_last, conv, max_over_time, residuals, silhouette_frames, strip_pool, xavier


class FrameResNet(nn.Module):
    """Residual blocks on each frame, the maximum over time, and a vector for each horizontal strip."""

    colours = 3

    def __init__(
        self, widths: Sequence[int], parts: int, embedding: int, strides: Sequence[int], stem_stride: int = 1
    ) -> None:
        super().__init__()
        self.parts = parts
        self.stem = conv(2, self.colours, widths[0], stride=stem_stride)
        self.blocks = residuals(2, widths[0], widths, strides)
        self.head = PartLinear(widths[-1], embedding, parts)
        xavier(self)

    def embed(self, frames: Tensor, walks: int) -> Tensor:
        if sparse.pays(self.stem, frames):
            maps = sparse.encode(frames.movedim(1, -1)[None], self.stem, self.blocks, flat=True)
        else:
            maps = self.blocks(self.stem(frames))
        return self.head(self.pool(maps, walks))

    def pool(self, maps: Tensor, walks: int) -> Tensor:
        """(n t, c, h, w) -> (n, c, parts)."""
        return strip_pool(max_over_time(maps, walks), self.parts)


class LidarGait(FrameResNet):
    inputs: tuple[str, ...] = ("range_views",)

    def forward(self, range_views: Tensor) -> Tensor:
        return self.embed(channels_last(range_views.flatten(0, 1)), len(range_views))


class GaitBase(FrameResNet):
    inputs: tuple[str, ...] = ("silhouettes",)
    colours = 1

    def forward(self, silhouettes: Tensor) -> Tensor:
        return self.embed(silhouette_frames(silhouettes), len(silhouettes))
