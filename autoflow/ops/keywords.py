"""The keywords that PyTorch adds to whole families of functions: NumPy's spellings, and `out`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from autoflow.core.sizes import differ
from autoflow.core.state import local
from autoflow.core.tensor import Tensor
from autoflow.ops.writing import write

_SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "axis0": "dim0", "axis1": "dim1"}


def _store(op: str, result: Any, out: Any) -> Any:
    """Write each result to its tensor of `out`. An empty one takes on the result's shape."""
    results, targets = (list(each) if isinstance(each, tuple | list) else [each] for each in (result, out))
    if len(results) != len(targets) or not all(isinstance(target, Tensor) for target in targets):
        raise TypeError(f"{op}: expected {len(results)} tensor(s) as out, got {out!r:.80}")
    for value, target in zip(results, targets, strict=True):
        if local.state.grad_enabled and (value.requires_grad or target.requires_grad):
            raise RuntimeError(f"{op}: out= records no gradient: use the result, or no_grad()")
        if value.dtype.kind > target.dtype.kind or (differ(value.shape, target.shape) and target.numel()):
            raise RuntimeError(f"{op}: the {value._spec} result does not fit the {target._spec} out: match it")
    for value, target in zip(results, targets, strict=True):
        if differ(value.shape, target.shape):
            target.data = value.to(target.dtype)
        else:
            write(target, value, op)
    return type(result)(*targets) if hasattr(result, "_fields") else out


def with_keywords(
    function: Callable[..., Any], *, takes_out: bool = False, module: str | None = None
) -> Callable[..., Any]:
    """`function`, also taking `axis` and `keepdims` if it has `dim` and `keepdim`, and `out` if asked.

    If the result will not stand in `function`'s own place, `module` is where pickle can find it.
    """
    parameters = inspect.signature(function).parameters
    spellings = {alias: name for alias, name in _SPELLINGS.items() if name in parameters}
    extras = frozenset([*spellings, *["out"] * takes_out])
    if not extras:
        return function

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if not named:
            return function(*args)
        if extras.isdisjoint(named):
            return function(*args, **named)
        for alias in spellings.keys() & named.keys():
            if spellings[alias] in named:
                raise TypeError(f"{function.__name__}: got both {alias} and {spellings[alias]}: give one")
            named[spellings[alias]] = named.pop(alias)
        out = named.pop("out", None) if takes_out else None
        result = function(*args, **named)
        return result if out is None else _store(function.__name__, result, out)

    call.__module__ = module or function.__module__
    return call
