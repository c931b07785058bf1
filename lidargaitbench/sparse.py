"""Evaluation on a CPU that skips empty space, and gives what the dense layers give.

A gait volume is 3.5% full. A cell that cannot see the person holds a value that depends only on how near it is to
the borders. So cells of one such kind share a row of features, and a layer computes each row once.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Residual, Unit

FEWEST_CHANNELS = 64  # with fewer, gathering costs more than is saved
MOST_ACTIVE = 0.45  # the share of cells that see the person, past which the next block is faster dense
CHUNK = 1 << 20  # numbers gathered at once: they stay in the cache


class Shared(NamedTuple):
    """Maps of (n, z, x, y) cells. A 2D layer takes each z for a map of its own."""

    features: Tensor  # (rows, channels), and a last row of zeros for the padding
    rows: np.ndarray  # each cell's row
    active: np.ndarray  # whether a cell sees the person
    reach: np.ndarray  # how many cells in from the borders the padding is felt, along z, x and y


def pays(unit: Any, maps: Tensor) -> bool:
    """Whether a network that goes on to this unit should start sparse. Its batch norms must have been folded."""
    wide = len(unit.layer.weight) >= FEWEST_CHANNELS
    return wide and maps.is_cpu and isinstance(unit.norm, nn.Identity) and not torch.is_grad_enabled()


def _in_three_dimensions(values: Sequence[int]) -> np.ndarray:
    return np.array((1, *values)[-3:])


def _grown(active: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    for axis in 1 + np.flatnonzero(kernel > 1):
        before, active = active.swapaxes(0, axis), active.copy()
        active.swapaxes(0, axis)[1:] |= before[:-1]
        active.swapaxes(0, axis)[:-1] |= before[1:]
    return active


def _numbered(active: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's row, and the flat index of one cell of each row."""
    kinds = np.zeros((), np.int32)
    for side, depth in zip(active.shape[1:], reach, strict=True):
        place = np.arange(side, dtype=np.int32)
        kind = np.maximum(np.minimum(place, depth), place - max(side - 2 * depth - 1, 0))
        kinds = np.add.outer(kinds * (kind[-1] + 1), kind).astype(np.int32)
    rows, own, shared = np.broadcast_to(kinds, active.shape).flatten(), np.flatnonzero(active), kinds.max() + 1
    rows[own] = np.arange(shared, shared + len(own))
    cells = np.zeros(shared + len(own), np.intp)
    cells[rows] = np.arange(len(rows))
    return rows.reshape(active.shape), cells


def _apply(layer: Any, maps: Shared, cells: np.ndarray, stride: np.ndarray) -> Tensor:
    """The layer's output at these flat cells of its strided grid, and a last row of zeros."""
    kernel = _in_three_dimensions(layer.kernel_size)
    padded = np.pad(maps.rows, [(0, 0), *((k // 2, k // 2) for k in kernel)], constant_values=len(maps.features) - 1)
    walk, *place = np.unravel_index(cells, (len(padded), *-(-np.array(maps.rows.shape[1:]) // stride)))
    corners = torch.from_numpy(np.ravel_multi_index((walk, *(np.array(place) * stride[:, None])), padded.shape))
    taps = torch.from_numpy(np.ravel_multi_index(np.indices(tuple(kernel)).reshape(3, -1), padded.shape[1:]))
    weight, rows, outputs = layer.weight.movedim(1, -1).flatten(1), torch.from_numpy(padded).flatten(), []
    for some in corners.split(CHUNK // max(weight.shape[1], 64)):
        patches = maps.features.index_select(0, rows.index_select(0, (some[:, None] + taps).flatten()))
        outputs.append(F.linear(patches.view(len(some), -1), weight, layer.bias))
    return torch.cat([*outputs, torch.zeros_like(outputs[0][:1])])


def _through(unit: Unit, maps: Shared) -> tuple[Shared, np.ndarray]:
    layer: Any = unit.layer
    kernel, stride = _in_three_dimensions(layer.kernel_size), _in_three_dimensions(layer.stride)
    active = _grown(maps.active, kernel)[:, :: stride[0], :: stride[1], :: stride[2]]
    reach = -(-(maps.reach + kernel // 2) // stride)
    rows, cells = _numbered(active, reach)
    return Shared(unit.finish(_apply(layer, maps, cells, stride)), rows, active, reach), cells


def _residual(block: Residual, maps: Shared) -> Shared:
    output, cells = _through(block.second, _through(block.first, maps)[0])
    if isinstance(block.shortcut, Unit):
        stride: Any = block.first.layer.stride
        skipped = _apply(block.shortcut.layer, maps, cells, _in_three_dimensions(stride))
    else:
        rows = np.concatenate([maps.rows.take(cells), [len(maps.features) - 1]])
        skipped = maps.features.index_select(0, torch.from_numpy(rows))
    output.features.add_(skipped).relu_()
    return output


def encode(grids: Tensor, stem: Any, blocks: Iterable[Any], flat: bool = False) -> Tensor:
    """(n, z, x, y, c) grids, mostly zero, through a stem and residual blocks: (n, c, z, x, y), channels-last.

    With `flat`, every layer is 2D and the result is (n z, c, x, y).
    """
    values = grids.reshape(-1, grids.shape[-1])
    active = (grids != 0).any(-1).numpy()
    rows, cells = _numbered(active, reach := np.zeros(3, int))
    features = F.pad(values[torch.from_numpy(cells)], (0, 0, 0, 1))
    maps, blocks = _through(stem, Shared(features, rows, active, reach))[0], list(blocks)
    # Among 3D blocks, a 2D one has no dense form here.
    while blocks and (maps.active.mean() < MOST_ACTIVE or not (flat or isinstance(blocks[0].first.layer, nn.Conv3d))):
        maps = _residual(blocks.pop(0), maps)
    dense = maps.features.index_select(0, torch.from_numpy(maps.rows).flatten()).unflatten(0, maps.rows.shape)
    return nn.Sequential(*blocks)((dense.flatten(0, 1) if flat else dense).movedim(-1, 1))
