"""Every table, as data: its rows, its columns and what the papers print."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from . import controls
from .errors import GaitError
from .protocols import CONDITIONS

Changes = Mapping[str, Any]


class Column(NamedTuple):
    label: str
    probes: str = "Overall"
    metric: str = "rank1"


@dataclass(frozen=True)
class Row:
    """A method, and its published figures by protocol, in the order of the table's columns."""

    name: str
    model: Any = None  # a model's name, a module or its class; or a function from a walk's frames to an embedding
    published: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    unclear: tuple[str, ...] = ()  # published columns whose averaging is not known
    recipe: str | None = None
    tuning: Changes = field(default_factory=dict)  # of the recipe
    changes: Changes = field(default_factory=dict)  # of the preprocessing
    only: tuple[str, ...] = ()  # the layouts that the row is for, if not all


@dataclass(frozen=True)
class Step:
    """One point of a sweep."""

    label: str = ""
    tuning: Changes = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    test_changes: Changes = field(default_factory=dict)  # of the test walks alone
    variant: str = ""  # appended to the model's name

    @property
    def trains(self) -> bool:
        return bool(self.tuning or self.changes or self.variant)


@dataclass(frozen=True)
class Table:
    title: str
    rows: tuple[Row, ...]
    columns: tuple[Column, ...] = (Column("Overall"),)
    layouts: tuple[str, ...] = ("sustech1k",)
    notes: tuple[str, ...] = ()
    axis: str = ""  # what a sweep varies
    steps: tuple[Step, ...] = (Step(),)
    gap: str | None = None  # the row whose two protocols are compared under the table
    matrices: bool = False
    costs: bool = False
    paired: bool = False


BOTH = ("sustech1k", "freegait")
BY_CONDITION = (*(Column(name, name) for name in CONDITIONS), Column("Overall"))
VIEWS = Column("Views", "Views")
RANKS = (Column("Rank-1"), Column("Rank-5", metric="rank5"), Column("mAP", metric="mAP"))
GAITCLOUD, LIDARGAIT = Row("GaitCloud", "gaitcloud"), Row("LidarGait", "lidargait")
HMRNET, GAITBASE = Row("HMRNet", "hmrnet"), Row("GaitBase", "gaitbase", recipe="adam")
# A sweep that changes the points must project its own views, so its network is trained on such views too.
PROJECTED = replace(LIDARGAIT, changes={"shipped_views": False})
HEIGHT, VELOCITY = Row("Height alone", controls.height), Row("Velocity alone", controls.velocity, only=("lreid",))
NON_ROTATED = {"rotate": False}
SUBSETS = ("Cross views", "Night")


def _official(row: Row, *figures: float, unclear: tuple[str, ...] = ()) -> Row:
    return replace(row, published={"official": figures}, unclear=unclear)


def _pooled(row: Row, *figures: float, unclear: tuple[str, ...] = ()) -> Row:
    return replace(row, published={"pooled": figures}, unclear=unclear)


def _free(row: Row, *figures: float) -> Row:
    return replace(row, published={"gallery-probe": figures})


def _both(row: Row, freegait: tuple[float, ...], sustech1k: tuple[float, ...]) -> Row:
    return replace(row, published={"gallery-probe": freegait, "official": sustech1k})


def _ablation(name: str, model: str, variance: float, view: float, changes: Changes | None = None) -> Row:
    return _pooled(Row(name, model, changes=changes or {}), variance, view, unclear=("Variance",))


# fmt: off
TABLES = {
    "gaitcloud-1": Table(
        "GaitCloud's Table 1: rank-1 by condition",
        (
            _official(Row("GaitBase", "gaitbase"),
                      81.46, 77.48, 49.60, 75.77, 75.55, 76.66, 81.40, 25.92, 76.12, 64.53, unclear=("Views",)),
            _pooled(Row("LidarGait (Reprod.)", "lidargait-reprod"),
                    84.45, 82.84, 64.58, 81.11, 48.66, 70.06, 87.93, 83.84, 77.99, 83.05, unclear=("Overall",)),
            _official(LIDARGAIT, 91.80, 88.64, 74.56, 89.03, 67.50, 80.86, 94.53, 90.41, 86.77, 87.24),
            _pooled(GAITCLOUD,
                    89.82, 90.30, 79.17, 89.65, 85.79, 89.02, 94.39, 90.62, 89.20, 93.10, unclear=("Overall",)),
        ),
        (*BY_CONDITION, VIEWS),
        gap="GaitCloud",
    ),
    "gaitcloud-2": Table(
        "GaitCloud's Table 2: ablations, rank-1",
        (
            _official(LIDARGAIT, 86.77, 87.24),
            _ablation("Baseline", "gaitcloud-baseline", 89.19, 92.30),
            _ablation("Baseline + LE", "gaitcloud-le", 88.99, 92.73),
            _ablation("Baseline + LE + HCP", "gaitcloud", 89.20, 93.10),
            _ablation("Baseline, non-rotated", "gaitcloud-baseline", 76.97, 70.95, NON_ROTATED),
            _ablation("Baseline + LE, non-rotated", "gaitcloud-le", 84.71, 83.78, NON_ROTATED),
            _ablation("Baseline + LE + HCP, non-rotated", "gaitcloud", 89.71, 90.71, NON_ROTATED),
            _ablation("3D-LidarGait", "3d-lidargait", 89.37, 93.17),
        ),
        (Column("Variance"), Column("View", "Views")),
        notes=("Variance is measured as Overall. HMRNet's Table 2 is --table hmrnet-2.",),
    ),
    "gaitcloud-fig7": Table(
        "GaitCloud's Figure 7: rank-1 across views",
        (_official(LIDARGAIT, 87.24), _pooled(GAITCLOUD, 93.10)),
        (VIEWS,),
        notes=("The paper: about 90 on the one-way paths. It prints no cell values.",),
        matrices=True,
    ),
    "gaitcloud-fig8a": Table(
        "GaitCloud's Figure 8a: rank-1 by frames in training and testing",
        (LIDARGAIT, GAITCLOUD),
        notes=("The paper: both rise with frames, and GaitCloud leads at each.",),
        axis="Frames",
        steps=tuple(Step(str(n), {"frames": n}, {"window": n}, {"test_frames": n}) for n in (1, 5, 10, 20, 30)),
    ),
    "gaitcloud-fig8b": Table(
        "GaitCloud's Figure 8b: rank-1 with noise on the test walks",
        (PROJECTED, GAITCLOUD),
        notes=("The paper: GaitCloud is robust up to 0.03 m on its axis, which is 1.73 times the one here.",),
        axis="Noise on each axis (m)",
        steps=tuple(Step(f"{mm / 1000:g}", test_changes={"noise": mm / 1000}) for mm in (0, *range(5, 100, 10))),
    ),
    "gaitcloud-blocks": Table(
        "GaitCloud's section 5.2: rank-1 with fewer residual blocks",
        (
            Row("Baseline", "gaitcloud-baseline", recipe="gaitcloud-blocks"),
            Row("LE + HCP", "gaitcloud", recipe="gaitcloud-blocks"),
        ),
        (Column("Variance"), Column("View", "Views")),
        notes=("The paper: stable down to 2 blocks; with 1, LE + HCP leads by 4.95 in View.",),
        axis="Blocks",
        steps=(Step("4"), *(Step(size[0], variant=f"-{size}") for size in ("3-blocks", "2-blocks", "1-block"))),
    ),
    "gaitcloud-cost": Table(
        "GaitCloud's costs for one walk",
        (LIDARGAIT, GAITCLOUD, Row("3D-LidarGait", "3d-lidargait")),
        notes=(
            "Costs are for this scale's networks on this machine, with 10 frames for those that take frames.",
            "The paper: 3D-LidarGait costs about 7 times GaitCloud.",
        ),
        costs=True,
    ),
    "beams": Table(
        "Rank-1 with fewer beams in the test walks",
        (PROJECTED, GAITCLOUD),
        notes=("GaitCloud's section 6 names this limitation, and measures nothing.",),
        axis="Beams",
        steps=tuple(Step(str(128 // k), test_changes={"beam_step": k}) for k in (1, 2, 4, 8)),
    ),
    "hmrnet-2": Table(
        "HMRNet's Table 2: methods on both datasets",
        (
            _both(Row("GaitSet", "gaitset"), (57.13, 71.87, 64.01), (65.22, 84.91, 74.26)),
            _both(Row("GaitPart", "gaitpart"), (52.26, 64.95, 58.54), (59.29, 80.79, 69.18)),
            _both(Row("GLN", "gln"), (52.21, 68.69, 60.01), (65.78, 84.76, 74.49)),
            _both(GAITBASE, (62.64, 75.30, 68.57), (77.50, 90.22, 83.44)),
            _both(Row("SMPLGait (SMPL)", "smplgait"), (53.39, 69.25, 60.93), (66.34, 85.08, 74.95)),
            _both(Row("SMPLGait (key points)", "smplgait-keypoints"), (57.97, 73.02, 65.12), (69.75, 86.68, 77.60)),
            _both(Row("GaitGraph", "gaitgraph"), (14.69, 27.81, 21.74), (2.09, 6.59, 5.27)),
            _both(Row("PointNet", "pointnet"), (42.48, 62.48, 52.05), (37.31, 65.01, 50.11)),
            _both(Row("PointMLP", "pointmlp"), (57.61, 76.68, 66.30), (68.86, 90.32, 78.55)),
            _both(LIDARGAIT, (74.15, 88.75, 80.66), (86.81, 95.98, 91.08)),
            _both(HMRNET, (80.76, 93.64, 86.53), (90.23, 97.54, 93.66)),
        ),
        RANKS,
        ("freegait", "sustech1k"),
    ),
    "hmrnet-3": Table(
        "HMRNet's Table 3: rank-1 by condition",
        (
            _official(GAITBASE, 83.09, 79.34, 50.95, 76.98, 77.34, 77.31, 83.46, 26.65, 77.50, 90.22),
            _official(Row("PointMLP", "pointmlp"),
                      76.03, 71.91, 57.09, 68.08, 58.29, 63.28, 79.25, 70.75, 68.86, 90.32),
            _official(LIDARGAIT, 91.91, 88.61, 75.27, 88.99, 67.55, 81.19, 94.73, 90.04, 86.81, 95.98),
            _official(HMRNET, 92.71, 92.34, 79.55, 90.27, 83.14, 86.19, 95.15, 90.35, 90.23, 97.54),
        ),
        (*BY_CONDITION, Column("Overall rank-5", metric="rank5")),
    ),
    "hmrnet-4": Table(
        "HMRNet's Table 4: ablations",
        (
            _free(Row("Range branch", "hmrnet-range"), 74.29),
            _free(Row("+ ACM", "hmrnet-acm"), 78.85),
            _free(Row("+ ACM + MAFE", "hmrnet-acm-mafe"), 80.28),
            _free(Row("+ ACM + MAFE + GSFE", "hmrnet"), 80.76),
        ),
        RANKS[:1],
        ("freegait",),
    ),
    "hmrnet-5": Table(
        "HMRNet's Table 5: rank-1 across views and at night",
        (_free(GAITBASE, 30.31, 30.83), _free(LIDARGAIT, 59.62, 73.33), _free(HMRNET, 68.47, 79.17)),
        tuple(Column(name, name) for name in SUBSETS),
        ("freegait",),
    ),
    "hmrnet-fig7": Table(
        "HMRNet's Figure 7: rank-1 by consecutive test frames",
        (GAITBASE, LIDARGAIT, HMRNET),
        layouts=("freegait",),
        notes=("The paper: HMRNet is already strong at 10 frames, and leads at every length.",),
        axis="Frames",
        steps=tuple(Step(str(n), test_changes={"test_frames": n}) for n in range(5, 35, 5)),
    ),
    "head-to-head": Table(
        "Head to head",
        (
            GAITCLOUD,
            _both(HMRNET, (80.76, 93.64, 86.53), (90.23, 97.54, 93.66)),
            _both(LIDARGAIT, (74.15, 88.75, 80.66), (86.81, 95.98, 91.08)),
            _both(Row("LidarGait++", "lidargait++"), (82.0,), (92.7, 98.2)),
            HEIGHT,
            VELOCITY,
        ),
        RANKS,
        BOTH,
        paired=True,
    ),
    "controls": Table(
        "Controls: what is recognised with no learning",
        (
            GAITCLOUD,
            HEIGHT,
            VELOCITY,
            Row("Raw volumes", controls.RawVolume, tuning={"steps": 0}, changes={"cell": 0.0625}),
            Row("Untrained GaitCloud", "gaitcloud", tuning={"steps": 0}),
        ),
        RANKS,
    ),
}
# fmt: on
NUMBERS = {"1": "gaitcloud-1", "2": "gaitcloud-2", "3": "hmrnet-3", "4": "hmrnet-4", "5": "hmrnet-5"}


def table_ids(choice: str | int) -> list[str]:
    wanted = str(choice).strip().lower()
    wanted = NUMBERS.get(wanted, wanted)
    if wanted != "all" and wanted not in TABLES:
        raise GaitError(f"There is no table {str(choice)!r}. Choose from: all, 1 to 5, {', '.join(TABLES)}.")
    return list(TABLES) if wanted == "all" else [wanted]
