"""The parts that the networks share.

Maps are (n, c, ...) and lie channels-last in memory, where convolutions are fastest. Point features are (..., c).
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from . import norms, winograd

Network = TypeVar("Network", bound=nn.Module)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """A context with autocast off on this tensor's device."""
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else nullcontext()


def channels_last(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).contiguous().movedim(-1, 1)


def one_channel(grids: Tensor) -> Tensor:
    """(n, ...) -> (n, 1, ...), with the strides that make a convolution answer channels-last."""
    return grids.contiguous().unsqueeze(-1).movedim(-1, 1)


def silhouette_frames(silhouettes: Tensor) -> Tensor:
    """(n, t, h, w) -> (n t, 1, h, w'). A square silhouette loses its empty sides: 64 columns become 44."""
    height, width = silhouettes.shape[-2:]
    side = width * 10 // 64 if height == width else 0
    return one_channel(silhouettes[..., side : width - side].flatten(0, 1))


def max_over(features: Tensor, dim: int) -> Tensor:
    """The maximum along `dim`, which is 1 or more."""
    if not features.requires_grad:
        return features.amax(dim)
    # These remember the winners, so the backward pass is one scatter where that of amax is four sweeps.
    if not features.is_cpu:
        return features.max(dim).values
    before, after = features.shape[:dim], features.shape[dim + 1 :]
    rows = features.reshape(len(features), -1, features.shape[dim], after.numel()).movedim(-1, 1)
    return F.max_pool2d(rows, (1, features.shape[dim])).movedim(1, -1).reshape(before + after)  # 6 × faster than max


def max_over_time(maps: Tensor, walks: int) -> Tensor:
    """(n t, c, ...) -> (n, c, ...)."""
    return max_over(maps.movedim(1, -1).unflatten(0, (walks, -1)), 1).movedim(-1, 1)


def strip_pool(maps: Tensor, bins: int) -> Tensor:
    """Mean plus max over horizontal strips: (n, c, h, ...) -> (n, c, bins)."""
    strips = maps.movedim(1, -1).flatten(1, -2).unflatten(1, (bins, -1))
    return (strips.mean(2) + max_over(strips, 2)).mT


class PartLinear(nn.Module):
    """A matrix of its own for each part: (n, c, parts) -> (n, out, parts)."""

    def __init__(self, channels: int, out: int, parts: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(parts, channels, out)))

    def forward(self, features: Tensor) -> Tensor:
        return torch.bmm(features.permute(2, 0, 1).contiguous(), self.weight).permute(1, 2, 0)


class Unit(nn.Module):
    """A convolution or linear layer, batch norm, and ReLU unless that is left out."""

    def __init__(self, layer: nn.Linear | nn.Conv2d | nn.Conv3d, norm: nn.Module, relu: bool) -> None:
        super().__init__()
        self.layer, self.norm, self.relu = layer, norm, relu
        self.kernels: winograd.Kernels | None = None  # kept only by a folded copy, whose weights stay as they are

    def forward(self, features: Tensor) -> Tensor:
        if winograd.pays(self.layer, features):
            return self.finish(winograd.convolve(self.layer, features, self.kernels))
        return self.finish(self.layer(features))

    def finish(self, features: Tensor) -> Tensor:
        """What follows the layer, for callers who have a cheaper way to its output."""
        features = norms.normalise(self.norm, features) if norms.pays(self.norm, features) else self.norm(features)
        return features.relu_() if self.relu else features


def conv(dims: int, channels: int, out: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> Unit:
    """A unit on maps of 2 or 3 dimensions. It has no bias, which the batch norm would cancel."""
    layer, norm = (nn.Conv2d, nn.BatchNorm2d) if dims == 2 else (nn.Conv3d, nn.BatchNorm3d)
    return Unit(layer(channels, out, kernel, stride, kernel // 2, bias=False), norm(out), relu)


def dense(channels: int, out: int, relu: bool = True) -> Unit:
    """A unit on rows: (rows, channels) -> (rows, out)."""
    return Unit(nn.Linear(channels, out, bias=False), nn.BatchNorm1d(out), relu)


def mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(dense(channels, out) for channels, out in pairwise(widths)))


class Residual(nn.Module):
    """ResNet's basic block, in 2 or 3 dimensions."""

    def __init__(self, dims: int, channels: int, out: int, stride: int = 1) -> None:
        super().__init__()
        self.first = conv(dims, channels, out, stride=stride)
        self.second = conv(dims, out, out, relu=False)
        self.shortcut = conv(dims, channels, out, 1, relu=False) if stride > 1 or channels != out else nn.Identity()
        self.kept = (slice(None), *[slice(None, None, stride)] * dims)

    def forward(self, maps: Tensor) -> Tensor:
        # Slicing stands in for the shortcut's stride: on a CPU, torch 2.13 crashes in the backward pass of a narrow,
        # strided, channels-last 1 × 1 convolution.
        skipped = channels_last(maps.movedim(1, -1)[self.kept].movedim(-1, 1))
        return self.second(self.first(maps)).add_(self.shortcut(skipped)).relu_()


def residuals(dims: int, channels: int, widths: Sequence[int], strides: Sequence[int]) -> nn.Sequential:
    steps = zip(pairwise([channels, *widths]), strides, strict=True)
    return nn.Sequential(*(Residual(dims, before, after, stride) for (before, after), stride in steps))


def xavier(model: nn.Module) -> None:
    """Initialise the layers as OpenGait does."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Segment(nn.Module):
    """A stretch of a network that can drop its activations and compute them again in the backward pass.

    The batch stays whole, so the statistics and gradients are those of the plain form. Subclasses write `compute`.
    """

    def __init__(self, recompute: bool) -> None:
        super().__init__()
        self.recompute = recompute

    def compute(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        if not (self.recompute and self.training and torch.is_grad_enabled()):
            return self.compute(*inputs)
        return checkpoint(
            self.compute, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), self._statistics_held())
        )

    @contextmanager
    def _statistics_held(self) -> Iterator[None]:
        # The norms must still use the batch's statistics, so they stay in training mode, and are put back afterwards.
        statistics = [(buffer, buffer.clone()) for buffer in self.buffers()]
        try:
            yield
        finally:
            for buffer, value in statistics:
                buffer.data.copy_(value)  # autograd holds them, though the gradients do not depend on them


@torch.no_grad()
def folded(model: Network, dtype: torch.dtype = torch.float32) -> Network:
    """A copy for evaluation, with the batch norm of every unit folded into the layer before it.

    Those layers are stored channels-last and in `dtype`, which autocast would otherwise redo for each batch.
    """
    model = copy.deepcopy(model)
    for unit in list(model.modules()):
        if not (isinstance(unit, Unit) and isinstance(norm := unit.norm, _BatchNorm)):
            continue
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        unit.layer.weight.movedim(0, -1).mul_(gain)
        bias = 0 if unit.layer.bias is None else unit.layer.bias
        unit.layer.weight = nn.Parameter(channels_last(unit.layer.weight.to(dtype)))
        unit.layer.bias = nn.Parameter((norm.bias + gain * (bias - norm.running_mean)).to(dtype))
        unit.norm, unit.kernels = nn.Identity(), {}
    return model.eval()
