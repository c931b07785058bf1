"""Checkpoints. Each describes itself, and loading one runs no code."""

import hashlib
import io
import pickle
import zipfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import foreign
from .cache import write_bytes
from .errors import DataError, GaitError
from .inputs import SCALES, Preprocessing, representation
from .models import MODELS, construct, sizes
from .walks import Dataset

FORMAT = 1
MAX_BYTES = 2 << 30  # the largest network here, with its optimiser, takes 0.5 GB
_HERE = Path(__file__).parent
SHIPPED = _HERE / "checkpoints" if (_HERE / "checkpoints").is_dir() else _HERE.parent / "checkpoints"

Card = dict[str, Any]  # model, sizes, scale; and once trained: trained_on, recipe, seed, step and the run's keys


def card_of(model: nn.Module) -> Card:
    return getattr(model, "card", {"model": type(model).__name__, "sizes": None})


def is_trained(model: object) -> bool:
    """Whether `load` or `train` gave this network."""
    return "trained_on" in getattr(model, "card", {})


def preprocessing_of(model: nn.Module) -> Preprocessing:
    return getattr(model, "preprocessing", SCALES["paper"])


def inputs_of(model: nn.Module) -> tuple[str, ...]:
    if isinstance(model, str | Path):
        raise GaitError(f"This takes a network, not a name. Pass load({str(model)!r}).")
    names = getattr(model, "inputs", None)
    if not isinstance(model, nn.Module) or not isinstance(names, tuple | list) or not names:
        raise GaitError(f'{type(model).__name__} must be a torch module with a tuple like inputs = ("volume",).')
    for name in names:
        representation(name)
    return tuple(names)


def labelled(model: nn.Module, card: Card, preprocessing: Preprocessing) -> nn.Module:
    vars(model).update(card=card, preprocessing=preprocessing)
    return model


def build(name: str, scale: str = "paper", like: str = "sustech1k") -> nn.Module:
    """An untrained network. `like="freegait"` gives the sizes that the papers use for sparser frames."""
    chosen = sizes(name, scale, like)
    card = {"model": name, "sizes": chosen, "scale": scale}
    return labelled(construct(name, chosen), card, Preprocessing.default(scale, like))


def _saved(model: nn.Module, **extras: Any) -> memoryview:
    state = {name: value.detach().cpu() for name, value in model.state_dict().items()}
    content = {"format": FORMAT, **card_of(model), "preprocessing": asdict(preprocessing_of(model)), "state": state}
    buffer = io.BytesIO()  # torch hides a full disk behind an error of its own
    torch.save(content | extras, buffer)
    return buffer.getbuffer()


def save(model: nn.Module, path: Path, **extras: Any) -> None:
    write_bytes(path, _saved(model, **extras))


def stored(model: nn.Module, folder: Path) -> Path:
    """Save under a name that the content decides."""
    content = _saved(model)
    write_bytes(path := folder / f"{hashlib.sha256(content).hexdigest()[:24]}.pt", content)
    return path


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*-sim.pt"))


def locate(weights: str | Path) -> Path:
    """The file behind the name of shipped weights, a run's folder or a checkpoint's path."""
    if weights in shipped_names():
        return SHIPPED / f"{weights}.pt"
    path = Path(weights).expanduser()
    path = path / "weights.pt" if path.is_dir() else path
    if path.is_file():
        return path
    if path.with_name("last.pt").is_file():
        raise DataError(f"{path.parent}: this run has not finished. Its `train` command resumes it.")
    choices = f"The shipped weights, trained on simulated data, are: {', '.join(shipped_names())}."
    if weights in MODELS:
        raise GaitError(
            f"{weights!r} is a network, and no weights trained on real walks are shipped. {choices} "
            "Use `build` for an untrained network, or `train` to train one."
        )
    raise DataError(f"{path}: there is no such checkpoint. {choices}")


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            # torch reads other containers with older and less guarded code, and checks no checksums.
            if file.read(4) != b"PK\x03\x04":
                raise DataError(f"{path}: this is not a checkpoint saved by torch 1.6 or later.")
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                    raise DataError(f"{path}: this checkpoint is past the limit of {MAX_BYTES >> 30} GiB.")
                if archive.testzip():
                    raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DataError(f"{path}: refused, since it holds more than tensors and plain values.") from error
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"{path}: this checkpoint is damaged or cut short. Copy or train it again.") from error
    if not isinstance(content, dict):
        raise DataError(f"{path}: this holds a {type(content).__name__}, not a checkpoint.")
    if not isinstance(version := content.get("format", FORMAT), int) or version > FORMAT:
        raise DataError(f"{path}: this has checkpoint format {version!r}, and this release reads {FORMAT}. Upgrade.")
    return content


def summary(weights: str | Path) -> dict[str, str]:
    """What a result says of weights that were given to it. OpenGait's checkpoints do not name their data."""
    content = read(path := locate(weights))
    return {
        "scale": str(content.get("scale", "paper")),
        "trained_on": str(content.get("trained_on", {}).get("data", "unknown data")),
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
    }


def _check_fit(model: nn.Module, state: dict[str, Any]) -> None:
    wanted = {name: tuple(value.shape) for name, value in model.state_dict().items()}
    given = {name: tuple(value.shape) for name, value in state.items()}
    for name in wanted | given:
        if wanted.get(name) != given.get(name):
            raise DataError(
                f"the weight {name} does not fit: the checkpoint has {given.get(name, 'none')}, "
                f"and the network {wanted.get(name, 'none')}."
            )


def fill(model: nn.Module, state: dict[str, Any]) -> None:
    _check_fit(model, state)
    model.load_state_dict(state)


def _restore(content: dict[str, Any], into: nn.Module | None, data: Dataset | None) -> nn.Module:
    if "format" in content:
        card = {key: value for key, value in content.items() if key not in ("format", "state", "resume")}
        state, preprocessing = content["state"], Preprocessing(**card.pop("preprocessing"))
    else:
        like = data.like if data else "sustech1k"
        name, found, state = foreign.convert(content.get("model", content), like=like)
        card = {"model": name, "sizes": found, "scale": "paper", "trained_on": {}}
        # OpenGait trains on the datasets' own range views.
        preprocessing = replace(Preprocessing.default("paper", like), shipped_views=True)
    if into is None:
        if card["sizes"] is None:
            raise DataError(f"these are the weights of your own {card['model']}. Pass it as load(path, into=module).")
        with torch.device("meta"):  # sizes that lie must not get to allocate anything
            _check_fit(construct(card["model"], card["sizes"]), state)
        with torch.random.fork_rng(devices=[]):
            into = construct(card["model"], card["sizes"])
    fill(into, state)
    return labelled(into, card, preprocessing).eval()


def load(weights: str | Path, into: nn.Module | None = None, data: Dataset | None = None) -> nn.Module:
    """Shipped weights by name, or a checkpoint of this kit or of OpenGait, ready to embed.

    Your own network's weights need `into`, an instance to fill. OpenGait's checkpoints do not say which dataset
    they are for: `data` does, and the default is SUSTech1K.
    """
    if not isinstance(into, nn.Module | None):
        raise GaitError("`into` must be an instance of your network, such as Mine(), and not its class.")
    path = locate(weights)
    content = read(path)
    try:
        return _restore(content, into, data)
    except GaitError as error:
        raise DataError(f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise DataError(f"{path}: this checkpoint does not describe a network of this kit ({error!r}).") from error
