"""A key for a user's network, from its code and settings, so that an edit is never served the old result.

It follows whatever the network's methods and attributes lead to in the user's own files. Libraries count by name.
"""

import dis
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from .cache import key_of

# What a module holds that is no part of its design: torch's own records, this kit's labels, and what training changes.
_IGNORED = {*vars(nn.Module()), "card", "preprocessing", "penalty"}
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)


class _Reader:
    def __init__(self, network: nn.Module) -> None:
        self.package = type(network).__module__.partition(".")[0]
        self.seen: dict[int, tuple[int, object]] = {}  # the values are held, so that no id is used twice

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in ("torch", __package__) or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self.package or not re.search(r"(site|dist)-packages", file)

    def _function(self, function: types.FunctionType) -> Iterator[object]:
        yield self.facts([function.__defaults__, function.__kwdefaults__])
        blocks = list(_blocks(function.__code__))
        names = sorted({name for block in blocks for name in block.co_names})
        used = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        for block in blocks:
            constants = [value for value in block.co_consts if not isinstance(value, types.CodeType)]
            yield block.co_code.hex(), block.co_names, self.facts(constants)
            for step in dis.get_instructions(block):
                if step.opname in ("LOAD_GLOBAL", "IMPORT_NAME"):
                    used.append(
                        (function.__globals__ if step.opname == "LOAD_GLOBAL" else sys.modules).get(step.argval)
                    )
        for value in used:  # of a module, only what the code names
            if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
                used += [
                    new
                    for name in names
                    if (new := vars(value).get(name)) is not None and not any(new is old for old in used)
                ]
        yield self.facts(used)

    def _module(self, module: nn.Module) -> Iterator[object]:
        yield self.facts({name: value for name, value in vars(module).items() if name not in _IGNORED})
        yield [(name, list(value.shape), value.requires_grad) for name, value in module.named_parameters(recurse=False)]
        yield self.facts({name: x for name, x in module.named_buffers(recurse=False) if name not in _STATISTICS})
        yield self.facts(
            [dict(module.named_children()), *module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        )

    def facts(self, value: Any) -> object:
        """A value as plain JSON that is the same in every process."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, tuple):
            return [self.facts(item) for item in value]
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, list | Mapping):
            return self.facts(tuple(value.items() if isinstance(value, Mapping) else value))
        if isinstance(value, set | frozenset):
            return self.facts(tuple(sorted(value, key=repr)))
        if isinstance(value, Tensor | np.ndarray):
            numbers = value.detach().cpu().to_dense().tolist() if isinstance(value, Tensor) else value.tolist()
            return hashlib.sha256(repr(numbers).encode()).hexdigest()
        if isinstance(value, partial):
            return self.facts((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self.facts((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.facts(value.fget)
        if isinstance(value, type):
            kinds = [kind for kind in value.__mro__ if self._is_users(kind.__module__)]
            members = [(name, x) for kind in kinds for name, x in vars(kind).items() if callable(x) or name[:2] != "__"]
            return value.__qualname__, self.facts(members)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, nn.Module):
            return self.facts(type(value)), *self._module(value)
        if isinstance(value, types.FunctionType) and self._is_users(value.__globals__.get("__name__")):
            return list(self._function(value))
        if inspect.isroutine(value) or hasattr(value, "__wrapped__"):
            return getattr(value, "__name__", None), self.facts(getattr(value, "__wrapped__", None))
        if self._is_users(type(value).__module__) and hasattr(value, "__dict__"):
            return self.facts((type(value), vars(value)))
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def design_of(network: nn.Module) -> str:
    return key_of(_Reader(network).facts(network))
