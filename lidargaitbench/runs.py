"""A training run, keyed by everything that decides its result: found if it exists, resumed if it was begun."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import devices, leaks, models, weights
from .batches import PreparedWalks, TrainingBatches
from .cache import Ragged, key_of
from .designs import design_of
from .errors import DataError, GaitError, TrainingError
from .inputs import Preparation, Preprocessing, obstacle, preparations, representation
from .progress import is_leader, say
from .recipes import OWN_NETWORK, TEST_FRAMES, Recipe, recipe_for
from .training import Trainer, ends_share
from .walks import Dataset

METHOD_VERSION = 1  # raise it when a change to a network, a loss or the loop changes what a run learns

Network = str | nn.Module | Callable[[], nn.Module]  # a name, a module, or a class or function that makes one


def _digest(state: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for value in state.values():
        digest.update(value.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()


@dataclass(eq=False)
class Run:
    network: Network
    data: Dataset
    scale: str
    recipe: Recipe
    preprocessing: Preprocessing
    seed: int
    cache: Path
    init: str | Path | None = None
    out: Path | None = None  # by default a folder in the cache, named by the key
    _final: Path | None = field(default=None, init=False)

    @staticmethod
    def of(network: Network, data: Dataset, scale: str, cache: Path, seed: int = 0, recipe: str | None = None) -> "Run":
        """The usual run of this network on this data."""
        preprocessing = Preprocessing.fitted(scale, data)
        if isinstance(network, str):
            models.inputs_of(network)
            preprocessing = replace(preprocessing, test_frames=TEST_FRAMES.get(network))
        elif hasattr(network, "preprocessing"):
            preprocessing = network.preprocessing.on(data)  # type: ignore[union-attr,operator]
        name = network if isinstance(network, str) else getattr(network, "card", {}).get("model")
        chosen = recipe_for(name if name in models.MODELS else OWN_NETWORK, scale, data.layout, recipe)
        return Run(network, data, scale, chosen, preprocessing, seed, cache)

    def untrained(self) -> nn.Module:
        """The network as training first sees it."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            if isinstance(self.network, str):
                model = weights.build(self.network, self.scale, self.data.like)
            else:
                model = copy.deepcopy(self.network) if isinstance(self.network, nn.Module) else self.network()
        card = {key: weights.card_of(model)[key] for key in ("model", "sizes")} | {"scale": self.scale}
        if self.init is not None:
            weights.load(self.init, into=model, data=self.data)
        return weights.labelled(model, card, self.preprocessing)

    @cached_property
    def name(self) -> str:
        return self.network if isinstance(self.network, str) else weights.card_of(self.untrained())["model"]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return models.inputs_of(self.network) if isinstance(self.network, str) else weights.inputs_of(self.untrained())

    @cached_property
    def design(self) -> object:
        if isinstance(self.network, str):
            return self.network, models.sizes(self.network, self.scale, self.data.like)
        return design_of(self.untrained())

    @cached_property
    def settings(self) -> str:
        """The key, less the data."""
        recipe = self.recipe
        if not any(representation(name).per_frame for name in self.inputs):
            recipe = replace(recipe, frames=1, ordered=True)
        # A script that is run again builds its module afresh, and must still resume in its own folder.
        given_start = self.init is not None or (isinstance(self.network, nn.Module) and self.out is None)
        start = _digest(self.untrained().state_dict()) if given_start else None
        # Defaults are left out, so that a release with a new option still finds the old runs.
        chosen = {name: value for name, value in asdict(recipe).items() if value != getattr(Recipe, name)}
        return key_of(METHOD_VERSION, self.design, start, chosen, self.preprocessing.deciding(self.inputs), self.seed)

    @cached_property
    def preparations(self) -> list[Preparation]:
        walks = self.data.train if self.recipe.steps else []
        return preparations(self.inputs, self.data, walks, self.preprocessing)

    def _key(self, prepared: Sequence[Ragged]) -> str:
        """The data counts by content, so a moved or copied dataset keeps its runs."""
        return key_of(self.settings, [array.digest for array in prepared], [w.subject for w in self.data.train])

    def _folder(self, key: str) -> Path:
        return self.out or self.cache / "runs" / f"{self.name}-{key}"

    def shipped(self) -> Path | None:
        """The shipped weights, if they are this very run on the same simulated people."""
        if not self.data.simulation or f"{self.name}-sim" not in weights.shipped_names():
            return None
        content = weights.read(path := weights.locate(f"{self.name}-sim"))
        same = (content["settings"], content["trained_on"]["simulation"]) == (self.settings, self.data.simulation)
        return path if same else None

    def progress(self) -> tuple[int, Path | None]:
        """The steps already done, and the weights if that is all of them. This prepares nothing."""
        prepared = [Ragged.find(job.path(self.cache), verify=False) for job in self.preparations]
        if None in prepared:
            return 0, None
        key = self._key([array for array in prepared if array])
        path, content = self._latest(self._folder(key), key)
        return content.get("step", 0), path if path and path.name == "weights.pt" else None

    def _latest(self, folder: Path, key: str) -> tuple[Path | None, dict[str, Any]]:
        for path in (folder / name for name in ("weights.pt", "last.pt", "previous.pt")):
            with suppress(DataError, FileNotFoundError):
                content = weights.read(path)
                if content.get("key") != key:
                    raise GaitError(
                        f"{folder} holds a run with other settings or other data. Choose another --out, or delete it."
                    )
                return path, content
        return None, {}

    def _start(self) -> weights.Card:
        """The card of the weights that training starts from."""
        return weights.read(weights.locate(self.init)) if self.init else getattr(self.network, "card", {})

    def _card(self, key: str, walks: PreparedWalks, device: torch.device) -> weights.Card:
        data = {"data": self.data.label, "simulation": self.data.simulation, "layout": self.data.layout}
        data |= {"origin": self.data.origin, "official_split": self.data.official_split}  # type: ignore[dict-item]
        trained_on = {**data, "subjects": walks.subjects.tolist(), "walks": len(walks)}
        trained_on |= {"witnesses": leaks.witnesses(self.data, walks.walks), "before": leaks.history(self._start())}
        hardware = f"{devices.processes()} × {devices.describe(device)}, bfloat16 {devices.has_bfloat16(device)}"
        facts = {"trained_on": trained_on, "recipe": asdict(self.recipe), "seed": self.seed, "hardware": hardware}
        return facts | {"settings": self.settings, "key": key, "step": 0}

    def train(self, device: torch.device) -> Path:
        """Do whatever is left of the run, and return its final weights."""
        self._final = self._final or self._train(device)
        return self._final

    def _train(self, device: torch.device) -> Path:
        if final := self.progress()[1] if devices.processes() == 1 else None:
            return final
        with devices.leader_first():
            walks = PreparedWalks.open(self.preparations, self.cache)
        key = self._key(list(walks.arrays.values()))
        folder = self._folder(key)
        final, last, previous = folder / "weights.pt", folder / "last.pt", folder / "previous.pt"
        latest, content = self._latest(folder, key)
        devices.wait_for_all()
        if latest == final:
            return final
        if final.exists() and is_leader():
            say(f"{final} cannot be read. It is kept as {final.replace(folder / 'weights.unreadable').name}.")
        if left_out := len(self.preparations[0].walks) - len(walks):
            say(f"{self.name}: {left_out:,} training walks are left out, for a missing file or only empty frames.")
        model = self.untrained()
        card = weights.card_of(model)
        card |= self._card(key, walks, device)

        def save() -> None:
            card["step"] = trainer.done
            if not is_leader():
                return
            if ends_share(trainer.done, self.recipe.steps, self.recipe.snapshots) and trainer.done < self.recipe.steps:
                weights.save(model, folder / f"step-{trainer.done:06d}.pt")
            with suppress(FileNotFoundError):
                last.replace(previous)  # two are kept, so that one damaged file costs minutes and not days
            weights.save(model, last, resume=trainer.state())

        if self.recipe.steps:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                torch.manual_seed(self.seed)
                trainer = Trainer(model, TrainingBatches(walks, self.recipe, self.seed), device)
                if content:
                    weights.fill(model, content["state"])
                    trainer.resume(content["resume"])
                    card["step"] = trainer.done
                    say(f"Resuming {self.name} at step {trainer.done:,} of {self.recipe.steps:,}.")
                try:
                    trainer.run(f"Training {self.name}", save)
                except TrainingError as error:
                    good, content = self._latest(folder, key)
                    kept = f"The last good checkpoint, of step {content.get('step')}, is {good}. " if good else ""
                    raise TrainingError(f"Training {self.name} stopped: {error}. {kept}Try a lower --lr.") from None
        if is_leader():
            weights.save(model, final)
            previous.unlink(missing_ok=True)
        devices.wait_for_all()
        return final

    def load(self, path: Path) -> nn.Module:
        return weights.load(path, into=None if isinstance(self.network, str) else self.untrained())


def requested(
    model: Network, data: Dataset, cache: Path, scale: str | None, seed: int, init: str | Path | None, tuning: dict
) -> Run:
    """The run that `train` was asked for. A setting of None is the recipe's own."""
    if seed < 0:
        raise GaitError(f"The seed must be 0 or more, not {seed}.")
    start = weights.card_of(weights.load(init, data=data)) if init and isinstance(model, str) else {}
    if start and (start["model"], start["scale"]) != (model, scale or start["scale"]):
        raise GaitError(f"{init} holds {start['model']} at {start['scale']} scale, so --init can start only that.")
    run = Run.of(model, data, scale or getattr(model, "card", start).get("scale") or data.default_scale, cache, seed)
    recipe = replace(run.recipe, **{name: value for name, value in tuning.items() if value is not None})
    run = replace(run, recipe=replace(recipe, batch=(recipe.batch[0], recipe.batch[1])), init=init)
    if reason := obstacle(run.inputs, run.preprocessing, data, data.train):
        raise DataError(f"{data.origin}: cannot train {run.name}, since {reason}.")
    return run
