"""Sampling and grouping of batches of point sets, in float32, on the device that holds them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU_CHUNK = 2**17  # numbers worked on at once: they stay in the cache
DEVICE_CHUNK = 2**26  # an accelerator wants few large steps, but not gigabytes of distances


def _axes(points: Tensor) -> Tensor:
    """(b, n, 3 or more) -> (3, b, n)."""
    return points.detach()[..., :3].float().permute(2, 0, 1).contiguous()


def _chunk(points: Tensor, numbers_per_set: int) -> int:
    return max(1, (CPU_CHUNK if points.is_cpu else DEVICE_CHUNK) // numbers_per_set)


def farthest_points(points: Tensor, count: int) -> Tensor:
    """Farthest point sampling: (b, n, 3) -> (b, count) indices. It starts at 0 and takes the first of equals.

    So once every distinct point is taken, index 0 repeats; and sampling a sample again gives a prefix of it.
    """
    chunks = _axes(points).split(_chunk(points, 3 * points.shape[1]), dim=1)
    return torch.cat([_farthest(axes, count) for axes in chunks])


def _farthest(axes: Tensor, count: int) -> Tensor:
    _, sets, size = axes.shape
    chosen = axes.new_zeros((count, sets), dtype=torch.int64)
    state: list[Any] = [axes, chosen, axes.new_full((sets, size), torch.inf), torch.arange(sets, device=axes.device)]
    # The loop is many small steps. On a CPU, NumPy takes them in little over half the time, in the same memory.
    library: Any = np if axes.is_cpu else torch
    xyz, picks, gaps, rows = [tensor.numpy() for tensor in state] if axes.is_cpu else state
    for step in range(1, count):
        offsets = xyz - xyz[:, rows, picks[step - 1], None]
        offsets *= offsets
        library.minimum(gaps, offsets[0] + offsets[1] + offsets[2], out=gaps)
        picks[step] = gaps.argmax(1)
    return chosen.T


def nearest(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """The indices of each query's nearest points, nearest first: (b, n, 3), (b, m, 3) -> (b, m, min(count, n))."""
    size = _chunk(points, points.shape[1] * queries.shape[1])
    found = []
    for among, around in zip(_axes(points).split(size, dim=1), _axes(queries).split(size, dim=1), strict=True):
        # Differences, since a matrix product would let autocast or TF32 round small distances away.
        distances = (among[0, :, None] - around[0, ..., None]).square_()
        for axis in (1, 2):
            offsets = among[axis, :, None] - around[axis, ..., None]
            distances.addcmul_(offsets, offsets)
        found.append(_smallest(distances, min(count, points.shape[1])))
    return torch.cat(found)


def _smallest(distances: Tensor, count: int) -> Tensor:
    if not distances.is_cpu:
        return distances.topk(count, largest=False).indices
    # NumPy's vectorised partition is several times faster than topk, but returns values. So each value carries its
    # index in its low half; the bits of floats that are not negative sort as the floats do.
    keys = distances.view(torch.int32).numpy().astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[-1])
    keys.partition(count - 1)
    return torch.from_numpy(np.sort(keys[..., :count]) & 0xFFFFFFFF)


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Each set's rows at its own indices: (b, n, c), (b, ...) -> (b, ..., c)."""
    sets, size, _ = values.shape
    starts = torch.arange(sets, device=values.device)[:, None] * size
    return values.flatten(0, 1).index_select(0, (indices.flatten(1) + starts).flatten()).unflatten(0, indices.shape)
