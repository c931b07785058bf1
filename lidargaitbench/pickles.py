"""Pickles from strangers: plain containers, numbers, strings and NumPy arrays, and nothing else.

`pickle.Unpickler` with a list of allowed names is not enough. A few bytes can still make it allocate gigabytes, hash
a tuple for ever or hand NumPy a forged dtype. So the opcodes are interpreted here, and nothing that a file names is
imported or called.
"""

from __future__ import annotations

import pickletools
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import MAX_FRAMES
from .reading import MAX_FILE_BYTES, RefusedError, read_bytes, reading

MAX_PICKLE_ITEMS = 2_000_000  # an array counts as about twenty
MAX_PICKLE_DEPTH = 32

_LITERALS = frozenset(
    op.name for op in pickletools.opcodes if re.search("INT$|INT[12]|LONG[14]?$|FLOAT|UNICODE|STRING|BYTE", op.name)
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_TAKES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_TAKES_TO_MARK = frozenset({"TUPLE", "LIST", "DICT", "FROZENSET", "APPENDS", "SETITEMS", "ADDITEMS"})
_NUMPY_NAMES = frozenset({"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"})
_ALLOWED = {
    "numpy": _NUMPY_NAMES,
    **{f"numpy.{core}.{module}": _NUMPY_NAMES for core in ("core", "_core") for module in ("multiarray", "numeric")},
    **dict.fromkeys(("builtins", "__builtin__"), frozenset({"bytes", "set", "frozenset"})),
    "_codecs": frozenset({"encode"}),
}
_ATOMS = (str, bytes, int, float, type(None), np.number, np.bool_)


def load_pickle(path: str | Path) -> object:
    """The plain data in a pickle of any protocol, written with NumPy 1 or 2. No code in it is run."""
    with reading(path, "pickle"):
        return unpickle(read_bytes(path))


def unpickle(data: bytes) -> object:
    """`load_pickle` for bytes, to be called while `reading`."""
    result = _Machine().run(data)
    _check_expansion(result)
    return result


@dataclass
class _Name:
    """Stands for an allowed function or class."""

    name: str


@dataclass
class _Unbuilt:
    """A dtype (with its code) or an array, which a pickle announces first and fills in later."""

    code: str | None = None
    built: Any = None


class _Machine:
    def __init__(self) -> None:
        self.spent = 0  # one string in the file can fill any number of arrays
        self.object_arrays = 0
        self.number_keys = 0

    def run(self, data: bytes) -> object:
        stack: list[Any] = []
        below_marks: list[list[Any]] = []
        memo: dict[int, Any] = {}
        argument: Any
        for step, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            name = opcode.name
            if step > MAX_PICKLE_ITEMS:
                raise RefusedError(f"has more than {MAX_PICKLE_ITEMS:,} items")
            if name in _LITERALS:
                stack.append(argument)
            elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT", "PUT"):
                index = len(memo) if argument is None else argument
                if not 0 <= index <= len(memo) + 1:  # scattered indices could be made to collide
                    raise ValueError("its memo skips ahead")
                memo[index] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                item = memo[argument]
                stack.append(item.built if isinstance(item, _Unbuilt) else item)
            elif name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            elif name in _EMPTY:
                stack.append(_EMPTY[name]())
            elif name == "MARK":
                below_marks.append(stack)
                stack = []
            elif name in _TAKES:
                self.collect(name, [stack.pop() for _ in range(_TAKES[name])][::-1], stack)
            elif name in _TAKES_TO_MARK:
                items, stack = stack, below_marks.pop()
                self.collect(name, items, stack)
            elif name == "GLOBAL":
                stack.append(_look_up(*argument.split(" ", 1)))
            elif name == "STACK_GLOBAL":
                stack[-2:] = [_look_up(stack[-2], stack[-1])]
            elif name == "REDUCE":
                stack[-2:] = [self.call(stack[-2], stack[-1])]
            elif name == "BUILD":
                stack[-2].built = self.build(stack[-2], stack[-1])
                stack[-2:] = [stack[-2].built]
            elif name not in ("PROTO", "FRAME", "STOP"):
                raise RefusedError(f"is not a pickle of plain data (opcode {name})")
        return stack.pop()

    def call(self, function: _Name, arguments: tuple[Any, ...]) -> Any:
        match function.name, arguments:
            case "_reconstruct", (_Name("ndarray"), _, _):
                return _Unbuilt()
            case "dtype", (str(code), _, _):
                if len(code) > 8 or not re.fullmatch(r"[biufcOSUV]\d+", code):
                    raise RefusedError(f"holds an array of type {code[:20]!r}")
                return _Unbuilt(code)
            case "_frombuffer", (content, dtype, shape, "C" | "F" as order):
                return self.array(content, dtype, shape, order)
            case "_frombuffer", (content, dtype, shape, "K", tuple(axes)):
                return self.array(content, dtype, shape, "C").transpose(axes)
            case "scalar", (dtype, content):
                return self.array(content, dtype, (), "C")[()]
            case "encode", (str(text), "latin1"):  # how protocols 0 to 2 write bytes
                self.spend(len(text))
                return text.encode("latin-1")
            case "bytes", ():
                return b""
            case "set" | "frozenset", (list(items),):
                self.spend(1024 * len(items))
                return (set if function.name == "set" else frozenset)(map(self.key, items))
        raise RefusedError(f"calls {function.name} in a way that plain data never does")

    def build(self, target: _Unbuilt, state: tuple[Any, ...]) -> np.dtype | np.ndarray:
        match target, state:
            case _Unbuilt(None), (1, shape, dtype, fortran, content):
                return self.array(content, dtype, shape, "F" if fortran else "C")
            # A dtype is made afresh from its code. The sizes and flags in its state could be forged.
            case _Unbuilt(str(code)), (3, "<" | ">" | "|" | "=" as order, None, None, None, *_):
                return np.dtype(object if code[0] == "O" else order + code)
            case _Unbuilt(str(code)), (3, _, None, tuple(names), dict(fields), *_):
                self.spend(1024 * len(names))
                formats, offsets = zip(*(fields[self.key(name)] for name in names), strict=True)
                if all(isinstance(part, np.dtype) and part.kind in "biuf" for part in formats):
                    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": int(code[1:])})
        raise RefusedError("builds an object that is not a plain array")

    def array(self, content: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
        if not isinstance(dtype, np.dtype) or not isinstance(shape, tuple):
            raise ValueError("an array has no type or no shape")
        if dtype.kind == "O" and isinstance(content, list):
            self.object_arrays += 1
            if self.object_arrays > MAX_PICKLE_DEPTH:  # NumPy frees nested ones by recursion, and would crash
                raise RefusedError(f"has more than {MAX_PICKLE_DEPTH} arrays of objects")
            self.spend(64 * len(content))
            return np.fromiter(content, object, len(content)).reshape(shape)
        if not isinstance(content, bytes | bytearray | str):
            raise ValueError("an array's content is not bytes")
        self.spend(len(content))
        content = content.encode("latin-1") if isinstance(content, str) else content  # written by Python 2
        return np.frombuffer(content, dtype).copy().reshape(shape, order=order)

    def collect(self, opcode: str, items: list[Any], stack: list[Any]) -> None:
        """Make a container of the items, or add them to the one on top of the stack."""
        if opcode.startswith("TUPLE"):
            stack.append(tuple(items))
        elif opcode == "LIST":
            stack.append(items)
        elif opcode == "FROZENSET":
            stack.append(frozenset(map(self.key, items)))
        elif opcode.startswith("APPEND"):
            list.extend(stack[-1], items)
        elif opcode == "ADDITEMS":
            set.update(stack[-1], map(self.key, items))
        else:
            if opcode == "DICT":
                stack.append({})
            dict.update(stack[-1], zip(map(self.key, items[::2]), items[1::2], strict=True))

    def key(self, key: Any) -> Any:
        """Only what is quick to hash: nested tuples take exponential time, and numbers can be made to collide."""
        self.number_keys += not isinstance(key, str)
        if not isinstance(key, _ATOMS) or sys.getsizeof(key) > (4096 if isinstance(key, str) else 36):
            raise RefusedError("has a key that is not a short string or a small number")
        if self.number_keys > MAX_FRAMES:
            raise RefusedError(f"has more than {MAX_FRAMES:,} numbers for keys")
        return key

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > 2 * MAX_FILE_BYTES:  # an old protocol's bytes are made twice
            raise RefusedError(f"unpacks to more than {MAX_FILE_BYTES:,} bytes")


def _look_up(module: object, name: object) -> _Name:
    if not isinstance(module, str) or not isinstance(name, str):
        raise ValueError("a name is not text")
    if name not in _ALLOWED.get(module, ()):
        raise RefusedError(f"asks for {module[:60] + '.' + name[:60]!r}, which could run code")
    return _Name(name)


def _check_expansion(result: object) -> None:
    """Measure the result as its user will meet it, with each repeated reference counted again."""
    level, items, size = [result], 0, 0
    for _ in range(MAX_PICKLE_DEPTH):
        inside: list[Any] = []
        for item in level:
            if isinstance(item, np.ndarray | np.void):
                size += item.nbytes
                inside.extend(item.flat if item.dtype.kind == "O" else ())
            elif isinstance(item, list | tuple | set | frozenset | dict):
                inside.extend(item.values() if isinstance(item, dict) else item)
            elif isinstance(item, (*_ATOMS, bytearray)):
                size += sys.getsizeof(item)
            else:
                raise RefusedError("holds an object that is not plain data")
            if items + len(inside) > MAX_PICKLE_ITEMS or size > MAX_FILE_BYTES:
                raise RefusedError(f"expands to more than {MAX_PICKLE_ITEMS:,} items or {MAX_FILE_BYTES:,} bytes")
        if not inside:
            return
        level, items = inside, items + len(inside)
    raise RefusedError(f"contains itself, or is nested more than {MAX_PICKLE_DEPTH} deep")
