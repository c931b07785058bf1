"""What each command does with its arguments. Those that need torch import it themselves, since that takes seconds."""

import io
from argparse import Namespace
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

import lidargaitbench as gait

from . import layouts, protocols
from .cache import write_bytes
from .errors import DataError, GaitError
from .formats import load_npz
from .progress import is_leader, say
from .walks import LAYOUTS, Dataset


def _data(args: Namespace, scale: str | None = None) -> Dataset:
    if args.data is None:
        return gait.simulated(scale=scale or "small")
    return gait.dataset(args.data, args.split, unit=args.unit, up=args.up, cache=args.cache)


def reproduce(args: Namespace) -> None:
    if args.list:
        from .tables import NUMBERS, TABLES

        numbers = {name: f" (or {number})" for number, name in NUMBERS.items()}
        for name, table in TABLES.items():
            data = " or ".join(LAYOUTS[layout] for layout in table.layouts)
            print(f"{name}{numbers.get(name, '')}: {table.title}, on {data}")
            print(f"    {'; '.join(row.name for row in table.rows)}")
        return
    same = ("split", "scale", "rows", "retrain", "seeds", "unit", "up", "device", "dry_run", "out", "cache")
    options = {name: getattr(args, name) for name in same}
    gait.reproduce(
        args.table,
        args.data,
        checkpoints=dict(args.checkpoint),
        subsets=dict(args.subset),
        command=args.line,
        **options,
    )


def check(args: Namespace) -> int:
    from . import survey

    text, unusable = survey.check(_data(args))
    print(text)
    return 1 if unusable else 0


def simulate(args: Namespace) -> None:
    gait.simulate(args.folder, args.like, args.scale, args.seed)


def train(args: Namespace) -> None:
    same = ("scale", "steps", "batch", "lr", "seed", "init", "device", "cache", "dry_run")
    out = args.out or Path("runs") / args.model
    gait.train(args.model, _data(args, args.scale), out, **{name: getattr(args, name) for name in same})


def evaluate(args: Namespace) -> None:
    from . import outputs, reproducing
    from .report import text

    result = reproducing.score_checkpoint(args.weights, _data(args), args.device, args.cache, args.line)
    if is_leader():
        print(text(result))
        if args.out:
            outputs.write(result, Path(args.out))


def report(args: Namespace) -> None:
    from . import outputs

    folder = Path(args.folder).expanduser()
    page = Path(args.out).expanduser() if args.out else folder / outputs.REPORT
    outputs.rebuild(folder, page)
    say(f"Written to {page}.")


def _labels(walks: Sequence[str]) -> dict[str, Any]:
    """What `score` needs, where the walks lie in <subject>/<condition>/<view> or <subject>/<walk>."""
    paths = [path if path.is_dir() else path.with_suffix("") for path in (Path(walk).absolute() for walk in walks)]
    subject, condition, view = np.array([("", "", *path.parts)[-3:] for path in paths]).T
    if any(protocols.GALLERY_CONDITION in name.lower() for name in condition):
        return {"subject": subject, "condition": condition, "view": view}
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*(p.parts for p in paths), strict=False))))
    below = [path.parts[shared:] for path in paths]
    if {len(parts) for parts in below} not in ({2}, {3}):
        return {}
    first = {parts[0]: parts[1] for parts in reversed(below)}
    return {"subject": [parts[0] for parts in below], "is_gallery": [first[parts[0]] == parts[1] for parts in below]}


def embed(args: Namespace) -> None:
    embeddings = gait.embed(gait.load(args.weights), _sources(args.walks, args), args.device)
    buffer, labels = io.BytesIO(), _labels(args.walks)
    np.savez(buffer, embeddings=embeddings, walk=np.array(args.walks), **labels)
    write_bytes(Path(args.out), buffer.getbuffer())
    say(f"Wrote embeddings of shape {embeddings.shape} to {args.out}, with {', '.join(['walk', *labels])}.")


def _sources(walks: Sequence[str], args: Namespace) -> list[layouts.Files]:
    return [layouts.walk_at(Path(walk), args.unit, args.up) for walk in walks]


def identify(args: Namespace) -> None:
    model, root = gait.load(args.weights), Path(args.gallery)
    gallery = {
        subject.name: [
            layouts.Files("own", {"points": paths}, args.unit, args.up) for _, paths in layouts.own_walks(subject)
        ]
        for subject in layouts.subfolders(root)
    }
    if not any(gallery.values()):
        raise DataError(f"{root}: the gallery is empty. It should hold <subject>/<walk>.")
    matches = gait.identify(model, _sources(args.walks, args), gallery, max(args.top, 1), args.device)
    for walk, nearest in zip(args.walks, matches, strict=True):
        print(f"{walk}: {', '.join(f'{subject} ({distance:.3f})' for subject, distance in nearest)}")


def score(args: Namespace) -> None:
    arrays = load_npz(Path(args.file))
    if missing := [name for name in ("embeddings", "subject") if name not in arrays]:
        raise DataError(f"{args.file}: it has no `{missing[0]}`, only {', '.join(arrays) or 'nothing'}.")
    labels: dict[str, Any] = {name: arrays.get(name) for name in ("subject", "condition", "view", "is_gallery")}
    allowed = ["official", "pooled"] if "condition" in arrays and "view" in arrays else []
    allowed += ["gallery-probe"] if "is_gallery" in arrays else []
    for protocol in [args.protocol] if args.protocol else allowed or ["official"]:
        try:
            scores = protocols.measure(arrays["embeddings"], **labels, protocol=protocol, names=arrays.get("walk"))
        except GaitError as error:
            raise DataError(f"{args.file}: {error}") from error
        left_out = f"; {scores.left_out:,} more have no gallery walk" if scores.left_out else ""
        print(f"{args.file}, {protocol} protocol: {scores.probes:,} probes{left_out}")
        print(f"{'':<10}{'Rank-1':>8}{'95% interval':>16}{'Rank-5':>8}{'mAP':>8}")
        for column, figures in scores.values.items():
            interval = "{:.1f} to {:.1f}".format(*protocols.interval(scores.draws[column]["rank1"]))
            print(f"{column:<10}{figures['rank1']:>8.2f}{interval:>16}{figures['rank5']:>8.2f}{figures['mAP']:>8.2f}")


def show(args: Namespace) -> None:
    from .plots import draw_walk

    (source,) = _sources([args.walk], args)
    draw_walk(source.read("points"), gait.voxelize(source), args.walk, Path(args.out))
