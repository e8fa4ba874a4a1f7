"""Draws from distributions beyond the uniform and the standard normal."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import dtypes, sizes
from autoflow.core.op import composite
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import Options, finished
from autoflow.ops.elementwise import Operand
from autoflow.ops.host import numpy_op
from autoflow.ops.logic import require
from autoflow.ops.random import Generator, bits, randn, randn_like, state_of, unit_interval
from autoflow.ops.sorting import searchsorted


def normal(
    mean: Operand = 0.0, std: Operand = 1.0, size: Sequence[int] | None = None, *, generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:  # fmt: skip
    """Normal draws: of a `size`, or one for each mean and deviation. No gradient flows to those."""
    centre, spread = (x.detach() if isinstance(x, Tensor) else x for x in (mean, std))
    require(as_operand(spread, "normal") >= 0, RuntimeError, "normal: a standard deviation is negative or NaN")
    tensors = [x for x in (centre, spread) if isinstance(x, Tensor)]
    if (size is None) == (not tensors):
        raise TypeError("normal: give numbers and a size, or at least one tensor and no size")
    plain: Options = {**options, "requires_grad": False}
    if tensors:
        like = tensors[0].expand(sizes.broadcast("normal", *(x.shape for x in tensors)))
        noise = randn_like(like, generator=generator, **plain)
    else:
        noise = randn(size, generator=generator, **plain)
    return finished(noise * spread + centre, options)


@composite(differentiable=False)
def _inside_unit_interval(state: Tensor, like: Tensor) -> Tensor:
    """Uniform in double precision, and neither 0 nor 1."""
    require_floating("random", like._spec)
    return unit_interval(state, like.shape, dtypes.float64).clamp(min=2.0**-54)


def _waiting_times(like: Tensor, generator: Generator | None) -> Tensor:
    return -apply(_inside_unit_interval, (state_of(generator), like)).log()


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill from the exponential distribution with the rate `lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: the rate {lambd} is not positive")
    return self.copy_(_waiting_times(self, generator) / lambd)


def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill from a Cauchy distribution."""
    if not sigma > 0:
        raise RuntimeError(f"cauchy_: the scale {sigma} is not positive")
    angles = (apply(_inside_unit_interval, (state_of(generator), self)) - 0.5) * math.pi
    return self.copy_(angles.tan() * sigma + median)


def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with the exponentials of normal draws of this mean and deviation."""
    return self.normal_(mean, std, generator=generator).exp_()


@composite(differentiable=False)
def _multinomial(state: Tensor, weights: Tensor, *, count: int, replacement: bool) -> Tensor:
    require_floating("multinomial", weights._spec)
    choices = weights.shape[-1] if weights.ndim in (1, 2) else 0
    if choices == 0 or count < 1 or (not replacement and sizes.known(choices) and count > choices):
        raise RuntimeError(
            f"multinomial: cannot draw {count} from weights of {tuple(weights.shape)}: "
            "give a vector or rows of them, and without replacement at least that many"
        )
    running = weights.double().cumsum(-1)
    total = running[..., -1:]
    valid = (weights >= 0) & (total > 0) & (total < math.inf)
    require(valid, RuntimeError, "multinomial: the weights must be finite and not negative, with a positive sum")
    if count > 1 and not replacement:  # the first to arrive, when each choice comes at the rate of its weight
        return (weights / -apply(_inside_unit_interval, (state, weights)).log()).topk(count).indices
    marks = unit_interval(state, (*weights.shape[:-1], count), dtypes.float64) * total
    return (running <= marks).sum(-1, True) if count == 1 else searchsorted(running, marks, right=True)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    return apply(_multinomial, (state_of(generator), input), (operator.index(num_samples), bool(replacement)))


def _infer_rejection(parameter: Spec, seed: Spec, *, name: str) -> Spec:
    require_floating(name, parameter)
    return dense(parameter.shape, parameter.dtype)


def _draw_in_numpy(parameter: np.ndarray, seed: np.ndarray, *, name: str) -> Any:
    if not ((parameter >= 0) & (parameter < 1e18)).all():
        raise RuntimeError(f"{name}: expected parameters from 0 to 1e18, got {parameter.min()} to {parameter.max()}")
    return getattr(np.random.default_rng(seed.ravel().view(np.uint64)), name)(parameter.astype(np.float64))


_rejection = numpy_op("rejection_sampling", _infer_rejection, _draw_in_numpy)
"""Draws that take an unknown number of tries. NumPy makes them, from a seed that our generator draws."""


@composite(differentiable=False)
def _drawn_by_rejection(state: Tensor, parameter: Tensor, *, name: str) -> Tensor:
    return apply(_rejection, (parameter, bits(state, ())), (name,))


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A Poisson draw for each rate."""
    return apply(_drawn_by_rejection, (state_of(generator), input), ("poisson",))


def _slope_at_its_quantile(shape: np.ndarray, x: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """dx/d(shape) where the distribution function stays put, from that function's power series, term by term.

    `gap` is digamma(shape + 1) - log(x).
    """
    term = x / shape
    slope = term * gap
    while (term > 1e-17 * x / shape).any():
        shape = shape + 1
        term, gap = term * x / shape, gap + 1 / shape
        slope = slope + term * gap
    return slope


def _no_second_order(g: Tensor) -> Tensor:
    raise NotImplementedError("rsample: a gamma draw can be differentiated once only: detach() it")


_gamma_slope = numpy_op(
    "gamma_slope", lambda shape, x, gap: dense(x.shape, x.dtype), _slope_at_its_quantile, _no_second_order
)


def _gamma_gradient(g: Tensor, shape: Tensor, out: Tensor) -> Tensor:
    shape, x = shape.double(), out.double()
    return g * apply(_gamma_slope, (shape, x, (shape + 1).digamma() - x.log()))


@composite((_gamma_gradient, None))
def _reparameterised(shape: Tensor, draw: Tensor) -> Tensor:
    return draw.clamp(min=dtypes.finfo(draw.dtype).tiny)


def standard_gamma(shape: Tensor) -> Tensor:
    """A positive gamma draw of rate 1 for each shape parameter, differentiable in that."""
    return apply(_reparameterised, (shape, apply(_drawn_by_rejection, (state_of(None), shape), ("standard_gamma",))))


MEMBERS = {method.__name__: method for method in (cauchy_, exponential_, log_normal_, multinomial)}

__all__ = ["multinomial", "normal", "poisson"]
