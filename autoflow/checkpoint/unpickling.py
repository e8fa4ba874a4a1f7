"""Reading a pickle as plain data.

Python's unpickler, even with `find_class` restricted, lets a file set attributes on what it may name and demand any
amount of memory. This reader only calls the functions that it is given, and its work is linear in the file's size.
"""

from __future__ import annotations

import argparse
import collections
import pickletools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autoflow.checkpoint.reading import BadFile, as_sizes

_MOST_KEY_PARTS = 256
_WORK_PER_BYTE = 16

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE",
}  # fmt: skip
_EMPTIES: dict[str, Callable[[], Any]] = {
    "EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": set, "EMPTY_TUPLE": tuple, "NEWFALSE": bool,
    "NEWTRUE": lambda: True,
}  # fmt: skip


def _key(value: Any) -> Any:
    """A value that is quick to hash. A tuple that contains another twice, and so on down, is not."""
    parts = [value]
    for part in parts:
        if isinstance(part, tuple):
            parts += part[: _MOST_KEY_PARTS + 1]
        if len(parts) > _MOST_KEY_PARTS:
            raise ValueError(f"a key has over {_MOST_KEY_PARTS} parts")
    return value


def _keyed(pairs: Iterable[Any]) -> dict[Any, Any]:
    return {_key(key): value for key, value in pairs}


def _of_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


class _NumpyType:
    """A dtype of numbers or text. A pickle gives its byte order in a later step."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufcSU]\d+", code):
            raise BadFile(f"is unsafe: it holds a NumPy array of {code:.20}, not of numbers: save its tolist()")
        self.dtype = np.dtype(code)


def _array(data: bytes, kind: _NumpyType, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(data, kind.dtype).reshape(as_sizes(shape), order=order).copy("K")


def _set_state(target: Any, state: Any) -> None:
    if isinstance(target, _NumpyType):
        target.dtype = target.dtype.newbyteorder(_of_type(str, state[1]))
    elif isinstance(target, np.ndarray) and not target.size:
        _, shape, kind, is_fortran, data = state
        target.__setstate__((1, as_sizes(shape), _of_type(_NumpyType, kind).dtype, is_fortran, _of_type(bytes, data)))
    elif isinstance(target, argparse.Namespace):
        vars(target).update(_of_type(dict, state))
    else:  # a state_dict's attributes only tell PyTorch the versions of its own layers
        _of_type(collections.OrderedDict, target)


_PLAIN: dict[str, Any] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "argparse.Namespace": lambda: argparse.Namespace(),
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.set": lambda items=(): set(map(_key, _of_type(list, items))),
    "collections.Counter": lambda counts: collections.Counter(_of_type(dict, counts)),
    "collections.OrderedDict": lambda pairs=None: collections.OrderedDict(_keyed(_of_type(list, pairs or []))),
    "collections.defaultdict": lambda factory=None: {},
    **dict.fromkeys(("builtins.dict", "builtins.float", "builtins.int", "builtins.list", "builtins.long"), None),
    "numpy.dtype": _NumpyType,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda kind, data: _array(data, kind, (), "C")[()],
    "numpy.core.numeric._frombuffer": _array,
}
"""What stands in for each name of Python's and NumPy's that data is made with. None is only passed along."""


class _Machine:
    def __init__(self, names: Mapping[str, Any], persistent: Callable[[Any], Any], allowance: int) -> None:
        self.names, self.persistent, self.allowance = names, persistent, allowance
        self.stack: list[Any] = []
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer_stacks.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _find(self, module: str, name: str) -> Any:
        module = _of_type(str, module).replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if (full := f"{module:.200}.{_of_type(str, name):.200}") not in self.names:
            raise BadFile(
                f"is unsafe or unsupported: it refers to {full!r}, which is not plain data, and nothing in a file is "
                "ever run: in PyTorch, save a state_dict() of dense tensors in place of the object"
            )
        return self.names[full]

    def _charged(self, arguments: Any) -> Any:
        """Copying one large value again and again would cost the file a few bytes each time."""
        parts = arguments if isinstance(arguments, tuple) else (arguments,)
        self.allowance -= len(parts)
        self.allowance -= sum(len(part) for part in parts if isinstance(part, str | bytes | bytearray | list | dict))
        if self.allowance < 0:
            raise ValueError("it expands to far more than its size")
        return arguments

    def _add(self, operation: str) -> None:
        items = self._marked() if operation.endswith("S") else self._last(2 if operation == "SETITEM" else 1)
        target = self.stack[-1]
        if operation.startswith("APPEND"):
            _of_type(list, target).extend(items)
        elif operation == "ADDITEMS":
            _of_type(set, target).update(map(_key, items))
        else:
            dict_ = _of_type(dict, target)
            for key, value in zip(items[::2], items[1::2], strict=True):
                dict_[_key(key)] = value

    def _value(self, operation: str, argument: Any) -> Any:
        """What an operation that pushes a value pushes."""
        match operation:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._last(int(operation[-1])))
            case "GLOBAL":
                return self._find(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._find(*self._charged(tuple(self._last(2))))
            case "REDUCE" | "NEWOBJ":
                function, arguments = self._last(2)
                return function(*self._charged(_of_type(tuple, arguments)))
            case "BINPERSID":
                return self.persistent(self._charged(self.stack.pop()))
        if operation not in _LITERALS and operation not in _EMPTIES:
            raise BadFile(f"is unsafe or unsupported: its pickle uses {operation}, which plain data does not need")
        return argument if operation in _LITERALS else _EMPTIES[operation]()

    def step(self, operation: str, argument: Any) -> None:
        match operation:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.outer_stacks.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS" | "ADDITEMS":
                self._add(operation)
            case "BUILD":
                state = self._charged(self.stack.pop())
                _set_state(self.stack[-1], state)
            case _:
                value = self._value(operation, argument)  # this may change which list the stack is
                self.stack.append(value)


def read(data: bytes, names: Mapping[str, Any], persistent: Callable[[Any], Any]) -> Any:
    """The value in a pickle. `names` stand in for the globals that it may mention besides those of plain data."""
    machine = _Machine({**_PLAIN, **names}, persistent, _WORK_PER_BYTE * len(data))
    for opcode, argument, _ in pickletools.genops(data):
        machine.step(opcode.name, argument)
    (value,) = machine.stack
    return value
