"""What a set of jobs will cost, timed on a few walks on this machine before the work starts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn

from . import devices, memory
from .arrays import spread
from .batches import Arrays, for_testing, frame_count, pick, stack, to_network
from .cache import Ragged, require_space
from .inference import Embedder
from .inputs import Preparation
from .jobs import NetworkJob
from .progress import say, tracked
from .runs import Run
from .training import checked
from .workers import cores

SAMPLE = 4
QUICK_SECONDS = 1.0  # a whole batch is timed if it would take no longer than this


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """The second call, since the first also sets up its kernels."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    return time.perf_counter() - start


def example(jobs: list[Preparation]) -> Arrays | None:
    """The stored inputs of a walk of middling length."""
    walks = ({job.name: job.make(walk)[0] for job in jobs} for walk in spread(jobs[0].walks, 16))
    usable = sorted((walk for walk, _ in zip(filter(frame_count, walks), range(3), strict=False)), key=frame_count)
    return usable[len(usable) // 2] if usable else None


def embedding_seconds(model: nn.Module, walk: Arrays, device: torch.device) -> float:
    embedder = Embedder(model, device)
    walks = [walk] * embedder.batch_size(walk)
    return seconds_of(lambda: embedder.batch(walks), device) / len(walks)


def _step_cost(run: Run, stored: Arrays, batch: int, device: torch.device) -> tuple[float, int]:
    """Seconds and bytes for one training step, in this device's own precision: emulated bfloat16 takes minutes."""
    bfloat16 = devices.has_bfloat16(device)
    model, walk = run.untrained().to(device).train(), pick(stored, np.arange(run.recipe.frames) % frame_count(stored))

    def timed(walks: int) -> float:
        inputs = to_network(stack([walk] * walks), device)

        def step() -> None:
            with devices.precision(device, bfloat16):
                embeddings = model(**inputs)
            checked(embeddings, walks).float().sum().backward()

        return seconds_of(step, device) * batch / walks

    needed = memory.training_bytes(model, to_network(stack([walk] * 2), device), batch, bfloat16)
    seconds = timed(2)
    return timed(batch) if seconds < QUICK_SECONDS * 4 or device.type != "cpu" else seconds, needed


@dataclass
class Plan:
    device: torch.device
    lines: list[str] = field(default_factory=list)
    seconds: float = 0.0
    disk: float = 0.0
    _seen: set[object] = field(default_factory=set)
    _scratch: float = 0.0

    def _is_new(self, key: object) -> bool:
        return key not in self._seen and not self._seen.add(key)  # type: ignore[func-returns-value]

    def _add(self, what: str, seconds: float, disk: float) -> None:
        self.lines.append(f"  {what}: {duration(seconds)}, {size(disk)}")
        self.seconds, self.disk = self.seconds + seconds, self.disk + disk

    def _preparation(self, job: Preparation, cache: Path) -> tuple[float, float]:
        if not job.walks or Ragged.find(job.path(cache), verify=False):
            return 0, 0
        sample = spread(job.walks, SAMPLE)
        job.make(sample[0])
        start = time.perf_counter()
        stored = sum(job.make(walk)[0].nbytes for walk in sample)
        factor = len(job.walks) / len(sample)
        return (time.perf_counter() - start) * factor / cores(), stored * factor

    def _prepare(self, jobs: list[Preparation], role: str, cache: Path) -> None:
        for job in jobs:
            if self._is_new(job.key) and any(cost := self._preparation(job, cache)):
                self._add(f"prepare {job.name} of {len(job.walks):,} {role} walks", *cost)

    def train(self, run: Run) -> Path | None:
        """Add what is left of a run. Returns its weights if nothing is."""
        done, final = run.progress()
        if final or not self._is_new((run.settings, id(run.data))) or not run.recipe.steps:
            return final
        self._prepare(run.preparations, "training", run.cache)
        if stored := example(run.preparations):
            recipe = run.recipe
            subjects = min(recipe.batch[0], len({walk.subject for walk in run.data.train}))
            walks = max(subjects * recipe.batch[1] // devices.processes(), 2)
            with torch.random.fork_rng(devices=[]):
                seconds, needed = _step_cost(run, stored, walks, self.device)
            weights = 4 * sum(value.numel() for value in run.untrained().state_dict().values())
            precision = "bfloat16" if devices.has_bfloat16(self.device) else "float32"
            self._add(
                f"train {run.name} on {run.data.label}, {recipe.steps - done:,} steps "
                f"of {subjects} x {recipe.batch[1]} ({recipe.optimiser}, rate {recipe.lr:g}; "
                f"{size(needed)} of memory in {precision})",
                seconds * (recipe.steps - done),
                weights * (4 + recipe.snapshots),
            )
        return None

    def score(self, job: NetworkJob) -> None:
        run = job.run
        final = job.given or self.train(run)
        if final and job.embeddings_path(final, self.device).exists():
            return
        inputs = tuple(part.key for part in job.preparations)
        if not self._is_new((final or run.settings, inputs, job.preprocessing.test_frames)):
            return
        seconds = 0.0
        if job.keep_inputs:
            self._prepare(job.preparations, "test", job.cache)
        else:
            seconds, stored_bytes = np.sum([self._preparation(part, job.cache) for part in job.preparations], axis=0)
            self._scratch = max(self._scratch, stored_bytes)
        if stored := example(job.preparations):
            model, count = run.load(final) if final else run.untrained(), len(job.data.test)
            walk = for_testing(stored, job.data.test[0], job.preprocessing.test_frames)
            seconds += count * embedding_seconds(model, walk, self.device)
            disk = count * Embedder(model, self.device).batch([walk]).nbytes
            changed = "".join(f", {name} {value}" for name, value in job.test_changes.items())
            changed += "" if run.recipe.steps else ", untrained"
            self._add(f"embed {count:,} walks with {run.name}{changed}", seconds, disk)

    def announce(self, cache: Path, dry_run: bool) -> None:
        if self.lines:
            heading = f"To do on {devices.describe(self.device)}, with the estimated time and disk:"
            total = f"In all: about {duration(self.seconds)}, and {size(self.disk + self._scratch)} in {cache}."
            if self.device.type == "cpu" and self.seconds > 86400:
                total += " The paper scale needs a GPU; --scale small suits a CPU."
            say("\n".join([heading, *self.lines, total]))
            require_space(cache, self.disk + self._scratch)
        elif dry_run:
            say(f"Nothing to prepare or train: it is all in {cache}.")


def plan_for(jobs: Sequence[NetworkJob], device: torch.device) -> Plan:
    plan = Plan(device)
    for job in tracked(jobs, "Estimating", "jobs"):
        plan.score(job)
    return plan


def costs(job: NetworkJob, model: nn.Module, device: torch.device) -> dict[str, float]:
    """What it takes to embed one walk, of 10 frames where the network takes frames."""
    stored = example(job.preparations)
    assert stored is not None
    walk = for_testing(stored, job.data.test[0], 10)
    return {
        "Input kB": sum(array.nbytes for array in walk.values()) / 1e3,
        "M parameters": sum(parameter.numel() for parameter in model.parameters()) / 1e6,
        "GFLOP": memory.flops(model, to_network(stack([walk]), torch.device("cpu"))) / 1e9,
        "ms": 1e3 * embedding_seconds(model, walk, device),
    }
