"""The time and peak memory of each command, from an empty cache and on up to 25,000 walks. It needs Linux and 6 GB.

python benchmarks/commands.py SCRATCH_FOLDER [--only WORD...]
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np


def memory(pid):
    """Bytes that a process and its workers hold, with shared pages counted once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        workers = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
    except OSError:
        return 0
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:")) + sum(map(memory, workers))


def timed(line, label=None):
    start, peak = time.perf_counter(), 0
    with Path("log.txt").open("a") as log:
        process = subprocess.Popen([sys.executable, "-m", "lidargaitbench", *line.split()], stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(0.02 + (time.perf_counter() - start) / 30, 0.5))
    if process.returncode:
        sys.exit(f"{line} failed: see {Path('log.txt').absolute()}.")
    print(
        f"| `{line}`{f', {label}' if label else ''} | {time.perf_counter() - start:.3g} | {peak / 1e9:.1f} |",
        flush=True,
    )


def empty_cache():
    shutil.rmtree("cache", ignore_errors=True)


def simulated():
    if not Path("sim").exists():
        timed("simulate sim")


def table_1():
    timed("--help")
    empty_cache()
    timed("reproduce --table 1", "empty cache")
    timed("reproduce --table 1", "again")


def all_tiny():
    empty_cache()
    timed("reproduce --table all --scale tiny")
    for like in ("sustech1k", "freegait"):
        shutil.rmtree(like, ignore_errors=True)
        timed(f"simulate {like} --like {like} --scale tiny")
    empty_cache()
    timed("reproduce --table all --data sustech1k --data freegait --out on-disk")


def one_walk():
    simulated()
    shutil.copy(min(Path("sim").glob("*/*/*/*PCDs.pkl")), "walk.pkl")
    for path in sorted(Path("sim").glob("*/00-nm/000/*PCDs.pkl"))[:100]:
        (folder := Path("people", path.parts[1])).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / "walk.pkl")
    rng, numbers = np.random.default_rng(0), np.arange(2000)
    np.savez(
        "2000.npz",
        embeddings=rng.random((2000, 256, 16), np.float32),
        subject=numbers // 10,
        is_gallery=numbers % 10 == 0,
    )
    timed("show walk.pkl --out walk.png")
    timed("embed gaitcloud-sim walk.pkl --out walk.npz")
    timed("identify gaitcloud-sim walk.pkl --gallery people", "100 of them")
    timed("score 2000.npz")
    timed("reproduce --table all --dry-run")
    timed("train gaitcloud --data sim --steps 100 --out run")


def many_walks():
    """Test sets made of links to the simulation's point files, under new subjects' names."""
    simulated()
    tested = json.loads(Path("sim/SUSTech1K.json").read_text())["TEST_SET"]
    for count in (2_500, 25_000):
        shutil.rmtree(root := Path(f"{count}-walks"), ignore_errors=True)
        # In a fixed cycle, the evenly spaced sample that judges undertraining would be copies of two people.
        subjects = enumerate(np.random.default_rng(0).choice(tested, count))
        files = ((f"{n:05d}", path) for n, name in subjects for path in sorted(Path("sim", name).glob("*/*/*PCDs.pkl")))
        for subject, path in itertools.islice(files, count):
            (link := root.joinpath(subject, *path.parts[2:])).parent.mkdir(parents=True)
            os.link(path, link)
        split = {"TRAIN_SET": [], "TEST_SET": [folder.name for folder in root.iterdir()]}
        (root / "SUSTech1K.json").write_text(json.dumps(split))
        empty_cache()
        timed(f"check {root}")
        timed(f"evaluate gaitcloud-sim --data {root}")


GROUPS = {group.__name__: group for group in (table_1, all_tiny, one_walk, many_walks)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scratch", type=Path, help="a new folder, or one that this script made")
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
args = parser.parse_args()
args.scratch.mkdir(parents=True, exist_ok=True)
os.chdir(args.scratch)
if any(Path().iterdir()) and not Path("log.txt").exists():
    sys.exit(f"{args.scratch} holds other files, which might be overwritten.")
os.environ["LIDARGAITBENCH_CACHE"] = "cache"
print("| Command | Seconds | GB |\n|---|--:|--:|")
for name in args.only:
    GROUPS[name]()
