"""Compare gradients with finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autoflow.autograd.derivative import filled, pulled
from autoflow.autograd.modes import grad_mode
from autoflow.core import arrays, dtypes
from autoflow.core.tensor import Tensor


class GradcheckError(RuntimeError):
    """A gradient differs from finite differences."""


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _tracked(values: Sequence[Any]) -> dict[int, Tensor]:
    return {i: x for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad}


def _floating(returned: Any) -> dict[int, Tensor]:
    return {i: y for i, y in enumerate(_listed(returned)) if isinstance(y, Tensor) and y.is_floating_point()}


def _flat(x: Tensor) -> np.ndarray:
    return arrays.peek(x).astype(np.float64).ravel()


def _analytic(y: Tensor, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    """The Jacobian of `y` in each input, a row at a time."""
    blocks = [np.zeros((y.numel(), x.numel())) for x in inputs]
    for row in range(y.numel()):
        unit = arrays.copy_of((np.arange(y.numel()) == row).reshape(y.shape), y.dtype)
        gradients = filled(pulled([y], inputs, [unit], retain=True, create=False), inputs)
        for block, gradient in zip(blocks, gradients, strict=True):
            block[row] = _flat(gradient)
    return blocks


def _columns(evaluate: Callable[[], list[np.ndarray]], x: Tensor, eps: float) -> Iterator[list[np.ndarray]]:
    """Central differences for each element of `x`. It is changed in place, since the function may be a Module's."""
    values = x.detach()
    for place in np.ndindex(*x.shape):
        original, sides = values[place].item(), []
        try:
            for step in (eps, -eps):
                values[place] = original + step
                sides.append(evaluate())
        finally:
            values[place] = original
        yield [(above - below) / (2 * eps) for above, below in zip(*sides, strict=True)]


def _mismatch(func: Callable[..., Any], arguments: list[Any], eps: float, atol: float, rtol: float) -> str | None:
    inputs, outputs = _tracked(arguments), _floating(func(*arguments))
    if any(y.requires_grad for y in outputs.values()):
        outputs = {i: y for i, y in outputs.items() if y.requires_grad}  # the others are marked as constants
    analytic = [_analytic(y, [*inputs.values()]) for y in outputs.values()]

    def evaluate() -> list[np.ndarray]:
        results = _listed(func(*arguments))
        return [_flat(results[index]) for index in outputs]

    for position, (argument, x) in enumerate(inputs.items()):
        for column, numeric in enumerate(_columns(evaluate, x, eps)):
            for output, blocks, expected in zip(outputs, analytic, numeric, strict=True):
                got = blocks[position][:, column]
                agree = np.isclose(got, expected, rtol, atol)
                if not agree.all():
                    row = agree.argmin()
                    return (
                        f"Jacobian mismatch for element {row} of output {output} and element {column} of input "
                        f"{argument}: the gradient is {got[row]:.8g}, and finite differences give {expected[row]:.8g}"
                    )
    return None


def gradcheck(
    func: Callable[..., Any], inputs: Any, *, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3,
    raise_exception: bool = True, fast_mode: bool = False,
) -> bool:  # fmt: skip
    """Whether the gradients of `func(*inputs)`, in the inputs that require grad, agree with finite differences.

    The default tolerances suit float64. `fast_mode` is only a hint: every element of the Jacobian is compared.
    """
    arguments = _listed(inputs)
    if not _tracked(arguments):
        raise ValueError("gradcheck: no input requires grad, so there is nothing to check")
    for index, x in _tracked(arguments).items():
        if x.dtype is not dtypes.float64:
            warnings.warn(f"gradcheck: input {index} is {x.dtype}, so the check may fail: use float64", stacklevel=2)
    with grad_mode(True):
        mismatch = _mismatch(func, arguments, eps, atol, rtol)
    if mismatch and raise_exception:
        raise GradcheckError(f"gradcheck: {mismatch}")
    return mismatch is None


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, *, eps: float = 1e-6, atol: float = 1e-5,
    rtol: float = 1e-3, raise_exception: bool = True, fast_mode: bool = False,
) -> bool:  # fmt: skip
    """`gradcheck` for the gradients themselves, as a function of the inputs and of `grad_outputs`.

    Without `grad_outputs`, fixed random ones are used.
    """
    arguments, generator = _listed(inputs), np.random.default_rng(0)

    def outputs(values: Sequence[Any]) -> list[Tensor]:
        with grad_mode(True):
            return [*_tracked(_listed(func(*values))).values()]

    def gradients(*values: Any) -> list[Tensor]:
        given, seeds = values[: len(arguments)], values[len(arguments) :]
        sources = [*_tracked(given).values()]
        found = filled(pulled(outputs(given), sources, seeds, retain=True, create=True), sources)
        # One that has lost its history must be checked too, and not pass for a constant.
        return [gradient + x * 0 for gradient, x in zip(found, sources, strict=True)]

    if grad_outputs is None:
        draws = (arrays.copy_of(generator.uniform(-1, 1, y.shape), y.dtype) for y in outputs(arguments))
        grad_outputs = [draw.requires_grad_() for draw in draws]
    everything = [*arguments, *_listed(grad_outputs)]
    return gradcheck(gradients, everything, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception)
