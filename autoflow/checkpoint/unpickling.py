"""Reading a pickle as plain data.

Python's unpickler, even with `find_class` restricted, lets a file set attributes on what it may name and demand any
amount of memory. This reader only calls the functions that it is given, and its work is linear in the file's size.
"""

from __future__ import annotations

import argparse
import collections
import pickletools
import re
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autoflow.checkpoint.reading import BadFile, as_shape, of_type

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


def _numpy_dtype(code: str, *_: object) -> np.dtype:
    """A dtype of numbers or text. It is a copy, since a pickle sets its byte order in a later step."""
    if not re.fullmatch(r"[biufcSU]\d+", code):
        raise BadFile(f"is unsafe: it holds a NumPy array of {code:.20}, not of numbers: save its tolist()")
    return np.dtype(code, copy=True)


def _array(data: bytes, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(data, of_type(np.dtype, dtype)).reshape(as_shape(shape), order=order).copy("K")


def _set_state(target: Any, state: Any) -> None:
    """NumPy trusts the states that it is given, so they are made afresh from checked parts."""
    if isinstance(target, np.dtype):
        order: Any = of_type(str, state[1])
        target.__setstate__(target.newbyteorder(order).__reduce__()[2])  # type: ignore[attr-defined]
    elif isinstance(target, np.ndarray) and not target.size:
        _, shape, dtype, is_fortran, data = state
        elements = np.frombuffer(of_type(bytes, data), of_type(np.dtype, dtype)).reshape(as_shape(shape))
        target.__setstate__((1, elements.shape, elements.dtype, bool(is_fortran), data))  # type: ignore[arg-type]
    elif isinstance(target, argparse.Namespace):
        vars(target).update(of_type(dict, state))
    else:  # a state_dict's attributes only tell PyTorch the versions of its own layers
        of_type(collections.OrderedDict, target)


_PLAIN: dict[str, Any] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "argparse.Namespace": lambda: argparse.Namespace(),
    "builtins.bytes": lambda: b"",
    "builtins.complex": lambda real, imaginary: complex(real, imaginary),
    "builtins.set": lambda items=(): set(map(_key, of_type(list, items))),
    "collections.Counter": lambda counts: collections.Counter(of_type(dict, counts)),
    "collections.OrderedDict": lambda pairs=None: collections.OrderedDict(_keyed(of_type(list, pairs or []))),
    "collections.defaultdict": lambda factory=None: {},
    **{f"builtins.{kind.__name__}": kind for kind in (dict, float, int, list)},
    "builtins.long": int,
    "numpy.dtype": _numpy_dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _array,
}
"""What stands in for each name of Python's and NumPy's that data is made with. A class is never called."""


class _Machine:
    """Pickle's stack machine. `allowance` is how many parts, characters and bytes its calls may be given in all."""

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
        module = of_type(str, module).replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if (full := f"{module:.200}.{of_type(str, name):.200}") not in self.names:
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
            of_type(list, target).extend(items)
        elif operation == "ADDITEMS":
            of_type(set, target).update(map(_key, items))
        else:
            for key, value in zip(items[::2], items[1::2], strict=True):
                of_type(dict, target)[_key(key)] = value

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
                return of_type(types.FunctionType, function)(*self._charged(of_type(tuple, arguments)))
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
