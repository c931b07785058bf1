"""GaitCloud's gait volume: frames turned to one heading, centred, voxelized and summed."""

from collections.abc import Sequence

import numpy as np
import scipy  # its parts load on first use, which a cached table never makes

CELL = 0.03125
BOX = (2.0, 1.25, 1.25)  # z, x, y in metres
WINDOW = 20
STRAIGHT_FRAMES = 48  # SUSTech1K's longest; a longer walk may have turned before its window starts
STRAY_RADIUS = 0.1
CORE_NEIGHBOURS = 3  # DBSCAN's four points, less the point itself

Frames = Sequence[np.ndarray]


def grid_shape(cell: float) -> tuple[int, ...]:
    return tuple(round(side / cell) for side in BOX)


def heading(frames: Frames) -> float:
    """The direction of travel over the first 21 frames, in radians from +x."""
    track = np.array([frame[:, :2].mean(axis=0, dtype=np.float64) for frame in frames[:21]])
    last = len(track) - 1
    if last == 0:
        return 0.0
    dx, dy = (track[np.minimum(np.arange(last) + 2, last)] - track[:last]).T
    turns = np.exp(1j * np.arctan2(dy, dx))
    mean = np.angle(turns.sum())  # measuring from the circular mean avoids the seam at ±180°
    angles = np.sort(np.angle(turns * np.exp(-1j * mean)))
    return float(mean + angles[np.abs(angles - angles[last // 2]) < np.radians(10)].mean())


def sample_frames(frames: Frames) -> Frames:
    """The middle frame of each third of the walk, for measuring its density."""
    return frames[len(frames) // 6 :: max(len(frames) // 3, 1)][:3]


def neighbour_gaps(points: np.ndarray, rank: int) -> np.ndarray:
    """The distance to the `rank`-th nearest other point, for up to a thousand or so of the points."""
    return scipy.spatial.cKDTree(points, balanced_tree=False, compact_nodes=False).query(
        points[:: 1 + len(points) // 1024], [rank + 1]
    )[0]


def stray_radius(frames: Frames) -> float:
    """The authors' 0.1 m on dense scans; on sparser ones, wide enough that the body itself is not called noise."""
    gaps = [neighbour_gaps(f, CORE_NEIGHBOURS) for f in sample_frames(frames) if len(f) > CORE_NEIGHBOURS]
    return max(STRAY_RADIUS, 2 * float(np.percentile(np.concatenate(gaps), 90))) if gaps else np.inf


def not_stray(points: np.ndarray, frame: np.ndarray, radius: float) -> np.ndarray:
    """Which of the (3, N) points DBSCAN keeps in their own frame; all of a frame in which it would keep none."""
    if not np.isfinite(radius):
        return np.ones(len(frame), bool)
    # Frames are laid far apart along x, so that one pass serves them all.
    xyz = points - points.min(axis=1, keepdims=True)
    xyz[0] += frame * (xyz[0].max() + 3 * radius)
    # Sorted by coarse cell, nearly every point finds enough neighbours among the few beside it, with no search.
    x, y, z = (xyz * (1 / radius)).astype(np.int64)
    order = np.argsort((x * (y.max() + 1) + y) * (z.max() + 1) + z)
    xyz = xyz.take(order, axis=1)
    neighbours, near = np.zeros(len(frame), np.int8), []
    for lag in range(1, CORE_NEIGHBOURS + 1):
        gap = xyz[:, lag:] - xyz[:, :-lag]
        near.append(np.einsum("ij,ij->j", gap, gap) <= radius**2)
        neighbours[lag:] += near[-1]
        neighbours[:-lag] += near[-1]
    core = neighbours >= CORE_NEIGHBOURS
    keep = core.copy()
    for lag, close in enumerate(near, start=1):
        keep[lag:] |= close & core[:-lag]
        keep[:-lag] |= close & core[lag:]

    doubtful = np.flatnonzero(~keep)
    if len(doubtful):
        tree = scipy.spatial.cKDTree(xyz.T, leafsize=128, balanced_tree=False, compact_nodes=False)

        def around(index: np.ndarray) -> np.ndarray:
            """Each point and its nearest few within the radius; a missing one has the index past the end."""
            return tree.query(tree.data[index], CORE_NEIGHBOURS + 1, distance_upper_bound=np.nextafter(radius, 9e9))[1]

        found = around(doubtful)
        keep[doubtful] = found[:, -1] < len(keep)
        # A point that is not core has all its neighbours listed, and stays if one of them is core.
        point, slot = np.nonzero((found < len(keep)) & ~keep[doubtful, None])
        keep[doubtful[point[around(found[point, slot])[:, -1] < len(keep)]]] = True
    kept = np.empty_like(keep)
    kept[order] = keep
    return kept | (np.bincount(frame, kept) == 0)[frame]


def _chest_centres(points: np.ndarray, frame: np.ndarray, count: int) -> np.ndarray:
    """The mean (x, y) of each frame between 50% and 70% of its height; failing that above; failing that, of all."""
    z, starts = points[2], np.searchsorted(frame, np.arange(count))
    low, high = np.minimum.reduceat(z, starts), np.maximum.reduceat(z, starts)
    height, span = z - low[frame], (high - low)[frame]
    centres = np.full((2, count), np.nan)
    for band in ((height > 0.5 * span) & (height < 0.7 * span), height > 0.7 * span, height >= 0):
        sizes = np.add.reduceat(band, starts, dtype=np.intp)
        fill = np.isnan(centres[0]) & (sizes > 0)
        centres[:, fill] = np.add.reduceat(points[:2] * band, starts, axis=1)[:, fill] / sizes[fill]
        if not np.isnan(centres).any():
            break
    return centres


def _smooth(track: np.ndarray) -> np.ndarray:
    """A running median of a (2, frames) track about its steady motion, which follows a tracker's jumps."""
    lag = min(5, track.shape[1] - 1)
    if lag == 0:
        return track
    steady = np.median(track[:, lag:] - track[:, :-lag], axis=1, keepdims=True) / lag * np.arange(track.shape[1])
    return steady + scipy.ndimage.median_filter(track - steady, size=(1, 7), mode="mirror")


def window(length: int, size: int, position: float) -> np.ndarray:
    """`size` consecutive frame numbers, `position` (0 to 1) of the way along; a short walk repeats end to end."""
    repeated = -(-size // length) * length
    return (int(position * (repeated - size + 1)) + np.arange(size)) % length


def occupancy(
    frames: Frames,
    chosen: np.ndarray,
    *,
    cell: float = CELL,
    rotate: bool = True,
    radius: float = STRAY_RADIUS,
    sparse: bool = False,
) -> np.ndarray:
    """The cells that each of the `chosen` frames fills: bool (frames, z, x, y).

    `sparse` is for scans that often miss the feet or the chest: the ground then comes from the whole walk, and
    the centre from a smoothed track.
    """
    used, repeats = np.unique(chosen, return_inverse=True)
    counts = np.array([len(frames[i]) for i in used])
    points = np.concatenate([frames[i].T for i in used], axis=1, out=np.empty((3, counts.sum())))
    frame = np.repeat(np.arange(len(used)), counts)
    ground = np.minimum.reduceat(points[2], np.cumsum(counts) - counts)
    if sparse:
        ground[:] = np.percentile([f[:, 2].min() for f in frames], 20)
    if rotate:
        angle = heading(frames if len(frames) <= STRAIGHT_FRAMES else frames[chosen[0] :])
        x, y = points[:2].copy()
        points[0], points[1] = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    keep = not_stray(points, frame, radius)
    points, frame = points.compress(keep, axis=1), frame[keep]
    centres = _chest_centres(points, frame, len(used))
    origins = np.vstack([_smooth(centres) if sparse else centres, ground])

    depth, side, _ = shape = grid_shape(cell)
    x, y, z = np.floor((points - origins.take(frame, axis=1)) / cell).astype(np.intp)
    x, y = x + side // 2 - 1, y + side // 2 - 1
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side) & (z >= 0) & (z < depth)
    filled = np.zeros((len(used), *shape), bool)
    filled.ravel()[(((frame * depth + z) * side + x) * side + y)[inside]] = True
    return filled if np.array_equal(used, chosen) else filled[repeats]
