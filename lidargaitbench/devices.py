"""Where and in what precision the work runs, and how torchrun's processes keep in step."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .errors import GaitError
from .progress import is_leader


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the GPU if there is one. Under torchrun, this also joins the other processes."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise GaitError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        # The others wait while the first process prepares inputs or scores.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=24))
        atexit.register(dist.destroy_process_group)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Where it is only emulated, float32 is faster."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def precision(device: torch.device, bfloat16: bool) -> torch.autocast:
    return torch.autocast(device.type if bfloat16 else "cpu", torch.bfloat16, enabled=bfloat16)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' * (threads > 1)}" if device.type == "cpu" else str(device)


def wait_for_all() -> None:
    if processes() > 1:
        dist.barrier()


@contextmanager
def leader_first() -> Iterator[None]:
    """The first process does the work, and the others then find it in the cache."""
    if not is_leader():
        wait_for_all()
    yield
    if is_leader():
        wait_for_all()


def rank() -> int:
    return dist.get_rank() if processes() > 1 else 0


def gather(share: Tensor) -> Tensor:
    """Every process's embeddings end to end. Gradients flow to this process's own."""
    count = processes()
    if count == 1:
        return share
    share = share.float().contiguous().clone()
    shares = [torch.empty_like(share) for _ in range(count)]
    dist.all_gather(shares, share.detach())
    share.register_hook(lambda gradient: gradient * count)  # the shares' gradients must add, and DDP averages
    shares[rank()] = share
    return torch.cat(shares)
