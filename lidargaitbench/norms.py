"""Batch norm for training on very few channels on a CPU.

With under 16 channels, the sums of torch's threads share one cache line, and two threads are slower than one. So
several cells are laid side by side in each row, and their sums are merged afterwards.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROW = 64  # numbers


def pays(norm: nn.Module, maps: Tensor) -> bool:
    return (
        isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)
        and norm.training
        and norm.num_features in (4, 8)
        and maps.numel() % ROW == 0
        and maps.is_cpu
        and norm.weight.dtype == torch.float32
    )


def _rows(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).reshape(-1, ROW)


def _maps(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.movedim(1, -1).shape).movedim(-1, 1).detach()


def _affine(rows: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """A batch norm with neutral statistics, since it alone applies float32 factors to bfloat16 rows in one pass."""
    cells = ROW // len(gain)
    return F.batch_norm(rows, torch.zeros(ROW), torch.ones(ROW), gain.repeat(cells), shift.repeat(cells), eps=1e-12)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse: Tensor) -> Tensor:
        """`mean` and `inverse`, which is 1 / deviation, are those of `maps`."""
        context.save_for_backward(maps, weight, mean, inverse)
        return _maps(_affine(_rows(maps), weight * inverse, bias - weight * inverse * mean), maps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        maps, weight, mean, inverse = context.saved_tensors
        rows, incoming, cells, count = _rows(maps), _rows(gradient), ROW // len(weight), maps.numel() / len(weight)
        statistics = weight.repeat(cells), None, None, mean.repeat(cells), inverse.repeat(cells)
        _, *sums = torch.ops.aten.native_batch_norm_backward(incoming, rows, *statistics, True, 0, [False, True, True])
        of_weight, of_bias = (values.view(cells, -1).sum(0) for values in sums)
        gain = weight * inverse
        slope = -gain * inverse * of_weight / count
        offset = -gain * of_bias / count - slope * mean
        of_rows = _affine(rows, slope, offset).add_(_affine(incoming, gain, torch.zeros_like(gain)))
        return _maps(of_rows, maps), of_weight, of_bias, None, None


def normalise(norm: Any, maps: Tensor) -> Tensor:
    """`norm(maps)` in training, channels-last."""
    with torch.no_grad():
        # Running statistics in float32 make it answer in float32.
        moments = torch.batch_norm_update_stats(_rows(maps), torch.zeros(ROW), torch.ones(ROW), 0)
        means, variances = (values.view(-1, norm.num_features) for values in moments)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        count = maps.numel() / norm.num_features
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    return _Normalise.apply(maps, norm.weight, norm.bias, mean, (variance + norm.eps).rsqrt())
