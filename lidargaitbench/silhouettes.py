"""The silhouette baselines without batch norm in their convolutions: GaitSet, GaitPart, GLN and SMPLGait."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import PartLinear, Unit, max_over, max_over_time, silhouette_frames, strip_pool, xavier


class Stage(nn.Module):
    """Two convolutions with leaky ReLUs. With `strips`, each horizontal strip is convolved alone (a focal stage)."""

    def __init__(self, channels: int, out: int, kernel: int = 3, strips: int = 1) -> None:
        super().__init__()
        self.strips = strips
        self.first = nn.Conv2d(channels, out, kernel, padding=kernel // 2, bias=False)
        self.second = nn.Conv2d(out, out, 3, padding=1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        strips = maps.movedim(1, -1).unflatten(1, (self.strips, -1)).flatten(0, 1).movedim(-1, 1)
        strips = F.leaky_relu_(self.second(F.leaky_relu_(self.first(strips))))
        return strips.movedim(1, -1).unflatten(0, (len(maps), -1)).flatten(1, 2).movedim(-1, 1)


class Backbone(nn.ModuleList):
    """Three stages on each frame, with pooling between them: (n, t, h, w) -> each stage's (n t, c, h, w) maps."""

    def __init__(self, widths: Sequence[int], strips: Sequence[int] = (1, 1)) -> None:
        later = zip(pairwise(widths), strips, strict=True)
        super().__init__([Stage(1, widths[0], kernel=5), *(Stage(*step, strips=count) for step, count in later)])

    def forward(self, silhouettes: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for stage in self:
            maps.append(stage(halve(maps[-1]) if maps else silhouette_frames(silhouettes)))
        return maps


def halve(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, 2)


def pyramid(maps: Sequence[Tensor], levels: int) -> Tensor:
    """Strip pooling of each map in turn, with ..., 4, 2, 1 bins: 2 ** levels - 1 parts a map."""
    return torch.cat([strip_pool(one, 2**level) for one in maps for level in reversed(range(levels))], 2)


class GaitSet(nn.Module):
    """GaitSet (Chao et al. 2019). Maxima commute, so the sets are taken before the pooling, here and in GLN."""

    inputs = ("silhouettes",)

    def __init__(self, widths: Sequence[int], embedding: int, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.frames = Backbone(widths)
        self.sets = nn.ModuleList(Stage(*step) for step in pairwise(widths))
        self.head = PartLinear(widths[-1], embedding, 2 * (2**levels - 1))
        xavier(self)

    def forward(self, silhouettes: Tensor) -> Tensor:
        fine, middle, coarse = (max_over_time(maps, len(silhouettes)) for maps in self.frames(silhouettes))
        whole = self.sets[1](halve(self.sets[0](halve(fine))) + halve(middle)) + coarse
        return self.head(pyramid([coarse, whole], self.levels))


class MicroMotion(nn.Module):
    """GaitPart's gated pooling over a window of frames, on (n, parts c, t), with each part's own weights."""

    def __init__(self, channels: int, parts: int, window: int) -> None:
        super().__init__()
        self.window = window
        wide, narrow = parts * channels, parts * (channels // 4)
        self.first = nn.Conv1d(wide, narrow, 3, padding="same", groups=parts, bias=False)
        self.second = nn.Conv1d(narrow, wide, window - 2, padding="same", groups=parts, bias=False)
        for layer in (self.first, self.second):
            for part in layer.weight.detach().chunk(parts):
                nn.init.xavier_uniform_(part)

    def forward(self, series: Tensor) -> Tensor:
        window = (self.window, 1, self.window // 2)
        pooled = F.avg_pool1d(series, *window) + F.max_pool1d(series, *window)
        return pooled * self.second(F.leaky_relu(self.first(series))).sigmoid()


class GaitPart(nn.Module):
    """GaitPart (Fan et al. 2020)."""

    inputs = ("silhouettes",)

    def __init__(self, widths: Sequence[int], embedding: int, strips: Sequence[int], parts: int) -> None:
        super().__init__()
        self.parts = parts
        self.frames = Backbone(widths, strips)
        self.motions = nn.ModuleList(MicroMotion(widths[-1], parts, window) for window in (3, 5))
        self.head = PartLinear(widths[-1], embedding, parts)
        xavier(self.frames)

    def forward(self, silhouettes: Tensor) -> Tensor:
        strips = strip_pool(self.frames(silhouettes)[-1], self.parts)  # (n t, c, parts)
        series = strips.mT.reshape(*silhouettes.shape[:2], -1).mT.contiguous()  # (n, parts c, t)
        short, long = (motion(series) for motion in self.motions)
        return self.head((short + long).amax(2).unflatten(1, (self.parts, -1)).mT)


class GLN(nn.Module):
    """The gait lateral network (Hou et al. 2020). Its compact block is a classifier, in `losses`."""

    inputs = ("silhouettes",)

    def __init__(self, widths: Sequence[int], lateral: int, embedding: int, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.frames = Backbone(widths)
        self.sets = nn.ModuleList(Stage(*step) for step in pairwise(widths))
        self.laterals = nn.ModuleList(nn.Conv2d(2 * width, lateral, 1, bias=False) for width in widths)
        self.smooths = nn.ModuleList(nn.Conv2d(lateral, lateral, 3, padding=1, bias=False) for _ in widths)
        self.head = PartLinear(lateral, embedding, 3 * (2**levels - 1))
        xavier(self)

    def forward(self, silhouettes: Tensor) -> Tensor:
        sets = [max_over_time(maps, len(silhouettes)) for maps in self.frames(silhouettes)]
        path = sets[:1]
        for stage, coarser in zip(self.sets, sets[1:], strict=True):
            path.append(stage(halve(path[-1])) + coarser)
        maps = [lateral(torch.cat(pair, 1)) for lateral, *pair in zip(self.laterals, sets, path, strict=True)]
        for finer in (1, 0):
            maps[finer] = maps[finer] + F.interpolate(maps[finer + 1], maps[finer].shape[2:])
        return self.head(pyramid([smooth(one) for smooth, one in zip(self.smooths, maps, strict=True)], self.levels))


class BodyTransform(nn.Module):
    """SMPLGait (Zheng et al. 2022): a frame's body vector gives a matrix that transforms its silhouette's maps."""

    body = 85  # numbers in a frame's vector

    def __init__(self, widths: Sequence[int], hidden: Sequence[int], side: int, embedding: int, levels: int) -> None:
        super().__init__()
        self.side, self.levels = side, levels
        self.frames = Backbone(widths)
        steps = pairwise([self.body, *hidden, side**2])
        self.dense = nn.ModuleList(Unit(nn.Linear(before, out), nn.BatchNorm1d(out), True) for before, out in steps)
        self.dropout = nn.Dropout(0.2)
        self.head = PartLinear(widths[-1], embedding, 2**levels - 1)
        xavier(self)

    def embed(self, silhouettes: Tensor, bodies: Tensor) -> Tensor:
        first, *later = (unit for unit in self.dense if isinstance(unit, Unit))
        rows = first(bodies.flatten(0, 1))
        for unit in later:
            rows = unit.finish(self.dropout(unit.layer(rows)))
        matrices = rows.view(-1, self.side, self.side) + torch.eye(self.side, device=rows.device)
        maps = self.frames(silhouettes)[-1]
        # The authors pad the maps with columns of zeros, which is to leave out the matrices' last rows.
        maps = (maps.flatten(1, 2) @ matrices[:, : maps.shape[3]]).unflatten(1, maps.shape[1:3])
        return self.head(pyramid([max_over(maps.unflatten(0, bodies.shape[:2]), 1)], self.levels))


class SMPLGait(BodyTransform):
    inputs = ("synced_silhouettes", "smpl")

    def forward(self, synced_silhouettes: Tensor, smpl: Tensor) -> Tensor:
        return self.embed(synced_silhouettes, smpl)


class KeypointGait(BodyTransform):
    """SMPLGait with the joints' positions in place of the SMPL vector."""

    inputs = ("synced_silhouettes", "keypoints")
    body = 24 * 3

    def forward(self, synced_silhouettes: Tensor, keypoints: Tensor) -> Tensor:
        return self.embed(synced_silhouettes, keypoints.flatten(2))
