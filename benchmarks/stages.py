"""Time each stage at paper scale, beside the authors' code where a checkout of it is given.

python benchmarks/stages.py [--opengait DIR] [--gaitcloud DIR] [--lreid DIR] [--device cuda] [--only WORD...]
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
import torch

import lidargaitbench as gait
from lidargaitbench import batches, devices, inference, points, protocols, recipes, training, winograd
from lidargaitbench.progress import tracked

FRAMES = 20
PEER_OF = {"gaitcloud": "gaitcloud", "lidargait": "opengait", "lidargait++": "opengait"}


class Case(NamedTuple):
    label: str
    units: int  # frames, walks or steps in one call
    ours: Callable
    theirs: Callable | None = None
    plain: Callable | None = None


def walks(lreid):
    """Walks of 20 frames, from the fewest points that SUSTech1K has to many more than its most."""
    rng = np.random.default_rng(0)
    scans = (walk.read() for walk in gait.simulated(seed=3).test if walk.view == "045")
    usual = next(scan for scan in scans if len(scan) >= FRAMES)[:FRAMES]
    yield "43 points", [frame[rng.choice(len(frame), 43, replace=False)] for frame in usual]
    yield f"{np.mean([len(frame) for frame in usual]):.0f} points", usual
    yield "10,000 points", [rng.choice(frame, 10_000) + rng.normal(0, 0.01, (10_000, 3)) for frame in usual]
    if lreid:
        yield "LReID", gait.dataset(lreid).test[0].read()[:FRAMES]


def voxelize(args, peer):
    for size, walk in walks(args.lreid):
        theirs = peer.get("gaitcloud") and partial(peer["gaitcloud"].voxelize, [f.astype(float) for f in walk])
        yield Case(f"Voxelize, {size}: a frame", FRAMES, partial(gait.voxelize, walk), theirs)


def range_views(args, peer):
    for size, walk in walks(args.lreid):
        theirs = peer.get("opengait") and partial(peer["opengait"].range_views, walk)
        yield Case(f"Range view, {size}: a frame", FRAMES, partial(gait.range_views, walk), theirs)


def sampling(args, peer):
    sets = gait.torch_dataset(gait.simulated(scale="tiny"), gait.build("lidargait++"), frames=FRAMES)[0][0]
    sets = sets["scaled_points"][..., :3].contiguous().to(args.device)
    for label, name, arguments in [
        ("Sampling 512 of 1,024", "farthest_points", (sets, 512)),
        ("Grouping 32 around each of 512", "nearest", (sets, sets[:, :512], 32)),
    ]:
        theirs = peer.get("opengait") and partial(getattr(peer["opengait"], name), *arguments)
        yield Case(f"{label}: a frame", FRAMES, partial(getattr(points, name), *arguments), theirs)


def _precision(args):
    return devices.precision(args.device, devices.has_bfloat16(args.device))


def _without_gradients(args, function, *arguments, **options):
    with torch.no_grad(), winograd.disabled(), _precision(args):
        return function(*arguments, **options)


def embedding(args, peer):
    data = gait.simulated(scale="tiny")
    for name in args.models:
        model, other = gait.build(name).eval(), peer.get(PEER_OF.get(name))
        prepared = gait.torch_dataset(data, model, "test")
        some = [batches.for_testing(prepared.stored(i), prepared.walks[i], 10) for i in range(0, 8 * args.walks, 8)]
        inputs = batches.to_network(batches.stack(some), args.device)
        ours = partial(inference.Embedder(model, args.device).batch, some)
        plain = partial(_without_gradients, args, copy.deepcopy(model).to(args.device), **inputs)
        theirs = other and partial(_without_gradients, args, other.embed, other.network(name).eval(), *inputs.values())
        yield Case(f"Embed, {name}: a walk", len(some), ours, theirs, plain)


def _batches(name, batch):
    model, recipe = gait.build(name), recipes.recipe_for(name, "paper", "sustech1k")
    data = gait.simulated(scale="small")
    data = replace(data, train=data.train[: 16 * (batch or recipe.batch)[0]])
    return model, batches.TrainingBatches(
        gait.torch_dataset(data, model), replace(recipe, batch=batch or recipe.batch), 0
    )


def training_step(args, peer):
    for name in args.models:
        # The published batches of the frame-based networks take a CPU minutes a step.
        model, source = _batches(name, (args.subjects, 2) if args.device.type == "cpu" else None)
        trainer, other = training.Trainer(model, source, args.device), peer.get(PEER_OF.get(name))
        inputs, labels = trainer.share(0)
        theirs = None
        if other:
            ready = *batches.to_network(inputs, args.device).values(), labels.to(args.device)
            theirs = partial(other.trainer(other.network(name), *ready), _precision(args))
        yield Case(f"Train, {name}: a step of {len(labels)} walks", 1, partial(trainer.step, inputs, labels), theirs)


def loading(args, peer):
    for name in args.models:
        _, source = _batches(name, None)
        yield Case(f"Load, {name}: a published batch", 20, lambda source=source: [source(step) for step in range(20)])


def scoring(args, peer):
    """As many walks as SUSTech1K's test set, with its share of gallery walks and of each condition."""
    rng, count = np.random.default_rng(0), 19_213
    shares = {"00-nm": 7900, "01-nm": 658, "01-bg": 1000, "01-cl": 432, "01-cr": 4400, "01-ub": 1000, "01-uf": 1102}
    shares |= {"01-oc": 588, "01-nt": 693, "02-cr-bg": 846, "02-cr-ub": 594}
    labels = {"subject": rng.integers(800, size=count), "condition": np.repeat(list(shares), list(shares.values()))}
    labels["view"] = rng.choice(protocols.VIEWS, count)
    people = rng.standard_normal((800, 256, 16), np.float32)
    embeddings = people[labels["subject"]] + 3 * rng.standard_normal((count, 256, 16), np.float32)
    for protocol, name in (("official", "opengait"), ("pooled", "gaitcloud")):
        theirs = peer.get(name) and partial(peer[name].score, embeddings, **labels)
        ours = partial(gait.score, embeddings, **labels, protocol=protocol)
        yield Case(f"Score {count:,} walks, {protocol}", 1, ours, theirs)


STAGES = {f.__name__: f for f in (voxelize, range_views, sampling, embedding, training_step, loading, scoring)}


def medians(case, args):
    """The forms take turns, so that a busy spell slows them all. The first turn only warms up."""
    forms = {name: [] for name in ("ours", "plain", "theirs") if getattr(case, name)}
    for _ in tracked(range(1 + args.rounds), case.label):
        for name, times in forms.items():
            start = time.perf_counter()
            getattr(case, name)()
            if args.device.type == "cuda":
                torch.cuda.synchronize()
            times.append((time.perf_counter() - start) / case.units)
    return {name: statistics.median(times[1:]) for name, times in forms.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--opengait", "--gaitcloud", "--lreid"):
        parser.add_argument(name, type=Path, metavar="DIR")
    parser.add_argument("--device")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--models", nargs="+", choices=gait.list_models(), default=list(PEER_OF))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--walks", type=int, default=4, choices=range(1, 12), help="embedded at once")
    parser.add_argument("--subjects", type=int, default=4, help="in a training batch on a CPU, with 2 walks of each")
    parser.add_argument("--float32", action="store_true", help="as on hardware without bfloat16")
    args = parser.parse_args()
    if args.float32:
        devices.has_bfloat16 = lambda device: False
    args.device = devices.choose_device(args.device)
    kinds = {"opengait": peers.OpenGait, "gaitcloud": peers.GaitCloudCode}
    peer = {name: kind(root, args.device) for name, kind in kinds.items() if (root := getattr(args, name))}
    print(f"{devices.describe(args.device)}, bfloat16 {devices.has_bfloat16(args.device)}, torch {torch.__version__}\n")
    print("| Stage | This kit (ms) | Plain form (ms) | Authors' code (ms) | Ratio |\n|---|--:|--:|--:|--:|")
    for name in args.only:
        for case in STAGES[name](args, peer):
            seconds = medians(case, args)
            cells = [
                f"{float(f'{1e3 * seconds[f]:.3g}'):,g}" if f in seconds else "" for f in ("ours", "plain", "theirs")
            ]
            ratio = f"{seconds['theirs'] / seconds['ours']:.1f}" if "theirs" in seconds else ""
            print(f"| {case.label} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
