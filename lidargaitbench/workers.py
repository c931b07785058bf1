"""Long work, spread over the cores."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from .progress import bar

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK = 8
_inherited: list[Callable[[int], list]] = []  # how a forked worker gets its job without pickling it


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _adopt(job: Callable[[int], list]) -> None:
    _inherited[:] = [job]
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _run_inherited(start: int) -> list:
    return _inherited[0](start)


def in_order(pool: Executor, job: Callable[[Any], Result], items: range, ahead: int) -> Iterator[Result]:
    """Like `pool.map`, but never more than `ahead` results wait in memory."""
    waiting: deque[Future[Result]] = deque()
    with pool:
        for item in items:
            waiting.append(pool.submit(job, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def parallel(function: Callable[[Item], Result], items: Sequence[Item], label: str) -> Iterator[Result]:
    """`function` of each walk in order, on all cores."""

    def job(start: int) -> list[Result]:
        return [function(item) for item in items[start : start + CHUNK]]

    starts = range(0, len(items), CHUNK)
    workers = max(min(cores(), len(starts) // 4), 1)
    # Spawned processes would run an unguarded user's script again, so where fork is unsafe, threads do the work.
    if sys.platform == "linux" and workers > 1:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (job,))
        chunks = in_order(pool, _run_inherited, starts, 3 * workers)
    else:
        chunks = in_order(ThreadPoolExecutor(workers), job, starts, 3 * workers)
    with bar(label, len(items), "walks") as shown:
        for chunk in chunks:
            yield from chunk
            shown.update(len(chunk))
