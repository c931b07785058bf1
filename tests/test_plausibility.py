"""Frames that are not a person in metres with z up get the option that mends them, and real oddities pass."""

import numpy as np
import pytest

from lidargaitbench.arrays import to_metres_z_up
from lidargaitbench.errors import DataError
from lidargaitbench.plausibility import check_person, is_centred


def boxes(size=(0.6, 0.4, 1.7), points=300, frames=10):
    random = np.random.default_rng(0)
    return [random.random((points, 3)) * size + (-7, 0.1 * step, -1) for step in range(frames)]


@pytest.mark.parametrize(
    "frames",
    [
        boxes(),
        boxes((0.8, 0.5, 0.3)),
        boxes((1.1, 1.1, 2.4)),
        boxes((1.7, 0.5, 1.6)),
        boxes(points=25),
        boxes(points=1),
        [frame.repeat(128, axis=0) for frame in boxes(points=1)],
        [np.vstack([frame, frame[:8] * 40]) for frame in boxes()],
        boxes() + boxes((60, 60, 5), frames=2),
        [],
    ],
    ids=["whole", "part", "umbrella", "suitcase", "sparse", "one point", "repeated", "strays", "lost track", "none"],
)
def test_real_oddities_pass(frames):
    assert check_person(frames, "walk") is None


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([frame * 1000 for frame in boxes()], r"1,\d{3} units tall. Are these millimetres\? Pass --unit mm\.$"),
        ([frame * 100 for frame in boxes()], r"centimetres\? Pass --unit cm\.$"),
        (boxes((500, 500, 700)), r"--unit mm\.$"),
        (boxes((0.6, 1.7, 0.4)), r"Is y up\? Pass --up y .*-y"),
        (boxes((1.7, 0.4, 0.6)), r"Pass --up x\.$"),
        (boxes((600, 1700, 400)), "--unit mm --up y"),
        (boxes((100, 80, 6)), "whole scene"),
        (boxes((150, 20, 5)), "whole scene"),
        (boxes((6, 5, 2.5)), "whole scene"),
    ],
)
def test_the_likely_cause_is_named(frames, message):
    with pytest.raises(DataError, match=f"^walk: .*{message}"):
        check_person(frames, "walk")


@pytest.mark.parametrize(
    ("scale", "unit", "up", "advice"),
    [
        (1, "mm", "z", "--unit m."),
        (1, "cm", "z", "--unit m."),
        (1000, "cm", "z", "--unit mm."),
        (1, "m", "y", "--up z."),
    ],
)
def test_advice_after_a_wrong_option_fits_the_files(scale, unit, up, advice):
    frames = to_metres_z_up([frame * scale for frame in boxes()], unit, up)
    with pytest.raises(DataError) as caught:
        check_person(frames, "walk", unit=unit, up=up)
    assert str(caught.value).endswith(advice)


def test_centred_frames_are_told_from_a_walk_or_a_person_standing():
    walk = boxes(frames=20)
    assert is_centred([frame - frame.mean(axis=0) + (0.05, 0, 0.9) for frame in walk])
    assert not is_centred(walk)
    assert not is_centred([walk[0]] * 20)
    assert not is_centred([frame - walk[10].mean(axis=0) for frame in walk])  # only passing the origin
    assert not is_centred([np.empty((0, 3))])
