"""What machine code needs of CPython's C interface."""

import ctypes
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

if object.__basicsize__ != 16:  # a reference count and a type, which machine code reads
    raise ImportError("autoflow needs a 64-bit CPython with the GIL: free-threaded and 32-bit builds are not supported")

_METH_FASTCALL = 0x80
_MEMBERS_OF_TYPE = 72
"""Py_tp_members."""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p),
    )  # fmt: skip


class _MemberDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p), ("kind", ctypes.c_int), ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int), ("doc", ctypes.c_char_p),
    )  # fmt: skip


def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """One of the interpreter's functions, given its ctypes."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(name: str) -> int:
    """The address of one of the interpreter's functions, or of memmove."""
    return ctypes.cast(ctypes.memmove if name == "memmove" else ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def immortal(value: object) -> int:
    """The address of an object, which will now never be freed: machine code outlives the interpreter's modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return id(value)


def words_forever(values: Sequence[int]) -> int:
    """The address of a table that is never freed."""
    immortal(table := (ctypes.c_size_t * len(values))(*values))
    return ctypes.addressof(table)


def offset_of(slot: types.MemberDescriptorType) -> int:
    """Where in an instance one of its class's `__slots__` lies, in bytes."""
    find = function("PyType_GetSlot", ctypes.POINTER(_MemberDefinition), ctypes.py_object, ctypes.c_int)
    members = find(slot.__objclass__, _MEMBERS_OF_TYPE)
    return next(members[i].offset for i in itertools.count() if members[i].name.decode() == slot.__name__)


def builtin(name: str, code: int, *, first: object = None, owner: type | None = None) -> Any:
    """A builtin function that runs `code(first, arguments, count)`, or a method of `owner` that passes the instance."""
    immortal(definition := _MethodDefinition(name.encode(), code, _METH_FASTCALL))
    anything, pointer = ctypes.py_object, ctypes.c_void_p
    if owner is not None:
        return function("PyDescr_NewMethod", anything, anything, pointer)(owner, ctypes.addressof(definition))
    new = function("PyCFunction_NewEx", anything, pointer, anything, anything)
    return new(ctypes.addressof(definition), first, getattr(first, "__name__", None))
