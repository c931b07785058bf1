"""GaitCloud: a 3D residual network on a walk's summed occupancy, and its ablations."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from . import sparse
from .layers import PartLinear, Residual, conv, dense, max_over, max_over_time, one_channel, residuals, strip_pool


class LayerEncoder(nn.Module):
    """LE. The paper's 1 × 3 × 3 convolutions never mix heights, so they are 2D ones on each horizontal slice."""

    def __init__(self, hidden: int, out: int) -> None:
        super().__init__()
        self.stem = conv(2, 1, hidden)
        self.block = Residual(2, hidden, out)

    def forward(self, volumes: Tensor) -> Tensor:
        slices = self.block(self.stem(one_channel(volumes[:, 0].flatten(0, 1))))  # (n z, c, x, y)
        return slices.movedim(1, -1).unflatten(0, (len(volumes), -1)).movedim(-1, 1)


class HorizontalConvPool(nn.Module):
    """HCP: (n, c, z, x, y) -> (n, c, z). Its kernel covers a whole slice, so it is one matrix product."""

    def __init__(self, channels: int, cells: int) -> None:
        super().__init__()
        self.project = dense(cells * channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        slices = maps.movedim(1, -1).flatten(0, 1).flatten(1, 2)  # (n z, x y, c)
        pooled = self.project(slices.flatten(1)) + max_over(slices, 1)
        return pooled.unflatten(0, (len(maps), -1)).mT


class GaitCloud(nn.Module):
    """`grid` is the volume's (z, x, y). With neither `layer_encoder` nor `conv_pool` this is the paper's baseline."""

    inputs: tuple[str, ...] = ("volume",)

    def __init__(
        self,
        grid: Sequence[int],
        hidden: int,
        stem: int,
        widths: Sequence[int],
        strides: Sequence[int],
        embedding: int,
        layer_encoder: bool = True,
        conv_pool: bool = True,
    ) -> None:
        super().__init__()
        self.parts, *plan = (math.ceil(cells / math.prod(strides)) for cells in grid)
        self.encoder = LayerEncoder(hidden, stem) if layer_encoder else conv(3, 1, stem)
        self.blocks = residuals(3, stem, widths, strides)
        self.pool = HorizontalConvPool(widths[-1], math.prod(plan)) if conv_pool else None
        self.head = PartLinear(widths[-1], embedding, self.parts)

    def forward(self, volume: Tensor) -> Tensor:
        return self.describe(self.encode(volume))

    def encode(self, volumes: Tensor) -> Tensor:
        if not sparse.pays(self.blocks[0].first, volumes):
            return self.blocks(self.encoder(one_channel(volumes)))
        stem, *blocks = self.encoder.children() if isinstance(self.encoder, LayerEncoder) else [self.encoder]
        return sparse.encode(volumes[..., None], stem, [*blocks, *self.blocks])

    def describe(self, maps: Tensor) -> Tensor:
        return self.head(strip_pool(maps, self.parts) if self.pool is None else self.pool(maps))


class LidarGait3D(GaitCloud):
    """The ablation that encodes each frame's volume alone, and takes the maximum over time."""

    inputs = ("frame_volumes",)

    def forward(self, frame_volumes: Tensor) -> Tensor:
        return self.describe(max_over_time(self.encode(frame_volumes.flatten(0, 1)), len(frame_volumes)))
