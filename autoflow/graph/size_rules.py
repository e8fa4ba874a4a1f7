"""The arithmetic of unknown sizes, for those that must write it down: a Graph itself, and its exporters."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from autoflow.core import dtypes, sizes
from autoflow.core.sizes import Unknown, derived, known
from autoflow.ops import creation, indexing, reductions, views


def dtype_of_size(size: object) -> dtypes.DType:
    """What a size's function is annotated to return. Plain arithmetic gives a float once it divides, or meets one."""
    if not isinstance(size, Unknown):
        return dtypes.float64 if isinstance(size, float) else dtypes.int64
    returns = "int" if size.function in (int, math.floor) else inspect.get_annotations(size.function).get("return")
    if returns in ("int", "float"):
        return dtypes.int64 if returns == "int" else dtypes.float64
    is_reciprocal = size.function is operator.pow and known(size.arguments[1]) and size.arguments[1] < 0
    divides = size.function is operator.truediv or is_reciprocal
    is_float = divides or dtypes.float64 in map(dtype_of_size, size.arguments)
    return dtypes.float64 if is_float else dtypes.int64


def _clamped(size: Any, high: Any) -> Any:
    return derived(min, derived(max, size, 0), high)


def _floor(size: Any) -> Any:
    return derived(int, size // 1)


def _from_the_front(position: Any, size: Any) -> Any:
    return position + size * _clamped(0 - position, 1)


def _slice_bound(position: Any, size: Any) -> Any:
    return _clamped(_from_the_front(position, size), size)


def _steps(start: Any, end: Any, step: Any) -> Any:
    return derived(max, 0 - _floor((start - end) / step), 0)


def _slice_length(start: Any, stop: Any, step: Any, size: Any) -> Any:
    first = 0 if start is None else _slice_bound(start, size)
    end = size if stop is None else _slice_bound(stop, size)
    return derived(max, end - first, 0) if step is None else _steps(first, end, step)


BRANCHLESS: dict[Callable[..., Any], Callable[..., Any]] = {
    math.floor: _floor,
    creation._steps: _steps,
    indexing._slice_start: _slice_bound,
    indexing._slice_length: _slice_length,
    reductions._degrees: lambda count, correction: derived(max, count - correction, 0),
    sizes._broadcast_size: lambda first, second: derived(max, first, second) * _clamped(derived(min, first, second), 1),
    views._from_the_front: lambda op, position, size, length: _from_the_front(position, size),
}
"""Functions of sizes that an exporter cannot follow, in nothing but Python's operators, `min`, `max` and `int`."""
