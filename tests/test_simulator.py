"""The simulated benchmarks repeat exactly, and cover what the real datasets do."""

from dataclasses import replace

import numpy as np
import pytest

import lidargaitbench as gait
from lidargaitbench import controls, protocols, scanner, voxels
from lidargaitbench.simulator import SimulatedWalk

WALK = SimulatedWalk("sustech1k", 0, "5000", "00-nm", "090", (20, 20))


def test_a_walk_is_a_function_of_its_seed_and_name():
    first, again, other = (np.concatenate(w.read("points")) for w in (WALK, replace(WALK), replace(WALK, seed=1)))
    assert np.array_equal(first, again) and not np.array_equal(first[:100], other[:100])


def test_the_default_has_every_view_and_condition_and_100_unseen_subjects():
    data = gait.simulated()
    assert len({walk.subject for walk in data.test} - {walk.subject for walk in data.train}) == 100
    assert {walk.view for walk in data.test} == set(protocols.VIEWS)
    assert all(any(tag in walk.condition for walk in data.test) for tag in protocols.CONDITIONS.values())


@pytest.mark.parametrize("view", ["000", "135", "270-far"])
def test_the_heading_is_minus_the_view(view):
    gap = voxels.heading(replace(WALK, view=view).read("points")) + np.radians(int(view[:3]))
    assert abs(np.angle(np.exp(1j * gap))) < np.radians(10)


def test_points_lie_on_the_sensors_beams_and_thin_with_distance():
    near, far = (np.concatenate(replace(WALK, view=view).read("points")) for view in ("090-near", "270-far"))
    elevation = np.degrees(np.arctan2(near[:, 2], np.hypot(*near[:, :2].T)))
    assert (np.abs(elevation[:, None] - scanner.VLS_128.beams).min(axis=1) < 0.01).mean() > 0.98
    assert len(near) > 1.5 * len(far)


def test_an_umbrella_is_real_geometry():
    plain, covered = (controls.height(replace(WALK, condition=name).read("points")) for name in ("01-nm", "01-ub"))
    assert 1.3 < plain < 2.1 and covered > plain + 0.1


def test_thinning_keeps_every_other_beam():
    frame = WALK.read("points")[0]
    assert len(scanner.thin(frame, scanner.VLS_128, 2)) == pytest.approx(len(frame) / 2, rel=0.1)


def test_simulate_overwrites_nothing(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(gait.GaitError, match="not empty"):
        gait.simulate(tmp_path, scale="tiny")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
