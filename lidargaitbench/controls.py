"""Embeddings that learn nothing. A benchmark on which they do well does not measure gait."""

import numpy as np
from torch import Tensor, nn

from .voxels import Frames, heading


class RawVolume(nn.Module):
    """The gait volume itself."""

    inputs = ("volume",)

    def forward(self, volume: Tensor) -> Tensor:
        return volume.flatten(1)


def _track(frames: Frames) -> np.ndarray:
    return np.array([frame[:, :2].mean(axis=0) for frame in frames])


def height(frames: Frames) -> np.ndarray:
    """Sparse or hidden frames miss the head or the feet, so the taller ones are trusted."""
    return np.array([np.percentile([np.ptp(frame[:, 2]) for frame in frames], 75)])


def velocity(frames: Frames) -> np.ndarray:
    """The median step over the ground, which a tracker's jump does not move."""
    track, lag = _track(frames), min(10, len(frames) - 1)
    return np.median(track[lag:] - track[: len(track) - lag], axis=0) / max(lag, 1)


def viewing_angle(frames: Frames) -> np.ndarray:
    """The heading in degrees, measured from the line of sight."""
    x, y = _track(frames).mean(axis=0)
    return np.degrees([heading(frames) - np.arctan2(y, x)])
