"""Messages and progress bars, on stderr."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def is_leader() -> bool:
    """False in all but one of torchrun's processes."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_leader():
        tqdm.write(message, file=sys.stderr)


def bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    pause = 0.2 if sys.stderr.isatty() else 15  # a log file gets few lines
    options = {"mininterval": pause, "delay": pause, "leave": False, "smoothing": 0.05, "disable": not is_leader()}
    return tqdm(desc=label, total=total, initial=done, unit=f" {unit}", **options)


def tracked(items: Sequence[Item], label: str, unit: str = "walks") -> Iterator[Item]:
    with bar(label, len(items), unit) as shown:
        for item in items:
            yield item
            shown.update()
