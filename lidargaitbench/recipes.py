"""How each network is trained: the published recipes, and the short one that stands in for them all."""

from dataclasses import dataclass, replace

from .errors import GaitError


@dataclass(frozen=True)
class Recipe:
    steps: int = 40_000
    batch: tuple[int, int] = (8, 8)  # subjects, and walks of each
    frames: int = 10
    ordered: bool = False  # consecutive frames, not a random set
    optimiser: str = "sgd"
    lr: float = 0.1
    weight_decay: float = 5e-4
    schedule: str = "steps"
    milestones: tuple[float, ...] = (0.5, 0.75)  # shares of the run at which the rate falls tenfold
    metric_loss: str = "triplet"
    cross_entropy: float = 1.0  # its weight
    cross_entropy_scale: float = 16.0
    cross_entropy_from: float = 0.0  # the share of the run after which it is added
    compact_classifier: bool = False
    rescale: float = 0.0  # the chance that a frame's points are scaled by 0.8 to 1.25
    mirror: float = 0.0  # the chance that a walk's points are mirrored in y
    snapshots: int = 0  # checkpoints kept along the way, to be scored beside the last

    def __post_init__(self) -> None:
        if self.steps < 0 or self.lr <= 0 or self.frames < 1 or len(self.batch) != 2 or min(self.batch) < 2:
            raise GaitError("Training needs 0 or more steps, a positive rate and a batch of at least 2x2.")


_GAITCLOUD = Recipe(75_000, (4, 2), ordered=True, milestones=(0.4, 0.7), cross_entropy=0.1, snapshots=10)
_ADAM = Recipe(50_000, optimiser="adam", lr=1e-3, milestones=(0.2, 0.6))
PUBLISHED = {
    "gaitcloud": _GAITCLOUD,
    "gaitcloud-blocks": replace(_GAITCLOUD, lr=0.05, snapshots=0),
    "lidargait-reprod": replace(_GAITCLOUD, milestones=(0.27, 0.5), snapshots=0),
    "lidargait": Recipe(),
    "hmrnet": Recipe(ordered=True),
    "lidargait++": Recipe(
        batch=(32, 4), schedule="cosine", cross_entropy=0.1, cross_entropy_scale=31.0, rescale=1.0, mirror=0.15
    ),
    "adam": _ADAM,
    "gaitset": replace(_ADAM, cross_entropy=0.0),
    "gaitpart": replace(_ADAM, cross_entropy=0.0, ordered=True),
    "gln": replace(_ADAM, cross_entropy=0.1, cross_entropy_from=0.5, compact_classifier=True),
    "smplgait": replace(_ADAM, cross_entropy=0.1),
    "gaitgraph": replace(_ADAM, metric_loss="contrastive", cross_entropy=0.0, ordered=True),
}
_ON_FREEGAIT = {
    name: replace(recipe, batch=(16, 4)) if recipe.batch == (8, 8) else recipe for name, recipe in PUBLISHED.items()
} | {"lidargait++": replace(PUBLISHED["lidargait++"], steps=80_000, rescale=0.2, mirror=0.1)}

# The models that have no recipe under their own name.
_USERS = {
    "gaitcloud": ("gaitcloud-baseline", "gaitcloud-le", "3d-lidargait"),
    "gaitcloud-blocks": tuple(
        f"gaitcloud{kind}-{depth}" for kind in ("", "-baseline") for depth in ("3-blocks", "2-blocks", "1-block")
    ),
    "lidargait": ("gaitbase",),
    "hmrnet": ("hmrnet-range", "hmrnet-acm", "hmrnet-acm-mafe"),
    "adam": ("pointnet", "pointmlp"),
    "smplgait": ("smplgait-keypoints",),
}
_RECIPE_OF = {model: recipe for recipe, models in _USERS.items() for model in models}
OWN_NETWORK = "hmrnet"  # LidarGait's recipe with the frames in order, which suits any network
TEST_FRAMES = {"lidargait-reprod": 10}

# Narrow networks keep their losses and their frame order, and share one optimiser and one budget. They are far from
# overfitting, so they do without augmentation.
_SHORT = {"small": (1600, (8, 4), 4), "tiny": (6, (4, 2), 2)}
_SHORT_FRAMES = {
    "3d-lidargait": 2,  # each of its frames costs a whole GaitCloud
    "lidargait++": 8,  # its frames are cheap, and each says little
    "gaitgraph": 10,  # its kernels span 9
}


def recipe_for(model: str, scale: str, layout: str, name: str | None = None) -> Recipe:
    """The recipe `name`, by default the model's own, as it is at this scale and on this dataset."""
    recipe = (_ON_FREEGAIT if layout == "freegait" else PUBLISHED)[name or _RECIPE_OF.get(model, model)]
    if scale == "paper":
        return recipe
    steps, batch, frames = _SHORT[scale]
    short = replace(recipe, steps=steps, batch=batch, frames=_SHORT_FRAMES.get(model, frames))
    short = replace(short, snapshots=0, rescale=0.0, mirror=0.0)
    return replace(short, optimiser="adamw", lr=3e-3, weight_decay=0.05, schedule="one-cycle", milestones=())
