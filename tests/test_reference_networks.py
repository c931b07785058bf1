"""The losses and networks against the outputs of the authors' own code."""

from pathlib import Path

import numpy as np
import pytest
import torch

from lidargaitbench import foreign, losses, models
from lidargaitbench.layers import folded

REFERENCE = Path(__file__).parent / "reference"
UNSTORED_SIZES = {"lidargait++": {"anchors": [128, 64, 32], "neighbours": 16}}  # no weight tells these


def arrays(path):
    with np.load(path) as file:
        return {key: torch.from_numpy(file[key]) for key in file}


def test_losses():
    file = arrays(REFERENCE / "losses.npz")
    triplet = losses.triplet_loss(file["embeddings"], file["labels"])
    cross_entropy = losses.cross_entropy_loss(file["cosine_logits"], file["labels"])
    assert triplet.item() == pytest.approx(file["triplet"].item(), abs=1e-5)
    assert cross_entropy.item() == pytest.approx(file["cross_entropy"].item(), abs=1e-5)


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("net_*.npz")), ids=lambda path: path.stem)
def test_network(path):
    file = arrays(path)
    name, sizes, state = foreign.convert({key[2:]: value for key, value in file.items() if key.startswith("w/")})
    model = models.construct(name, sizes | UNSTORED_SIZES.get(name, {})).eval()
    model.load_state_dict(state)
    first, *others = model.inputs
    is_image = file["input"].dtype == torch.uint8 and first != "volume"
    inputs = {first: file["input"].float() / (255 if is_image else 1)} | {other: file[other] for other in others}
    tolerance = 1e-4 * file["embedding"].abs().max().item()
    for form in (model, folded(model)):
        with torch.no_grad():
            torch.testing.assert_close(form(**inputs), file["embedding"], rtol=0, atol=tolerance)
