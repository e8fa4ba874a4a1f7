"""Nested tuples, lists and dicts, as flat lists of what they hold."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from autoflow.core.sizes import Size


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) and not isinstance(value, Size)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """Containers of the same kinds, with `function(leaf)` in place of each leaf."""
    if isinstance(nest, dict):
        result = copy.copy(nest)
        for key, part in nest.items():
            result[key] = mapped(function, part)
        return result
    if not _is_sequence(nest):
        return function(nest)
    parts = [mapped(function, part) for part in nest]
    return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict) or _is_sequence(nest):
        return [leaf for part in (nest.values() if isinstance(nest, dict) else nest) for leaf in leaves(part)]
    return [nest]


def refilled(nest: Any, values: Iterable[Any]) -> Any:
    """A nest with other leaves."""
    rest = iter(values)
    return mapped(lambda _: next(rest), nest)


def outline(nest: Any) -> Any:
    """The containers alone, to refill later without keeping the leaves alive."""
    return mapped(lambda _: ..., nest)


def matched(op: str, role: str, given: Any, nest: Any, *, spreads: bool = False) -> list[Any]:
    """What `given` has for each leaf of `nest`. If it `spreads`, one value may serve a whole container."""
    if isinstance(nest, dict) and isinstance(given, dict) and nest.keys() == given.keys():
        pairs = [(given[key], part) for key, part in nest.items()]
    elif _is_sequence(nest) and _is_sequence(given) and len(nest) == len(given):
        pairs = list(zip(given, nest, strict=True))
    elif isinstance(given, dict) or _is_sequence(given) or (not spreads and outline(nest) is not ...):
        raise ValueError(f"{op}: got {role} nested as {outline(given)}: expected {outline(nest)}")
    else:
        return [given] * len(leaves(nest))
    return [leaf for pair in pairs for leaf in matched(op, role, *pair, spreads=spreads)]
