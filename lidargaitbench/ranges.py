"""LidarGait's range views: each frame as the sensor sees it, coloured by depth, cropped and resized."""

from functools import lru_cache

import numpy as np

from .voxels import Frames, neighbour_gaps, sample_frames

SIZE = 64
STEPS = (0.2, 0.19188)  # degrees between rows, and between columns
PIXELS_PER_STEP = 0.775  # the scale of the plot that OpenGait draws
DOT_RADIUS = 1.2
MAX_CANVAS = 1024  # a person who brushes the sensor is drawn coarser


def _angles(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Degrees down and to the right, and the distance over the ground."""
    x, y, z = np.ascontiguousarray(frame.T, dtype=np.float32)
    flat = np.sqrt(x * x + y * y)
    towards_x, towards_y = x.mean(), y.mean()  # azimuth from the person, so that nobody is torn at ±180°
    right = np.arctan2(x * towards_y - y * towards_x, x * towards_x + y * towards_y)
    return np.degrees(np.arctan2(-z, flat)), np.degrees(right), flat


def measured_steps(frames: Frames) -> tuple[float, float]:
    """The authors' steps on dense scans; on sparser ones the sensor's own, so that the view has no stripes."""
    rows, columns = [], []
    for frame in sample_frames(frames):
        if len(frame) > 1:
            down, right, _ = _angles(frame)
            gaps = np.sort(np.diff(np.sort(down)))
            rows.append(gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)])  # half the height is in wider gaps
            columns.append(np.median(neighbour_gaps(np.stack([down, right], axis=1), 1)))
    if not rows:
        return STEPS
    return max(STEPS[0], float(np.median(rows))), max(STEPS[1], float(np.median(columns)))


@lru_cache(maxsize=4096)
def resizer(source: int, target: int) -> np.ndarray:
    """The (target, source) matrix of a bicubic resize, with OpenCV's kernel and its repeated border."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1).astype(int)), weights)
    return matrix


def _draw(row: np.ndarray, column: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """Soft dots in the jet colours, from the first lit row to the last: (3, height, width).

    Overlapping dots are blended, so the view does not depend on the order of the points.
    """
    row, column = row - row.min() + 0.5, column - column.min() + 0.5
    top, left = row.astype(np.intp), column.astype(np.intp)
    height, width = top.max() + 2, left.max() + 2
    corners = np.array([[0], [1]], np.float32)
    squared = ((row - top.astype(np.float32) - corners) ** 2)[:, None] + (
        column - left.astype(np.float32) - corners
    ) ** 2
    opacity = np.clip(DOT_RADIUS - np.sqrt(squared), 0, 0.999).reshape(4, -1)
    pixel = (top * width + left + np.array([[0], [1], [width], [width + 1]])).ravel()
    weight = -np.log1p(-opacity)
    total = np.bincount(pixel, weight.ravel(), height * width).astype(np.float32)
    shade = np.bincount(pixel, (weight * nearness).ravel(), height * width).astype(np.float32) / (total + 1e-12)
    colour = np.clip(1.5 - np.abs(4 * shade - np.array([[3], [2], [1]], np.float32)), 0, 1)
    return (colour * (255 - 255 * np.exp(-total))).reshape(3, height, width)


def _view(frame: np.ndarray, steps: tuple[float, float]) -> np.ndarray:
    down, right, distance = _angles(frame)
    row, column = down * (PIXELS_PER_STEP / steps[0]), right * (PIXELS_PER_STEP / steps[1])
    shrink = min(1.0, MAX_CANVAS / max(np.ptp(row), np.ptp(column), 1))
    nearness = (distance.max() - distance) / max(np.ptp(distance), 1e-6)
    canvas = _draw(row * shrink, column * shrink, nearness)[:, :-1]
    _, height, width = canvas.shape
    stretch = (steps[1] / STEPS[1]) / (steps[0] / STEPS[0])  # keeps the body's proportions under any steps
    new_width = min(max(int(SIZE * stretch * width / height), 1), MAX_CANVAS)
    image = np.clip(resizer(height, SIZE) @ canvas @ resizer(width, new_width).T + 0.5, 0, 255).astype(np.uint8)
    mass = np.cumsum(image.sum(axis=(0, 1), dtype=np.int32))
    left = int(np.searchsorted(mass, mass[-1] / 2, side="right").clip(max=new_width - 1)) - SIZE // 2
    shown = image[..., max(left, 0) : left + SIZE]
    view = np.zeros((3, SIZE, SIZE), np.uint8)
    view[..., max(-left, 0) :][..., : shown.shape[-1]] = shown
    return view


def project(frames: Frames, steps: tuple[float, float] = STEPS) -> np.ndarray:
    """uint8 (frames, 3, 64, 64), RGB."""
    return np.array([_view(frame, steps) for frame in frames], np.uint8).reshape(-1, 3, SIZE, SIZE)
