"""What a LiDAR and a camera at the origin see of ellipsoids.

Each ellipsoid is small beside its distance, so it stays an ellipsoid in (azimuth, elevation, range). A beam then
crosses it along one span of azimuths with a closed form, and only the rays that hit are ever computed.
"""

from typing import NamedTuple

import numpy as np

from .body import Ellipsoids


class Sensor(NamedTuple):
    beams: np.ndarray  # elevations in degrees, ascending
    column_step: float  # degrees
    range_noise: float  # metres


VLS_128 = Sensor(
    np.concatenate(
        [
            [-25, -19.58, -16.04, -13.56, -11.74, -10.35, -9.24, -8.35, -7.65, -7.15, -6.85, -6.65],
            np.linspace(-6.5, 4.83, 104),
            [4.98, 5.18, 5.43, 5.73, 6.08, 6.48, 6.98, 7.58, 8.43, 9.70, 11.75, 15],
        ]
    ),
    column_step=0.2,
    range_noise=0.012,
)
OS1_128 = Sensor(np.linspace(-22.5, 22.5, 128), column_step=360 / 2048, range_noise=0.015)
DROPOUT = 0.03
STRAYS_PER_FRAME = 3
SILHOUETTE_SIZE = 64


def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each range, and all the ranges end to end."""
    counts = np.maximum(stops - starts, 0)
    return counts, np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def _to_angles(parts: Ellipsoids, facing: np.ndarray) -> Ellipsoids:
    """The same parts in (azimuth from each frame's `facing`, elevation, range)."""
    x, y, z = np.moveaxis(parts.centres, -1, 0)
    flat, distance = np.hypot(x, y), np.linalg.norm(parts.centres, axis=-1)
    azimuth = np.angle((x + 1j * y) * np.exp(-1j * facing[:, None]))
    rows = [
        np.stack([-y, x, 0 * z], axis=-1) / flat[..., None] ** 2,
        np.stack([-x * z, -y * z, flat**2], axis=-1) / (flat * distance**2)[..., None],
        parts.centres / distance[..., None],
    ]
    jacobian = np.stack(rows, axis=-2)
    centres = np.stack([azimuth, np.arctan2(z, flat), distance], axis=-1)
    return Ellipsoids(centres, jacobian @ parts.shapes @ jacobian.swapaxes(-1, -2))


class _Spans(NamedTuple):
    """Where rows cut ellipsoids. Each cut is an ellipse in (column, range)."""

    frame: np.ndarray
    row: np.ndarray
    middle: np.ndarray
    half_width: np.ndarray
    distance: np.ndarray
    slope: np.ndarray  # of range along the row
    half_depth: np.ndarray


def _spans(parts: Ellipsoids, rows: np.ndarray) -> _Spans:
    column, level, distance = parts.centres.reshape(-1, 3).T
    (cc, cl, cd), (_, ll, ld), (_, _, dd) = parts.shapes.reshape(-1, 3, 3).transpose(1, 2, 0)
    counts, row = _runs(np.searchsorted(rows, level - np.sqrt(ll)), np.searchsorted(rows, level + np.sqrt(ll)))
    part = np.repeat(np.arange(len(counts)), counts)
    # Fixing one coordinate of an ellipsoid is the same algebra as conditioning a Gaussian.
    cut_cc, cut_cd, cut_dd = cc - cl**2 / ll, cd - cl * ld / ll, dd - ld**2 / ll
    rise = rows[row] - level[part]
    shrink = np.sqrt(np.maximum(1 - rise**2 / ll[part], 1e-9))
    return _Spans(
        frame=part // parts.centres.shape[1],
        row=row,
        middle=column[part] + (cl / ll)[part] * rise,
        half_width=np.sqrt(cut_cc)[part] * shrink,
        distance=distance[part] + (ld / ll)[part] * rise,
        slope=(cut_cd / cut_cc)[part],
        half_depth=np.sqrt(cut_dd - cut_cd**2 / cut_cc)[part] * shrink,
    )


def _rescale(parts: Ellipsoids, shift: np.ndarray, scale: np.ndarray) -> Ellipsoids:
    """(x − shift) × scale, where both are (frames, 3) or (1, 3)."""
    scale = scale[:, None]
    return Ellipsoids((parts.centres - shift[:, None]) * scale, parts.shapes * scale[..., None] * scale[..., None, :])


def _ranges(parts: Ellipsoids, beams: np.ndarray, width: int) -> np.ndarray:
    """The range of the nearest surface along each ray, or infinity: (frames, beams, width)."""
    cuts = _spans(parts, beams)
    first = np.ceil(cuts.middle - cuts.half_width).clip(0, width).astype(np.intp)
    counts, column = _runs(first, np.ceil(cuts.middle + cuts.half_width).clip(0, width).astype(np.intp))
    middle, half_width, distance, slope, half_depth = (np.repeat(v.astype(np.float32), counts) for v in cuts[2:])
    along = column.astype(np.float32) - middle
    hit = distance + slope * along - half_depth * np.sqrt(np.maximum(1 - (along / half_width) ** 2, 0))
    nearest = np.full(len(parts.centres) * len(beams) * width, np.inf, np.float32)
    np.minimum.at(nearest, np.repeat((cuts.frame * len(beams) + cuts.row) * width, counts) + column, hit)
    return nearest.reshape(-1, len(beams), width)


def _facing(person: Ellipsoids) -> np.ndarray:
    x, y, _ = person.centres.mean(axis=1).T
    return np.arctan2(y, x)


def scan(person: Ellipsoids, others: Ellipsoids | None, sensor: Sensor, rng: np.random.Generator) -> list[np.ndarray]:
    """The person's points in each frame. `others` hide what is behind them, and are segmented away."""
    frames, step, beams = len(person.centres), np.radians(sensor.column_step), np.radians(sensor.beams)
    facing = _facing(person) + step * rng.random(frames)
    seen = _to_angles(person, facing)
    half = int((np.abs(seen.centres[..., 0]) + np.sqrt(seen.shapes[..., 0, 0])).max() / step) + 1
    to_columns = np.array([[-half * step, 0, 0]]), np.array([[1 / step, 1, 1]])
    ranges = _ranges(_rescale(seen, *to_columns), beams, 2 * half)
    behind = np.inf if others is None else _ranges(_rescale(_to_angles(others, facing), *to_columns), beams, 2 * half)
    rays = np.flatnonzero(ranges < behind)
    rays = rays[rng.random(len(rays), np.float32) > DROPOUT]
    distance = ranges.ravel()[rays] + sensor.range_noise * rng.standard_normal(len(rays), np.float32)
    # A beam that grazes an edge returns a range somewhere between the person and the background.
    strays = rng.integers(len(rays), size=min(STRAYS_PER_FRAME * frames, len(rays) // 100))
    distance[strays] += rng.uniform(0.1, 0.5, len(strays))
    line, column = np.divmod(rays, 2 * half)
    frame, row = np.divmod(line, len(beams))
    azimuth = (facing[frame] + (column - half) * step).astype(np.float32)
    flat = distance * np.cos(beams).astype(np.float32)[row]
    height = distance * np.sin(beams).astype(np.float32)[row]
    points = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), height], axis=1)
    return np.split(points, np.searchsorted(frame, np.arange(1, frames)))


def _mask(parts: Ellipsoids, roughness: float, rng: np.random.Generator) -> np.ndarray:
    size = SILHOUETTE_SIZE
    cuts = _spans(parts, np.arange(size) + 0.5)
    half_width = np.maximum(cuts.half_width + roughness * rng.standard_normal(len(cuts.row)), 0)
    line, cells = (cuts.frame * size + cuts.row) * (size + 1), len(parts.centres) * size * (size + 1)
    opens, closes = (
        np.bincount(line + np.rint(edge).clip(0, size).astype(np.intp), minlength=cells)
        for edge in (cuts.middle - half_width, cuts.middle + half_width)
    )
    return (np.cumsum(opens - closes) > 0).reshape(-1, size, size + 1)[..., :size]


def photograph(person: Ellipsoids, others: Ellipsoids | None, night: bool, rng: np.random.Generator) -> np.ndarray:
    """Aligned silhouettes, uint8 (frames, 64, 64). At night the segmentation is ragged and loses whole parts."""
    facing = _facing(person)
    seen = _to_angles(person, facing)
    reach = np.sqrt(seen.shapes[..., 1, 1])
    top, bottom = (seen.centres[..., 1] + reach).max(axis=1), (seen.centres[..., 1] - reach).min(axis=1)
    pixel = (top - bottom) / SILHOUETTE_SIZE
    area = reach * np.sqrt(seen.shapes[..., 0, 0])
    left = np.average(seen.centres[..., 0], axis=1, weights=area) + pixel * SILHOUETTE_SIZE / 2
    to_pixels = np.stack([left, top, 0 * top], axis=1), np.stack([-1 / pixel, -1 / pixel, np.ones_like(top)], axis=1)
    seen = _rescale(seen, *to_pixels)
    if night:
        seen.centres[rng.random(reach.shape) < 0.25, 1] = -10 * SILHOUETTE_SIZE
    mask = _mask(seen, 1.2 if night else 0.25, rng)
    if others is not None:
        mask = mask & ~_mask(_rescale(_to_angles(others, facing), *to_pixels), 0.25, rng)
    return mask.astype(np.uint8) * 255


def thin(frame: np.ndarray, sensor: Sensor, every: int) -> np.ndarray:
    """The points that lie nearest to every `every`-th beam."""
    elevation = np.degrees(np.arctan2(frame[:, 2], np.hypot(frame[:, 0], frame[:, 1])))
    beam = np.searchsorted((sensor.beams[1:] + sensor.beams[:-1]) / 2, elevation)
    return frame[beam % every == 0]
