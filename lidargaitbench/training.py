"""The one training loop, for every network, on one device or under torchrun."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from . import devices
from .batches import TrainingBatches, to_network
from .errors import GaitError, TrainingError
from .losses import Classifier, CompactClassifier, contrastive_loss, cross_entropy_loss, triplet_loss
from .progress import bar
from .recipes import Recipe
from .workers import in_order

SAVE_SECONDS = 120
CHECK_STEPS = 50  # looking at the loss makes a GPU wait, so it is done rarely
METRIC_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "triplet": triplet_loss,
    "contrastive": contrastive_loss,
}


def learning_rate(recipe: Recipe, step: int) -> float:
    progress = step / recipe.steps
    if recipe.schedule == "steps":
        return recipe.lr * 0.1 ** sum(step >= round(share * recipe.steps) for share in recipe.milestones)
    floor, warm_up = (min(1e-4, recipe.lr), 0.0) if recipe.schedule == "cosine" else (0.0, 0.15)
    if progress < warm_up:
        return recipe.lr * (0.04 + 0.96 * progress / warm_up)
    return floor + (recipe.lr - floor) * (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2


def checked(embeddings: Any, walks: int) -> Tensor:
    """A network's output as (n, channels, parts); (n, channels) is one part."""
    if not isinstance(embeddings, Tensor) or embeddings.ndim not in (2, 3) or len(embeddings) != walks:
        found = tuple(embeddings.shape) if isinstance(embeddings, Tensor) else type(embeddings).__name__
        raise GaitError(f"For {walks} walks a network must return ({walks}, channels, parts), but it gave {found}.")
    return embeddings if embeddings.ndim == 3 else embeddings[..., None]


class Objective(nn.Module):
    """A network with its classifier and its losses."""

    def __init__(self, network: nn.Module, recipe: Recipe, embedding: torch.Size, classes: int) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        classifier = CompactClassifier if recipe.compact_classifier else Classifier
        self.classifier = classifier(embedding[0], embedding[1], classes) if recipe.cross_entropy else nn.Identity()

    def forward(self, inputs: dict[str, Tensor], labels: Tensor, step: int) -> Tensor:
        recipe = self.recipe
        # Triplets are mined in the whole batch, however many processes share it.
        embeddings = devices.gather(checked(self.network(**inputs), len(labels) // devices.processes()))
        loss = METRIC_LOSSES[recipe.metric_loss](embeddings, labels) + vars(self.network).pop("penalty", 0)
        if recipe.cross_entropy:
            weight = recipe.cross_entropy * (step >= recipe.cross_entropy_from * recipe.steps)
            loss = loss + weight * cross_entropy_loss(self.classifier(embeddings), labels, recipe.cross_entropy_scale)
        return loss


def _optimiser(objective: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    options["fused"] = device.type in ("cpu", "cuda")
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(objective.parameters(), momentum=0.9, **options)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.optimiser](objective.parameters(), **options)


class Trainer:
    def __init__(self, network: nn.Module, batches: TrainingBatches, device: torch.device) -> None:
        self.batches, self.recipe, self.device, self.done = batches, batches.recipe, device, 0
        inputs, labels = batches(0)
        if len(labels) % devices.processes():
            raise GaitError(f"A batch of {len(labels)} walks cannot be shared by {devices.processes()} processes.")
        with torch.no_grad():
            example = network.to(device).eval()(**to_network({name: x[:2] for name, x in inputs.items()}, device))
        shape = checked(example, 2).shape[1:]
        if devices.processes() > 1 and device.type == "cuda":
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.objective = Objective(network, self.recipe, shape, len(batches.by_subject)).to(device).train()
        self.optimiser = _optimiser(self.objective, self.recipe, device)
        self.loss = DistributedDataParallel(self.objective) if devices.processes() > 1 else self.objective
        self.bfloat16 = devices.has_bfloat16(device)

    def state(self) -> dict[str, Any]:
        """What resuming needs, besides the network's weights."""
        classifier, optimiser = self.objective.classifier.state_dict(), self.optimiser.state_dict()
        return {"done": self.done, "classifier": classifier, "optimiser": optimiser}

    def resume(self, state: dict[str, Any]) -> None:
        self.done = state["done"]
        self.objective.classifier.load_state_dict(state["classifier"])
        self.optimiser.load_state_dict(state["optimiser"])

    def share(self, step: int) -> tuple[dict[str, Tensor], Tensor]:
        """This process's walks of a batch, and the labels of all."""
        inputs, labels = self.batches(step)
        inputs = {name: x.chunk(devices.processes())[devices.rank()] for name, x in inputs.items()}
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):  # a new thread starts on the first GPU
                return {name: x.pin_memory() for name, x in inputs.items()}, labels.pin_memory()
        return inputs, labels

    def step(self, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        torch.manual_seed(hash((self.batches.seed, self.done, devices.rank())))  # dropout must resume exactly too
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(self.recipe, self.done)
        self.optimiser.zero_grad()
        with devices.precision(self.device, self.bfloat16):
            loss = self.loss(to_network(inputs, self.device), labels.to(self.device, non_blocking=True), self.done)
        loss.backward()
        self.optimiser.step()
        self.done += 1
        return loss.detach()

    def _is_finite(self) -> bool:
        return all(bool(value.isfinite().all()) for value in self.objective.state_dict().values())

    def run(self, label: str, save: Callable[[], None]) -> None:
        """Train to the last step. `save` is called at each tenth and every two minutes, only while all is finite."""
        steps, saved_at, losses = self.recipe.steps, time.monotonic(), []
        with bar(label, steps, "steps", self.done) as shown:
            for batch in in_order(ThreadPoolExecutor(1), self.share, range(self.done, steps), ahead=4):
                losses.append(self.step(*batch))
                due = ends_share(self.done, steps, 10) or time.monotonic() - saved_at > SAVE_SECONDS
                if due or len(losses) == CHECK_STEPS:
                    mean, losses = torch.stack(losses).mean().item(), []
                    if not math.isfinite(mean) or (due and not self._is_finite()):
                        raise TrainingError(f"the loss was no longer finite by step {self.done:,}")
                    shown.set_postfix_str(f"loss {mean:.3f}", refresh=False)
                if due:
                    save()
                    saved_at = time.monotonic()
                shown.update()


def ends_share(done: int, steps: int, shares: int) -> bool:
    """Whether this step completes one of so many equal shares of the run."""
    return done * shares // steps > (done - 1) * shares // steps
