"""Jacobians, Hessians and their products with vectors, for functions of one tensor or a tuple of them.

In all of these, results have history only with `create_graph`. With `strict`, an output that does not depend
on an input raises, where otherwise its derivative is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.derivative import Derivative, Maybe, filled, require_matching
from autoflow.autograd.function import as_tuple
from autoflow.autograd.modes import grad_mode
from autoflow.core.tensor import Tensor

Tensors = Tensor | tuple[Tensor, ...]


def _like(model: Any, parts: Sequence[Any]) -> Any:
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _derivative(op: str, func: Callable[..., Any], inputs: Tensors) -> tuple[Derivative, Any]:
    """The derivative, and the function's result."""
    returned = []

    def flat(tensors: list[Tensor]) -> Sequence[Any]:
        returned.append(func(*tensors))
        return as_tuple(returned[0])

    derivative = Derivative(op, flat, as_tuple(inputs))
    return derivative, _like(returned[0], [*map(derivative.released, derivative.outputs)])


def _require_dependence(op: str, strict: bool, results: Maybe) -> Maybe:
    if strict and any(result is None for result in results):
        raise RuntimeError(f"{op}: an output does not depend on an input: pass strict=False to get zeros for it")
    return results


def _vectors(op: str, v: Tensors | None, models: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None and [model.numel() for model in models] != [1]:
        raise RuntimeError(f"{op}: v can be left out only if it would have one element: pass it")
    vectors = [models[0].new_ones(models[0].shape)] if v is None else as_tuple(v)
    require_matching(op, "vector", vectors, models)
    return vectors


def vjp(
    func: Callable[..., Any], inputs: Tensors, v: Tensors | None = None, create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """`func(*inputs)`, and the product of `v` with its Jacobian."""
    with grad_mode(create_graph):
        derivative, result = _derivative("vjp", func, inputs)
        products = derivative.pull(_vectors("vjp", v, derivative.outputs), retain=False)
        return result, _like(inputs, filled(_require_dependence("vjp", strict, products), derivative.inputs))


def jvp(
    func: Callable[..., Any], inputs: Tensors, v: Tensors | None = None, create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """`func(*inputs)`, and the product of its Jacobian with `v`."""
    with grad_mode(create_graph):
        derivative, result = _derivative("jvp", func, inputs)
        products = derivative.push(_vectors("jvp", v, derivative.inputs))
        return result, _like(result, filled(_require_dependence("jvp", strict, products), derivative.outputs))


def jacobian(
    func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False,
    vectorize: bool = False, strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The Jacobian: for output i and input j, `[i][j]` has the output's shape followed by the input's.

    `vectorize` computes all rows in one pass, by `vmap`. The strategy "forward-mode" goes by columns.
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"jacobian: unknown strategy {strategy!r}: use 'reverse-mode' or 'forward-mode'")
    with grad_mode(create_graph):
        derivative, result = _derivative("jacobian", func, inputs)
        blocks = derivative.jacobian(forward=strategy == "forward-mode", chunk_size=None if vectorize else 1)
        rows = derivative.filled_jacobian([_require_dependence("jacobian", strict, row) for row in blocks])
        return _like(result, [_like(inputs, row) for row in rows])


def _with_gradient(op: str, func: Callable[..., Any], inputs: Tensors, strict: bool, values: list[Tensor]) -> Any:
    """The gradient of a scalar function, as a function. It adds the scalar to `values`."""

    def gradient(*tensors: Tensor) -> Any:
        derivative, value = _derivative(op, func, tensors)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError(f"{op}: the function must return one tensor of one element: reduce it, or use jacobian")
        values.append(value)
        gradients = _require_dependence(op, strict, derivative.pull([value.new_ones(value.shape)]))
        return _like(inputs, filled(gradients, tensors))

    return gradient


def hessian(
    func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False,
    vectorize: bool = False, outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The second derivatives of a scalar function: `[i][j]` has input i's shape followed by input j's."""
    gradient = _with_gradient("hessian", func, inputs, strict, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def _hessian_product(
    op: str, multiply: Callable[..., Any], func: Callable[..., Any], inputs: Tensors, v: Tensors | None,
    create_graph: bool, strict: bool,
) -> tuple[Tensor, Any]:  # fmt: skip
    values: list[Tensor] = []
    _, product = multiply(_with_gradient(op, func, inputs, strict, values), inputs, v, create_graph, strict)
    return values[0] if create_graph else values[0].detach(), product


def vhp(
    func: Callable[..., Any], inputs: Tensors, v: Tensors | None = None, create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:  # fmt: skip
    """`func(*inputs)`, a scalar, and the product of `v` with its Hessian."""
    return _hessian_product("vhp", vjp, func, inputs, v, create_graph, strict)


def hvp(
    func: Callable[..., Any], inputs: Tensors, v: Tensors | None = None, create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:  # fmt: skip
    """`func(*inputs)`, a scalar, and the product of its Hessian with `v`. For a smooth function `vhp` is quicker."""
    return _hessian_product("hvp", jvp, func, inputs, v, create_graph, strict)


__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
