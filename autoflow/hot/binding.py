"""Load the machine code of the hot functions, and put it in their place."""

from __future__ import annotations

import ctypes
import functools
import inspect
import itertools
import json
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm

from autoflow.kernels import cache, interpreter, loader

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".")[0]
_marked: list[Any] = []


def hot(function: Function) -> Function:
    """Mark a function, a method or a property's getter, to be replaced by machine code when the first plan is made.

    It then does what it did, but its globals are read once, and it has no frame in a traceback and hears no
    Ctrl-C. Its parameters must be positional-only. `hot.translation` says which Python it may use.
    """
    _marked.append(function)
    return function


def hear_interrupts() -> None:
    """Let a hot function hear Ctrl-C: the interpreter handles signals whenever it enters a function of its own."""


@functools.cache
def activate() -> None:
    """Replace each marked function wherever a class or a module of this package names it."""
    is_edited = any(map(cache.has_changed, _files(_marked)))  # so the source may not be the running code's
    if is_edited or os.environ.get("AUTOFLOW_HOT") == "0":
        return
    replacements = compiled(_marked, [*_slotted(object)])
    for function, replacement in replacements.items():
        if owner := owner_of(function):
            member = vars(owner)[function.__name__]
            if isinstance(member, property):
                replacement = member.getter(replacement)
            setattr(owner, function.__name__, replacement)
    for module in [module for name, module in sys.modules.copy().items() if name.startswith(f"{_PACKAGE}.")]:
        for name, value in vars(module).copy().items():
            if type(value) is types.FunctionType and value in replacements:
                setattr(module, name, replacements[value])


def owner_of(function: Any) -> type | None:
    """The class of a method."""
    name, _, _ = function.__qualname__.rpartition(".")
    return function.__globals__[name] if name else None


def compiled(functions: Sequence[Any], classes: Sequence[type]) -> dict[Any, Any]:
    """A builtin for each function. They reach the slots of instances of `classes` directly."""

    def build() -> llvm.ModuleRef:
        from autoflow.hot.translation import translate

        return translate(functions)

    names = [f"{each.__module__}.{each.__qualname__}" for each in functions]
    entry = loader.load(f"hot {names} {sorted(map(cache.file_digest, _files(functions)))} {sys.version}", build)
    table = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))(entry)()
    spaces = {each.__module__: each.__globals__ for each in functions}
    layouts = _layouts(classes)
    builtins = {
        function: interpreter.builtin(
            function.__name__, table[index], first=inspect.getmodule(function), owner=owner_of(function)
        )
        for index, function in enumerate(functions, 1)
    }
    for index, (kind, text) in enumerate(json.loads(ctypes.string_at(table[0])), 1 + len(functions)):
        if kind == "api":
            table[index] = interpreter.address_of(text)
        elif kind == "attribute":
            places = layouts.get(text, [])
            table[index] = interpreter.words_forever([interpreter.immortal(sys.intern(text)), len(places), *places])
        else:
            value = eval(text, spaces.get(kind, {}))  # a piece of the function's own source
            value = builtins.get(value, value) if inspect.isfunction(value) else value
            table[index] = interpreter.immortal(sys.intern(value) if type(value) is str else value)
    return builtins


def _files(functions: Sequence[Any]) -> set[str]:
    return {*map(str, Path(__file__).parent.glob("*.py")), *(each.__code__.co_filename for each in functions)}


def _slotted(base: type) -> Iterator[type]:
    """This package's classes that have slots."""
    kind: type
    for kind in type.__subclasses__(base):
        if kind.__module__.partition(".")[0] == _PACKAGE and hasattr(kind, "__slots__"):
            yield kind
            yield from _slotted(kind)


def _layouts(classes: Sequence[type]) -> dict[str, list[int]]:
    """For each name: every class in which it is a plain slot, followed by the slot's offset."""
    layouts: dict[str, list[int]] = {}
    for kind in classes:
        if all({"__getattribute__", "__setattr__"}.isdisjoint(vars(base)) for base in kind.__mro__[:-1]):
            for name in {*itertools.chain(*(vars(base).get("__slots__", ()) for base in kind.__mro__))}:
                slot = inspect.getattr_static(kind, name, None)
                if isinstance(slot, types.MemberDescriptorType):
                    layouts.setdefault(name, []).extend([interpreter.immortal(kind), interpreter.offset_of(slot)])
    return layouts
