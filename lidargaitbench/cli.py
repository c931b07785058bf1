"""The command line's arguments. Nothing heavy is imported until a command runs."""

import argparse
import ctypes
import gc
import io
import re
import shlex
import sys
from collections.abc import Callable, Sequence

from . import __version__
from .errors import GaitError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h
SCALES = ("tiny", "small", "paper")
WEIGHTS = "shipped weights such as gaitcloud-sim, a run's folder, or a checkpoint (OpenGait's too)"
WALK = "a folder of frames, or one .pkl, .npy or .npz file"


def _pair(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"expected NAME=FILE, not {text!r}")
    return name, path


def _batch(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)\s*[x×,*]\s*(\d+)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"expected subjects x walks of each, such as 8x4, not {text!r}")
    return int(match[1]), int(match[2])


def _shared() -> dict[str, argparse.ArgumentParser]:
    """The options that several commands take."""
    groups = {name: argparse.ArgumentParser(add_help=False) for name in ("units", "split", "device", "cache", "work")}
    units, split, device, cache, work = (group.add_argument for group in groups.values())
    units("--unit", type=str.lower, default="m", choices=("m", "cm", "mm"), help="of the points (default: m)")
    units("--up", type=str.lower, default="z", choices=("z", "y", "x", "-y"), help="the upward axis (default: z)")
    split("--split", metavar="FILE", help="JSON with TRAIN_SET and TEST_SET (default: the dataset's own)")
    device("--device", help="cpu, cuda, cuda:1 and so on (default: a GPU if there is one)")
    cache("--cache", metavar="DIR", help="default: $LIDARGAITBENCH_CACHE, or else ~/.cache/lidargaitbench")
    work("--scale", type=str.lower, choices=SCALES, help="default: paper on real data, small on simulated")
    work("--dry-run", action="store_true", help="say what it would take in time, disk and memory, and stop")
    return groups


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lidargaitbench", description="Check and build on LiDAR gait recognition results.")
    parser.add_argument("--version", action="version", version=__version__)
    commands, shared = parser.add_subparsers(dest="command", required=True, metavar="COMMAND"), _shared()

    def command(name: str, summary: str, example: str, groups: str = "") -> Callable[..., object]:
        epilog, parents = f"example: lidargaitbench {name} {example}", [shared[group] for group in groups.split()]
        # With abbreviations, a slip such as --seed 3 would pass for --seeds 3.
        texts: dict = {"help": summary, "description": summary, "epilog": epilog}
        return commands.add_parser(name, parents=parents, allow_abbrev=False, **texts).add_argument

    add = command("reproduce", "Run a paper's table.", "--table 1", "work split units device cache")
    add("--table", metavar="ID", default="1", help="1 to 5, an id from --list, or all (default: 1)")
    add("--list", action="store_true", help="list the tables and their rows")
    add("--data", metavar="DIR", action="append", default=[], help="a dataset; may repeat (default: simulated)")
    add("--rows", metavar="NAME", nargs="+", default=[], help="only these rows, by their name or their model's")
    add("--retrain", action="store_true", help="train in place of using shipped weights; they go to OUT/checkpoints")
    add("--seeds", metavar="N", type=int, default=1, help="train each row N times, for a mean and a spread")
    add("--checkpoint", metavar="ROW=FILE", type=_pair, action="append", default=[], help="score these weights")
    add("--subset", metavar="COLUMN=FILE", type=_pair, action="append", default=[], help="a Table 5 column's probes")
    add("--out", metavar="DIR", default="results", help="for Markdown, CSV, LaTeX and JSON (default: results)")

    add = command("report", "Join tables that were run apart into one page, with their pictures.", "results")
    add("folder", metavar="DIR", help="with the tables' JSON files")
    add("--out", metavar="FILE.md", help="default: DIR/report.md")

    add = command("check", "Say what a dataset is, and what is odd in it.", "my-scans", "split units cache")
    add("data", metavar="DIR", help="the dataset; every file is read, and none is changed")

    add = command("simulate", "Write the simulated benchmark in a real layout.", "sim --scale tiny")
    add("folder", metavar="DIR", help="a new or empty folder")
    add("--like", type=str.lower, default="sustech1k", choices=("sustech1k", "freegait"), help="default: sustech1k")
    add("--scale", type=str.lower, default="small", choices=SCALES, help="default: small")
    add("--seed", type=int, default=0, help="another seed gives other people (default: 0)")

    example = "gaitcloud --data LReID --scale small"
    add = command("train", "Train a network; run it again to resume.", example, "work split units device cache")
    add("model", metavar="MODEL", type=str.lower, help="gaitcloud, hmrnet, lidargait, lidargait++, gaitbase and more")
    add("--data", metavar="DIR", help="the dataset (default: simulated)")
    add("--out", metavar="DIR", help="the run's folder (default: runs/MODEL)")
    add("--steps", type=int, help="the schedule stretches to fit (default: the recipe's)")
    add("--batch", type=_batch, metavar="PxK", help="subjects x walks of each, such as 8x4")
    add("--lr", type=float, help="the highest learning rate")
    add("--seed", type=int, default=0, help="of the initial weights and the batches (default: 0)")
    add("--init", metavar="WEIGHTS", help="start from these weights")

    example = "runs/gaitcloud --data LReID"
    add = command("evaluate", "Score weights on a dataset's test set.", example, "split units device cache")
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("--data", metavar="DIR", help="the dataset (default: simulated)")
    add("--out", metavar="DIR", help="also write Markdown, CSV, LaTeX and JSON here")

    add = command("embed", "Embed walks.", "gaitcloud-sim walk1 walk2 --out walks.npz", "units device")
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("walks", metavar="WALK", nargs="+", help=WALK)
    add("--out", metavar="FILE.npz", required=True, help="gets `embeddings`, and labels taken from the paths")

    example = "gaitcloud-sim --gallery people walk1"
    add = command("identify", "Name the nearest subjects in a gallery.", example, "units device")
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("walks", metavar="WALK", nargs="+", help=WALK)
    add("--gallery", metavar="DIR", required=True, help="a folder of <subject>/<walk>")
    add("--top", type=int, default=3, help="how many subjects to show (default: 3)")

    add = command("score", "Score embeddings made anywhere.", "embeddings.npz")
    add("file", metavar="FILE.npz", help="with embeddings and subject, and either condition and view, or is_gallery")
    add("--protocol", choices=("official", "pooled", "gallery-probe"), help="default: each that the labels allow")

    add = command("show", "Draw a walk, its gait volume and its range view.", "walk1 --out walk.png", "units")
    add("walk", metavar="WALK", help=WALK)
    add("--out", metavar="FILE.png", required=True, help="the picture")
    return parser


def _reuse_freed_memory() -> None:
    """glibc hands freed memory back to the system, and paging it in again takes a sixth of a narrow network's step."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(argv)
    arguments.line = shlex.join(["lidargaitbench", *argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name with accents must not stop an ASCII console
    _reuse_freed_memory()
    # Importing torch makes a great many objects that live to the end. Searching them for garbage is wasted time.
    gc.set_threshold(100_000)
    try:
        from . import commands

        return getattr(commands, arguments.command)(arguments) or 0
    except GaitError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"error: {f'{error.filename}: {error.strerror}' if error.filename else error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nStopped. The same command resumes.", file=sys.stderr)
        return 130
    return 1
