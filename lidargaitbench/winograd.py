"""Winograd's minimal filtering (Lavin and Gray 2016), for wide 3 × 3 and 3 × 3 × 3 convolutions on a CPU.

A map is cut into overlapping tiles. In a transformed basis, each tile needs a quarter of the multiplications, or
an eighth in three dimensions, and they are plain matrix products. The result is the convolution's, to about 1e-5.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import devices

POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}  # where a tile of this side is interpolated; these round least
FEWEST_CELLS = 1024  # with fewer, transforming the weights costs more than is saved
FEWEST_CHANNELS = 128  # and so does moving the tiles; half as many will do if one map alone has that many cells
CHUNK = 128  # tiles worked on at once: they stay in the cache

Kernels = dict[tuple[int, ...], Tensor]  # transformed weights, by the tile's shape
_enabled = ContextVar("enabled", default=True)


@contextmanager
def disabled() -> Iterator[None]:
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)


def pays(layer: nn.Module, maps: Tensor) -> bool:
    """Not in bfloat16, which the transforms would round away, nor on a GPU, whose library has its own.

    Nor on a CPU with bfloat16 instructions: there, torch's convolutions outran its matrix products threefold.
    """
    return (
        isinstance(layer, nn.Conv2d | nn.Conv3d)
        and (set(layer.kernel_size), set(layer.stride), set(layer.padding)) == ({3}, {1}, {1})
        and min(layer.weight.shape[:2]) >= FEWEST_CHANNELS // (2 if maps[0, 0].numel() >= FEWEST_CELLS else 1)
        and maps.numel() >= FEWEST_CELLS * layer.in_channels
        and maps.is_cpu
        and maps.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not devices.has_bfloat16(maps.device)
        and _enabled.get()
    )


@cache
def _matrices(side: int) -> tuple[np.ndarray, ...]:
    """The transforms of a tile's input, the kernel and the output along one axis: Bᵀ, G and Aᵀ in the paper."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    return tuple(matrix.astype(np.float32) for matrix in (np.linalg.inv(values(side + 2)).T, values(3), values(side).T))


def _along_each_axis(matrices: Sequence[Tensor], tiles: Tensor) -> Tensor:
    """(cells of a tile, rest) -> (transformed cells, rest)."""
    done = 1
    for matrix in matrices:
        tiles = torch.bmm(matrix.expand(done, -1, -1), tiles.view(done, matrix.shape[1], -1))
        done *= len(matrix)
    return tiles.view(done, -1)


class _Tiling:
    def __init__(self, maps: Tensor) -> None:
        walks, channels, *self.sides = maps.shape
        self.shape = tuple(2 if side % 4 else 4 for side in self.sides)
        self.cells, self.chunk = walks * math.prod(self.sides), max(CHUNK, channels // 2)
        transforms = zip(*map(_matrices, self.shape), strict=True)
        self.inward, self.kernel, self.outward = ([torch.from_numpy(m) for m in axes] for axes in transforms)

    def indices(self, margin: int) -> Iterator[Tensor]:
        """The rows of each chunk of tiles, as (cell of a tile, tile) flattened. Padding is the row past the end."""
        rows = torch.arange(self.cells).view(-1, *self.sides)
        padding = [(margin, margin + -side % size) for side, size in zip(self.sides, self.shape, strict=True)]
        rows = F.pad(rows, [end for ends in reversed(padding) for end in ends], value=self.cells)
        for axis, size in enumerate(self.shape, start=1):
            rows = rows.unfold(axis, size + 2 * margin, size)
        return (chunk.T.flatten() for chunk in rows.flatten(0, len(self.shape)).flatten(1).split(self.chunk))

    def transformed(self, maps: Tensor, margin: int, matrices: Sequence[Tensor]) -> Iterator[Tensor]:
        """Chunks of (transformed cells, tiles, channels)."""
        rows = maps.movedim(1, -1).reshape(self.cells, -1)
        for index in self.indices(margin):
            tiles = rows.index_select(0, index.clamp_max(self.cells - 1))
            tiles.numpy()[(index == self.cells).numpy()] = 0
            yield _along_each_axis(matrices, tiles).unflatten(1, (-1, rows.shape[1]))

    def kernels(self, weight: Tensor) -> Tensor:
        """(out, channels, 3, ...) -> (transformed cells, channels, out)."""
        taps = weight.flatten(2).permute(2, 1, 0).contiguous()
        return _along_each_axis(self.kernel, taps).unflatten(1, taps.shape[1:])

    def convolve(self, maps: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        rows = maps.new_empty(self.cells + 1, kernels.shape[2])
        for tiles, index in zip(self.transformed(maps, 1, self.inward), self.indices(0), strict=True):
            outputs = _along_each_axis(self.outward, tiles @ kernels).view(len(index), -1)
            rows.numpy()[index.numpy()] = (outputs if bias is None else outputs.add_(bias)).numpy()
        # Detached, since autograd forbids changing in place a view that a custom function returns.
        return rows[:-1].view(-1, *self.sides, rows.shape[1]).movedim(-1, 1).detach()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, known: Kernels) -> Tensor:
        context.save_for_backward(maps, weight)
        tiling = _Tiling(maps)
        if tiling.shape not in known:
            known[tiling.shape] = tiling.kernels(weight)
        return tiling.convolve(maps, known[tiling.shape], bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        maps, weight = context.saved_tensors
        tiling, axes = _Tiling(maps), list(range(2, maps.ndim))
        of_maps = tiling.convolve(gradient, tiling.kernels(weight.transpose(0, 1).flip(axes)), None)
        of_kernels = maps.new_zeros(math.prod(map(len, tiling.inward)), *weight.shape[:2])
        outputs = tiling.transformed(gradient, 0, [matrix.T for matrix in tiling.outward])
        for tiles, output in zip(tiling.transformed(maps, 1, tiling.inward), outputs, strict=True):
            of_kernels.baddbmm_(output.mT, tiles)
        of_weight = _along_each_axis([matrix.T for matrix in tiling.kernel], of_kernels).T.reshape(weight.shape)
        return of_maps, of_weight, gradient.sum([0, *axes]) if context.needs_input_grad[2] else None, None


def convolve(layer: nn.Module, maps: Tensor, known: Kernels | None = None) -> Tensor:
    """`layer(maps)`, channels-last. A layer whose weights will not change may keep them transformed in `known`."""
    return _Convolution.apply(maps, layer.weight, layer.bias, {} if known is None else known)
