"""Split files: which subjects train and which test. The official ones are fetched on demand, never invented."""

import hashlib
import http.client
import json
import urllib.request
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .cache import key_of, write_bytes
from .errors import DataError
from .progress import say
from .reading import MAX_SMALL_BYTES, read_small

SOURCE = "https://raw.githubusercontent.com/ShiqiYu/OpenGait/0efafd4779f127fbce34f22aff301bd82e923da5/datasets"
KEYS = ("TRAIN_SET", "TEST_SET", "GALLERY_SET", "PROBE_SET")


class Official(NamedTuple):
    name: str
    sha256: str
    content_key: str  # the same however the file was saved again
    test_walks: int
    all_walks: int


OFFICIAL = {
    "sustech1k": Official(
        "SUSTech1K",
        "8eab18537a85e1da5ff4ca94bbbf3ab6b9489ed91aac828abc5813141504a375",
        "9155c7d2131621e507edc476",
        19_213,
        25_223,
    ),
    "freegait": Official(
        "FreeGait",
        "799f974d18883a88dc26f4db25522f25ed571a66287e2367db2215f46453802b",
        "76af4d240eb1be97ae018df7",
        4_262,
        11_921,
    ),
}


class Split(NamedTuple):
    train: set[str]
    test: set[str]
    gallery: set[str]
    probes: set[str]
    simulated: dict[str, Any]  # what `simulate` wrote about itself

    @property
    def content_key(self) -> str:
        return key_of([sorted(names) for names in (self.train, self.test, self.gallery, self.probes)])


def read_split(path: Path) -> Split:
    try:
        content = {key.upper(): value for key, value in json.loads(read_small(path, "a list of names")).items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise DataError(f"{path}: a split file is a JSON object with TRAIN_SET and TEST_SET ({error}).") from error
    for key in KEYS:
        names = content.get(key, None if key in KEYS[:2] else [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise DataError(f'{path}: {key} must be a list of names in quotes, such as ["0001", "0002"].')
    train, test, gallery, probes = ({name.strip() for name in content.get(key, [])} for key in KEYS)
    if both := sorted(train & test):
        raise DataError(f"{path}: subject {both[0]} is in both TRAIN_SET and TEST_SET, which would flatter any score.")
    simulated = content.get("SIMULATED", {})
    if simulated and not (isinstance(simulated, dict) and {"identity", "scale", "night"} <= simulated.keys()):
        raise DataError(f"{path}: its SIMULATED entry was changed. Run `lidargaitbench simulate` again.")
    return Split(train, test, gallery, probes, simulated)


def read_names(path: Path) -> list[str]:
    """One name on each line."""
    lines = read_small(path, "a list of names").decode("utf-8-sig", errors="replace").splitlines()
    return [name for line in lines if (name := line.strip(' \t",;'))]


def local_split(layout: str, folders: Iterable[Path]) -> Path | None:
    wanted = f"{OFFICIAL[layout].name}.json".lower()
    return next((path for folder in folders for path in folder.glob("*.[jJ]*") if path.name.lower() == wanted), None)


def official_split(layout: str, root: Path, cache: Path) -> Path:
    official = OFFICIAL[layout]
    url, path = f"{SOURCE}/{official.name}/{official.name}.json", cache / "splits" / f"{official.name}.json"
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == official.sha256:
        return path
    advice = f"Get {url} and put it in {root}, or pass --split FILE."
    try:
        with urllib.request.urlopen(url, timeout=20) as response:
            content = response.read(MAX_SMALL_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(f"{root}: there is no split file, and downloading it failed ({error}). {advice}") from error
    if hashlib.sha256(content).hexdigest() != official.sha256:
        raise DataError(f"{root}: there is no split file, and the download had the wrong checksum. {advice}")
    write_bytes(path, content)
    say(f"Downloaded the official split to {path}.")
    return path


def seeded_split(subjects: Sequence[str], seed: int) -> Split:
    """Half of a user's own subjects train, and the rest test."""
    order = sorted(subjects, key=lambda subject: key_of(seed, subject))
    return Split(set(order[: len(order) // 2]), set(order[len(order) // 2 :]), set(), set(), {})
