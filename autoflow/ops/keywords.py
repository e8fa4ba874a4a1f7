"""The keywords that PyTorch adds to whole families of functions: NumPy's spellings, and `out`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from autoflow.core.sizes import differ
from autoflow.core.state import local
from autoflow.core.tensor import Tensor
from autoflow.ops.writing import write

_SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "axis0": "dim0", "axis1": "dim1"}
ABSENT = Parameter.empty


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


def _respelled(op: str, alias: str, value: Any, usual: Any, default: Any) -> Any:
    if usual is not default:
        raise TypeError(f"{op}: got both {alias} and {_SPELLINGS[alias]}: give one")
    return value


def _source(op: str, parameters: Sequence[Parameter], aliases: Sequence[str], takes_out: bool) -> str:
    """A function with the same parameters and the further keywords, which passes its arguments on.

    A wrapper of `*args, **kwargs` would add 0.6 us to a call that names `dim`, a fifth of a small op's time.
    Every default is `defaults[name]`, and a required argument that an alias may supply is checked in the body.
    """
    stars: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    declared, passed, checks = [], [], []
    for parameter in parameters:
        name, star = parameter.name, stars.get(parameter.kind)
        declared.append(f"{star}{name}" if star else f"{name}=defaults[{name!r}]")
        passed.append(f"{name}={name}" if parameter.kind is Parameter.KEYWORD_ONLY else f"{star or ''}{name}")
        if not star and parameter.default is ABSENT:
            checks.append(f"if {name} is ABSENT: raise TypeError('{op}: the argument {name} is missing')")
    keywords_start = sum(parameter.kind < Parameter.KEYWORD_ONLY for parameter in parameters)
    declared[keywords_start:keywords_start] = [
        *["*"] * all(parameter.kind is not Parameter.VAR_POSITIONAL for parameter in parameters),
        *(f"{alias}=ABSENT" for alias in aliases),
        *["out=None"] * takes_out,
    ]
    respellings = [
        f"if {alias} is not ABSENT: {name} = respelled({op!r}, {alias!r}, {alias}, {name}, defaults[{name!r}])"
        for alias, name in _SPELLINGS.items()
        if alias in aliases
    ]
    result = f"function({', '.join(passed)})"
    ending = f"return {result} if out is None else store({op!r}, {result}, out)" if takes_out else f"return {result}"
    return "\n    ".join([f"def call({', '.join(declared)}):", *respellings, *checks, ending])


def with_keywords(
    function: Callable[..., Any], *, takes_out: bool = False, module: str | None = None
) -> Callable[..., Any]:
    """`function`, also taking `axis` and `keepdims` if it has `dim` and `keepdim`, and `out` if asked.

    If the result will not stand in `function`'s own place, `module` is where pickle can find it.
    """
    code = inspect.unwrap(function).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    aliases = [alias for alias, name in _SPELLINGS.items() if name in names]
    if not aliases and not takes_out:
        return function
    parameters = list(inspect.signature(function).parameters.values())
    defaults = {parameter.name: parameter.default for parameter in parameters}
    scope: dict[str, Any] = {
        "function": function,
        "defaults": defaults,
        "ABSENT": ABSENT,
        "respelled": _respelled,
        "store": _store,
    }
    exec(_source(function.__name__, parameters, aliases, takes_out), scope)
    extended = functools.wraps(function)(scope["call"])
    extended.__module__ = module or function.__module__
    return extended
