"""A walking person as a skeleton dressed in ellipsoids. The body's axes are x forward, y left and z up."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

Traits = dict[str, float]

# Mean, spread between people, spread between one person's walks. Lengths are in metres and angles in radians.
TRAITS = {
    "height": (1.69, 0.085, 0.006),
    "leg_share": (0.520, 0.016, 0.0),
    "thigh_share": (0.47, 0.016, 0.0),
    "arm_share": (0.335, 0.014, 0.0),
    "head": (0.098, 0.007, 0.001),
    "shoulders": (0.180, 0.019, 0.002),
    "hips": (0.088, 0.010, 0.001),
    "girth": (1.0, 0.13, 0.015),
    "chest": (0.112, 0.014, 0.002),
    "belly": (0.108, 0.017, 0.002),
    "leg_girth": (1.0, 0.10, 0.015),
    "cycle_seconds": (1.08, 0.08, 0.025),
    "hip_swing": (0.37, 0.055, 0.014),
    "knee_swing": (1.00, 0.14, 0.035),
    "knee_bend": (0.12, 0.06, 0.012),
    "step_width": (0.0, 0.030, 0.006),
    "toe_out": (0.12, 0.11, 0.02),
    "arm_swing": (0.30, 0.12, 0.035),
    "arm_out": (0.12, 0.045, 0.012),
    "elbow": (0.36, 0.15, 0.04),
    "lean": (0.04, 0.05, 0.011),
    "head_forward": (0.025, 0.020, 0.005),
    "tilt": (0.0, 0.022, 0.005),
    "sway": (0.022, 0.008, 0.002),
    "twist": (0.09, 0.04, 0.012),
    "arm_asymmetry": (0.0, 0.24, 0.06),
    "leg_asymmetry": (0.0, 0.05, 0.012),
}
SIDES = np.array([1.0, -1.0])  # left, right
FORWARD, LEFT, UP = np.eye(3)


class Ellipsoids(NamedTuple):
    """Part k of frame t is the set of x with (x − c)ᵀ S⁻¹ (x − c) ≤ 1."""

    centres: np.ndarray  # c: (frames, parts, 3)
    shapes: np.ndarray  # S: (frames, parts, 3, 3)


class Pose(NamedTuple):
    """Joints are (frames, 3), or (frames, 2, 3) for a left and a right one."""

    pelvis: np.ndarray
    neck: np.ndarray
    head: np.ndarray
    hips: np.ndarray
    knees: np.ndarray
    ankles: np.ndarray
    toes: np.ndarray
    shoulders: np.ndarray
    elbows: np.ndarray
    wrists: np.ndarray
    angles: np.ndarray  # (frames, 4, 2): the flexion of hips, knees, shoulders and elbows


def draw_person(rng: np.random.Generator) -> Traits:
    deviations = rng.standard_normal(len(TRAITS)).clip(-2.3, 2.3)
    return {name: mean + spread * z for (name, (mean, spread, _)), z in zip(TRAITS.items(), deviations, strict=True)}


def vary(person: Traits, rng: np.random.Generator) -> Traits:
    """The person as they are on one walk."""
    return {name: person[name] + spread * rng.standard_normal() for name, (_, _, spread) in TRAITS.items()}


def speed(traits: Traits) -> float:
    stride = 4 * traits["height"] * traits["leg_share"] * np.sin(traits["hip_swing"])
    return float(stride / traits["cycle_seconds"])


def _hanging(flexion: np.ndarray, outward: float) -> np.ndarray:
    """Unit vectors along a pair of limbs that hang down, swung forward and out: (frames, 2) -> (frames, 2, 3)."""
    sideways = np.broadcast_to(SIDES * np.sin(outward), flexion.shape)
    return np.stack([np.sin(flexion) * np.cos(outward), sideways, -np.cos(flexion) * np.cos(outward)], axis=-1)


def pose(traits: Traits, seconds: np.ndarray, tags: Collection[str]) -> Pose:
    """The skeleton at each time, with its lower foot on the ground. Carrying something stills the arms."""
    t = traits
    phase = 2 * np.pi * seconds[:, None] / t["cycle_seconds"] + np.array([0, np.pi])
    hip = 0.07 + t["hip_swing"] * (1 + t["leg_asymmetry"] * SIDES) * np.sin(phase)
    knee = t["knee_bend"] + t["knee_swing"] * ((1 + np.cos(phase + 0.35)) / 2) ** 3
    shoulder = -t["arm_swing"] * (1 + t["arm_asymmetry"] * SIDES) * np.sin(phase) - 0.05
    elbow = t["elbow"] + 0.5 * shoulder.clip(min=0)
    if "cr" in tags:
        shoulder, elbow = 0.1 * shoulder + 0.1, 0.1 * elbow + 1.25
    if "ub" in tags:
        shoulder[:, 1], elbow[:, 1] = 0.25, 1.85

    leg, arm = t["height"] * t["leg_share"] - 0.07, t["height"] * t["arm_share"]
    pelvis = t["sway"] * np.cos(phase[:, :1]) * -LEFT
    hips = pelvis[:, None] + t["hips"] * SIDES[:, None] * LEFT
    knees = hips + (leg * (t["thigh_share"] + 0.04)) * _hanging(hip, t["step_width"])
    ankles = knees + (leg * (0.96 - t["thigh_share"])) * _hanging(hip - knee, t["step_width"])
    pitch = 0.6 * (hip - knee)
    toes = ankles + 0.1 * t["height"] * _hanging(pitch + 1.35, t["toe_out"])

    spine = t["height"] - 0.07 - leg - 2.4 * t["head"] - 0.045
    neck = pelvis + spine * np.array([np.sin(t["lean"]), np.sin(t["tilt"]), np.cos(t["lean"])])
    head = neck + t["head_forward"] * FORWARD + (1.2 * t["head"] + 0.045) * UP
    twist = t["twist"] * np.sin(phase[:, :1])
    across = np.sin(twist) * -FORWARD + np.cos(twist) * LEFT - 2 * t["tilt"] * UP
    shoulders = (neck - 0.055 * UP)[:, None] + t["shoulders"] * SIDES[:, None] * across[:, None]
    elbows = shoulders + 0.54 * arm * _hanging(shoulder, t["arm_out"])
    wrists = elbows + 0.46 * arm * _hanging(shoulder + elbow, 0.5 * t["arm_out"])

    lift = -np.minimum(ankles[..., 2] - 0.07, toes[..., 2] - 0.03).min(axis=1, keepdims=True) * UP
    pelvis, neck, head = (joint + lift for joint in (pelvis, neck, head))
    hips, knees, ankles, toes, shoulders, elbows, wrists = (
        pair + lift[:, None] for pair in (hips, knees, ankles, toes, shoulders, elbows, wrists)
    )
    angles = np.stack([hip, knee, shoulder, elbow], axis=1)
    return Pose(pelvis, neck, head, hips, knees, ankles, toes, shoulders, elbows, wrists, angles)


def blob(centres: np.ndarray, depth: float, width: float, height: float) -> Ellipsoids:
    """Upright ellipsoids with the given half sizes, at (frames, 3) or (frames, parts, 3) centres."""
    centres = centres.reshape(len(centres), -1, 3)
    return Ellipsoids(centres, np.broadcast_to(np.diag([depth**2, width**2, height**2]), (*centres.shape, 3)))


def _limb(start: np.ndarray, end: np.ndarray, radius: float) -> Ellipsoids:
    """Ellipsoids that reach a little past both joints, so that neighbouring limbs overlap."""
    half = (end - start).reshape(len(start), -1, 3) / 2
    shapes = radius**2 * np.eye(3) + 1.45 * half[..., :, None] * half[..., None, :]
    return Ellipsoids(start.reshape(half.shape) + half, shapes)


def join(parts: list[Ellipsoids]) -> Ellipsoids:
    return Ellipsoids(*(np.concatenate(field, axis=1) for field in zip(*parts, strict=True)))


def dress(traits: Traits, p: Pose, tags: Collection[str], rng: np.random.Generator) -> Ellipsoids:
    """The visible surface: the body, its clothes and what it carries."""
    t = traits
    coat = rng.uniform(0.015, 0.04) if "cl" in tags else 0.0
    chest, belly = t["chest"] * t["girth"] + coat, t["belly"] * t["girth"] + coat
    width, waist = t["shoulders"] * 0.9 + coat, (t["hips"] + 0.07) * t["girth"] ** 0.5 + coat
    arm, leg = t["girth"] * 0.046 + coat / 2, t["girth"] ** 0.5 * t["leg_girth"] * 0.078
    if "uf" in tags:  # one loose cut for everybody hides a slim build
        chest, belly, waist = max(chest, 0.135), max(belly, 0.135), max(waist, 0.185)
        arm, leg = max(arm, 0.056), max(leg, 0.092)
    spine = p.neck - p.pelvis
    length = float(np.linalg.norm(spine[0]))
    parts = [
        blob(p.head, t["head"], 0.82 * t["head"], 1.2 * t["head"]),
        _limb(p.neck - 0.03 * UP, p.head, 0.052),
        _limb(p.shoulders[:, 0], p.shoulders[:, 1], arm + 0.022),
        blob(p.pelvis + 0.68 * spine, chest, width, 0.36 * length),
        blob(p.pelvis + 0.34 * spine + (belly - chest) / 2 * FORWARD, belly, 0.93 * waist, 0.42 * length),
        blob(p.pelvis + 0.02 * spine, 0.5 * belly + 0.06, waist, 0.15),
        _limb(p.hips, p.knees, leg),
        blob(p.knees, 0.7 * leg, 0.7 * leg, 0.11),
        _limb(p.knees, p.ankles, 0.7 * leg),
        _limb(p.ankles - 0.03 * UP - 0.04 * FORWARD, p.toes, 0.04),
        _limb(p.shoulders, p.elbows, arm),
        _limb(p.elbows, p.wrists, 0.84 * arm),
        blob(p.wrists + 0.25 * (p.wrists - p.elbows), 0.04, 0.028, 0.055),
    ]
    size = rng.uniform(0.8, 1.2, 3)
    if "cl" in tags:
        parts.append(blob(p.pelvis - 0.02 * UP, belly + 0.02, waist + 0.015, 0.3 * size[2]))
    if "bg" in tags:
        on_back = p.pelvis + 0.55 * spine - (chest + 0.06) * FORWARD
        on_hip = p.pelvis + rng.choice(SIDES) * (waist + 0.05) * LEFT
        bags = blob(on_back, *size * (0.10, 0.15, 0.22)), blob(on_hip, *size * (0.16, 0.06, 0.14))
        parts.append(bags[rng.integers(2)])
    if "cr" in tags:  # four bars side by side make a box with rounded edges
        corners = 0.05 * np.array([[1, 0, 1], [1, 0, -1], [-1, 0, 1], [-1, 0, -1]]) * size
        held = p.elbows[:, :1] * (1, 0, 1) + 0.26 * FORWARD
        parts.append(blob(held + corners, *size * (0.075, 0.19, 0.075)))
    if "ub" in tags:
        top = p.wrists[:, 1] * (1, 0.5, 0) + p.head * UP + 0.3 * size[2] * UP - 0.1 * FORWARD
        parts += [_limb(p.wrists[:, 1], top - 0.05 * UP, 0.01), blob(top, 0.45 * size[0], 0.45 * size[0], 0.1)]
    return join(parts)


def skeleton(p: Pose) -> np.ndarray:
    """SMPL's 24 joints in its order, centred on the pelvis: (frames, 24, 3)."""
    lower, middle, upper = (p.pelvis + share * (p.neck - p.pelvis) for share in (0.2, 0.45, 0.65))
    collars, hands = (p.shoulders + p.neck[:, None]) / 2, p.wrists + 0.3 * (p.wrists - p.elbows)
    joints = [p.pelvis, p.hips, lower, p.knees, middle, p.ankles, upper, p.toes, p.neck, collars, p.head]
    joints += [p.shoulders, p.elbows, p.wrists, hands]
    return np.concatenate([joint.reshape(len(joint), -1, 3) for joint in joints], axis=1) - p.pelvis[:, None]


def smpl_vectors(traits: Traits, p: Pose, headings: np.ndarray) -> np.ndarray:
    """Vectors shaped like SMPL's: 24 × 3 joint rotations, 10 shape values and 3 of position: (frames, 85)."""
    rotations = np.zeros((len(headings), 24, 3))
    rotations[:, 0, 2] = np.angle(np.exp(1j * headings))
    rotations[:, 3, 1] = traits["lean"]
    rotations[:, [[1, 2], [4, 5], [16, 17], [18, 19]], 1] = p.angles
    shape = [(traits[name] - mean) / spread for name, (mean, spread, _) in list(TRAITS.items())[:10]]
    return np.hstack([rotations.reshape(-1, 72), np.tile(shape, (len(headings), 1)), p.pelvis])
