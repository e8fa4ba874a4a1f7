"""Derivatives as functions, on nested containers of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autoflow.autograd.derivative import Derivative, filled, require_matching
from autoflow.autograd.walk import plain_zeros
from autoflow.core.tensor import Tensor
from autoflow.func.containers import leaves, mapped, matched, outline, refilled

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Nested(Derivative):
    """The derivative of a function from one nest of tensors to another, which may return an `aux` beside that."""

    def __init__(self, op: str, function: Callable[[Any], Any], primals: Any, has_aux: bool) -> None:
        self.domain, self.has_aux = outline(primals), has_aux
        self.range: Any = None
        self._aux: Any = None
        super().__init__(op, functools.partial(self._flat, op, function), leaves(primals))

    def _flat(self, op: str, function: Callable[[Any], Any], inputs: list[Tensor]) -> list[Any]:
        result = function(refilled(self.domain, inputs))
        if self.has_aux:
            if not isinstance(result, tuple) or len(result) != 2:
                raise RuntimeError(f"{op}: with has_aux=True the function must return a pair (output, aux)")
            result, self._aux = result
        self.range = outline(result)
        return leaves(result)

    @property
    def value(self) -> Any:
        return refilled(self.range, map(self.released, self.outputs))

    def with_aux(self, *results: Any) -> Any:
        results = (*results, mapped(self.released, self._aux)) if self.has_aux else results
        return results if len(results) > 1 else results[0]


def _at_arguments(
    op: str, func: Function, argnums: Argnums, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Nested:
    """The derivative in the arguments that `argnums` chooses."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    positions = [n % len(args) for n in numbers if isinstance(n, int) and -len(args) <= n < len(args)]
    if not numbers or len(set(positions)) < len(numbers):
        raise RuntimeError(f"{op}: argnums={argnums!r} must name distinct positional arguments, of {len(args)}")

    def partial(chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen if isinstance(argnums, tuple) else (chosen,), strict=True))
        return func(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    primals = tuple(args[position] for position in positions)
    return _Nested(op, partial, primals if isinstance(argnums, tuple) else primals[0], has_aux)


def _gradient(op: str, derivative: _Nested) -> Any:
    if derivative.range is not ... or derivative.outputs[0].ndim:
        got = refilled(derivative.range, (y._spec for y in derivative.outputs))
        raise RuntimeError(f"{op}: the function must return one 0-d tensor, got {got}: reduce it, or use jacrev")
    seed = plain_zeros(derivative.outputs[0]._spec) + 1.0
    return refilled(derivative.domain, filled(derivative.pull([seed], retain=False), derivative.inputs))


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `func`, a scalar, in the arguments that `argnums` chooses.

    With `has_aux`, `func` returns (scalar, aux), and the result is (gradient, aux).
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        derivative = _at_arguments("grad", func, argnums, has_aux, args, kwargs)
        return derivative.with_aux(_gradient("grad", derivative))

    return gradient


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives (gradient, value), or with `has_aux` (gradient, (value, aux))."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        derivative = _at_arguments("grad_and_value", func, argnums, has_aux, args, kwargs)
        return _gradient("grad_and_value", derivative), derivative.with_aux(derivative.value)

    return both


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`func(*primals)`, and a function from gradients of that result to a tuple of gradients of the primals."""
    derivative = _Nested("vjp", lambda args: func(*args), primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True) -> Any:
        seeds = matched("vjp", "cotangents", cotangents, derivative.range)
        require_matching("vjp", "cotangent", seeds, derivative.outputs)
        return refilled(derivative.domain, filled(derivative.pull(seeds, retain=retain_graph), derivative.inputs))

    return derivative.with_aux(derivative.value, pull)


def _pushed(derivative: _Nested, tangents: Any, strict: bool = False) -> Any:
    changes = matched(derivative.op, "tangents", tangents, derivative.domain)
    require_matching(derivative.op, "tangent", changes, derivative.inputs)
    results = derivative.push(changes)
    if strict and any(result is None for result in results):
        raise RuntimeError("jvp: an output does not depend on the inputs: pass strict=False to get zeros for it")
    return refilled(derivative.range, filled(results, derivative.outputs))


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`func(*primals)`, and its derivative in the direction of `tangents`, a tuple nested as `primals` is."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: expected a tuple of primals, got {type(primals).__name__}: write (x,)")
    derivative = _Nested("jvp", lambda args: func(*args), primals, has_aux)
    return derivative.with_aux(derivative.value, _pushed(derivative, tangents, strict))


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and a function that gives its `jvp` for any tangents without running `func` again."""
    derivative = _Nested("linearize", lambda args: func(*args), primals, False)
    return derivative.value, lambda *tangents: _pushed(derivative, tangents)


def _jacobian(op: str, func: Function, argnums: Argnums, has_aux: bool, **options: Any) -> Function:
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        derivative = _at_arguments(op, func, argnums, has_aux, args, kwargs)
        rows = derivative.filled_jacobian(derivative.jacobian(**options))
        return derivative.with_aux(refilled(derivative.range, (refilled(derivative.domain, row) for row in rows)))

    return jacobian


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """A function that gives the Jacobian of `func` by rows, `chunk_size` at a time. It suits few outputs.

    The result is nested as the outputs and then as the arguments, and so is the shape of each block.
    """
    return _jacobian("jacrev", func, argnums, has_aux, chunk_size=chunk_size)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """Like `jacrev`, but by columns, which suits few inputs.

    `func` runs once, so all columns see the same random draws, and `randomness` cannot be "different".
    """
    if randomness not in ("error", "same"):
        raise ValueError(f"jacfwd: randomness={randomness!r} is not supported: all columns see the 'same' draws")
    return _jacobian("jacfwd", func, argnums, has_aux, forward=True)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
