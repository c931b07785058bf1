"""The gait volume and the range view, where the reference files are silent."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lidargaitbench as gait
from lidargaitbench import inputs, ranges, scanner, voxels
from lidargaitbench.simulator import SimulatedWalk


def turned(frames, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return [frame @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) for frame in frames]


def differs(one, other):
    return np.abs(one.astype(int) - other).sum() / one.sum()


def test_heading_takes_the_upper_median():
    # The two moves are frame 0 to 2, at 0°, and frame 1 to 2, at 45°.
    track = [np.array([[x, y, 0.0]]) for x, y in [(0, 0), (1, -1), (2, 0)]]
    assert np.degrees(voxels.heading(track)) == pytest.approx(45)
    assert voxels.heading(track[:1]) == 0


@given(st.floats(-180, 180) | st.sampled_from([179.9, 180.0]))
def test_heading_has_no_seam(degrees):
    wavy = [np.array([[step, 0.1 * np.sin(step), 0]]) for step in range(21)]
    gap = voxels.heading(turned(wavy, degrees)) - voxels.heading(wavy) - np.radians(degrees)
    assert abs(np.angle(np.exp(1j * gap))) < 1e-6


@given(st.integers(0, 2**32 - 1), st.integers(1, 150), st.floats(0.1, 1.0))
def test_the_stray_filter_is_dbscan(seed, count, side):
    rng = np.random.default_rng(seed)
    points, frame = rng.random((count, 3)) * side, np.sort(rng.integers(3, size=count))
    close = (np.linalg.norm(points[:, None] - points, axis=2) <= 0.1) & (frame[:, None] == frame)
    kept = (close & (close.sum(axis=1) >= 4)).any(axis=1)
    kept |= np.array([not kept[frame == own].any() for own in frame])
    assert voxels.not_stray(points.T, frame, 0.1).tolist() == kept.tolist()


@given(st.integers(1, 60), st.integers(1, 30), st.floats(0, 1, exclude_max=True))
def test_a_window_is_consecutive_and_wraps_only_if_the_walk_is_short(length, size, position):
    chosen = voxels.window(length, size, position)
    assert len(chosen) == size and set(chosen) <= set(range(length))
    assert (np.diff(chosen) % length == 1 % length).all()
    assert length < size or (np.diff(chosen) == 1).all()


def test_a_short_walk_repeats_and_a_long_one_is_cut(frames):
    once = voxels.occupancy(frames[:10], np.arange(10)).sum(axis=0)
    assert (gait.voxelize(frames[:10]) == 2 * once).all()
    assert (gait.voxelize(frames) == gait.voxelize(frames[:21])).all()


@pytest.mark.parametrize("degrees", [37, 180])
def test_neither_depends_on_which_way_the_sensor_faces(frames, degrees):
    """The walker passes near -x, so the plain walk crosses ±180° and the one turned by 180° crosses 0°."""
    assert np.ptp(np.arctan2(*np.concatenate(frames).T[1::-1])) > 6
    assert differs(gait.voxelize(frames), gait.voxelize(turned(frames, degrees))) < 0.002
    assert differs(gait.range_views(frames), gait.range_views(turned(frames, degrees))) < 0.01


def test_a_range_view_has_near_red_far_blue_and_left_on_the_left():
    z = np.linspace(-1, 0.8, 100)
    near_left, far_right = (np.stack([x + 0 * z, y + 0 * z, z], axis=1) for x, y in [(7, 0.2), (7.3, -0.2)])
    red, _, blue = ranges.project([np.concatenate([near_left, far_right])])[0].sum(axis=1, dtype=float)
    assert red.argmax() < blue.argmax()


def test_a_range_view_ignores_the_order_of_the_points(frames):
    assert differs(ranges.project(frames[:2]), ranges.project([frame[::-1] for frame in frames[:2]])) < 0.001


@pytest.mark.parametrize(("beams", "metres"), [(32, 8), (32, 16), (16, 15)])
def test_a_sparse_sensor_keeps_its_body_and_draws_no_stripes(beams, metres, monkeypatch):
    monkeypatch.setattr(scanner, "VLS_128", scanner.Sensor(np.linspace(-15, 15, beams), 0.2, 0.02))
    monkeypatch.setattr(scanner, "STRAYS_PER_FRAME", 0)
    monkeypatch.setitem(gait.simulator.VIEWS, "090", -metres)
    walk = SimulatedWalk("sustech1k", 0, "5000", "00-nm", "090", (20, 20)).read("points")
    frame = np.repeat(np.arange(len(walk)), [len(points) for points in walk])
    assert voxels.not_stray(np.concatenate(walk).T.astype(float), frame, voxels.stray_radius(walk)).mean() >= 0.95
    ours, authors = (views.max(axis=(1, 3)) < 40 for views in (gait.range_views(walk), ranges.project(walk)))
    assert ours.mean() < 0.05 < 0.2 < authors.mean()  # the shares of dark rows


@pytest.mark.parametrize("scale", inputs.SCALES)
@pytest.mark.parametrize("rotate", [True, False])
def test_the_frame_volumes_add_up_to_the_gait_volume_of_their_ten_frames(scale, rotate):
    walk, settings = gait.simulated().test[30], replace(inputs.SCALES[scale], rotate=rotate, window=10)
    frames = inputs.representation("frame_volumes").unpack(inputs.make("frame_volumes", walk, settings))
    assert len(frames) == 10 and frames.max() == 1
    np.testing.assert_array_equal(frames.sum(0), inputs.make("volume", walk, settings)[0])
