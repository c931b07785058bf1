"""What a network costs: the memory of a training step, and the arithmetic of an embedding.

Both are measured on a copy of the network, and leave it and the random generators as they were.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from . import winograd
from .layers import Segment

WEIGHT_COPIES = 4  # the weights, their gradients, and Adam's two moments (SGD has one)
GRADIENTS_IN_FLIGHT = 3  # a layer's incoming and outgoing ones, and a shortcut's


@contextmanager
def _trial(model: nn.Module, inputs: dict[str, Tensor]) -> Iterator[tuple[nn.Module, int]]:
    """A copy of the model to run, and the number of walks in the inputs."""
    example = next(iter(inputs.values()))
    with torch.random.fork_rng([example.device] if example.is_cuda else []):
        yield copy.deepcopy(model), len(example)


def training_bytes(model: nn.Module, inputs: dict[str, Tensor], batch: int, bfloat16: bool) -> int:
    """The peak memory of a step on `batch` walks, from a forward pass on an example of at least two.

    It counts what is saved for the backward pass, the largest recomputed segment, the gradients that pass through the
    widest layer, and the weights with their gradients and optimiser state. The loss and the device's own overheads
    (its context, workspaces and fragmentation) come on top.
    """
    kept: dict[int, int] = {}  # the bytes of each storage, by its address
    segments: list[dict[int, int]] = []
    ledgers = [kept]
    alive = []  # so that no address is used twice

    def note(tensor: Tensor) -> None:
        if not _is_weight(tensor):
            storage = tensor.untyped_storage()
            alive.append(storage)
            ledgers[-1][storage.data_ptr()] = storage.nbytes()

    def enter(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        for tensor in arguments:
            note(tensor)
        ledgers.append({})

    with _trial(model, inputs) as (model, walks):
        for module in model.modules():
            if isinstance(module, Segment) and module.recompute:
                module.recompute = False  # so that what it would compute again can be seen
                module.register_forward_pre_hook(enter)
                module.register_forward_hook(lambda *_: segments.append(ledgers.pop()))
        inputs = {name: value.clone() for name, value in inputs.items()}  # a view would count all of its base
        autocast = torch.autocast(next(iter(inputs.values())).device.type, torch.bfloat16, enabled=bfloat16)
        with torch.enable_grad(), autocast, torch.autograd.graph.saved_tensors_hooks(note, lambda packed: packed):
            model.train()(**inputs)

    recomputed = max((sum(size for at, size in part.items() if at not in kept) for part in segments), default=0)
    widest = max((size for ledger in [kept, *segments] for size in ledger.values()), default=0)
    activations = sum(kept.values()) + recomputed + GRADIENTS_IN_FLIGHT * widest
    weights = sum(weight.numel() * (WEIGHT_COPIES * 4 + 2 * bfloat16) for weight in model.parameters())
    return activations * batch // walks + weights


def _is_weight(tensor: Tensor) -> bool:
    """Whether this is a weight, or only a cast or view of one, and so does not grow with the batch."""
    step = tensor.grad_fn
    while step is not None and len(step.next_functions) == 1:
        step = step.next_functions[0][0]
    return isinstance(tensor, nn.Parameter) or (step is not None and not step.next_functions)


def flops(model: nn.Module, inputs: dict[str, Tensor]) -> int:
    """The operations in the convolutions and matrix products that embed one walk. A multiply-add is two."""
    counter = FlopCounterMode(display=False)
    with _trial(model, inputs) as (model, walks), torch.no_grad(), winograd.disabled(), counter:
        model.eval()(**inputs)
    return counter.get_total_flops() // walks
