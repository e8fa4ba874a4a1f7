"""Comparisons, and logical and bitwise ops."""

import math
from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes
from autoflow.kernels.lanes import Lanes
from autoflow.ops.checks import within
from autoflow.ops.elementwise import elementwise, integral, logical, numeric, predicate


@elementwise(typing=predicate)
def eq(input: Lanes, other: Lanes) -> Lanes:
    """input == other."""
    return input == other


@elementwise(typing=predicate)
def ne(input: Lanes, other: Lanes) -> Lanes:
    """input != other."""
    return input != other


@elementwise(typing=predicate)
def lt(input: Lanes, other: Lanes) -> Lanes:
    """input < other."""
    return input < other


@elementwise(typing=predicate)
def le(input: Lanes, other: Lanes) -> Lanes:
    """input <= other."""
    return input <= other


@elementwise(typing=predicate)
def gt(input: Lanes, other: Lanes) -> Lanes:
    """input > other."""
    return input > other


@elementwise(typing=predicate)
def ge(input: Lanes, other: Lanes) -> Lanes:
    """input >= other."""
    return input >= other


@elementwise(typing=predicate)
def isnan(input: Lanes) -> Lanes:
    """Which elements are NaN."""
    return lanes.isnan(input)


@elementwise(typing=predicate)
def isinf(input: Lanes) -> Lanes:
    """Which elements are infinite."""
    return abs(input if input.is_float else input.to(lanes.FLOAT32)) == math.inf


@elementwise(typing=predicate)
def isfinite(input: Lanes) -> Lanes:
    """Which elements are neither infinite nor NaN."""
    return abs(input if input.is_float else input.to(lanes.FLOAT32)) < math.inf


def isposinf(input: Tensor) -> Tensor:
    """Which elements are plus infinity."""
    return input == math.inf


def isneginf(input: Tensor) -> Tensor:
    """Which elements are minus infinity."""
    return input == -math.inf


@elementwise(typing=predicate)
def signbit(input: Lanes) -> Lanes:
    """Which elements have their sign bit set, as -0.0 has."""
    return (input.like(1).intrinsic("copysign", input) if input.is_float else input) < 0


@elementwise(typing=logical)
def logical_not(input: Lanes) -> Lanes:
    """Which elements are zero."""
    return ~input


@elementwise(typing=logical)
def logical_and(input: Lanes, other: Lanes) -> Lanes:
    """Where both are nonzero."""
    return input & other


@elementwise(typing=logical)
def logical_or(input: Lanes, other: Lanes) -> Lanes:
    """Where either is nonzero."""
    return input | other


@elementwise(typing=logical)
def logical_xor(input: Lanes, other: Lanes) -> Lanes:
    """Where exactly one is nonzero."""
    return input ^ other


@elementwise(typing=integral)
def bitwise_not(input: Lanes) -> Lanes:
    """~input."""
    return ~input


@elementwise(typing=integral)
def bitwise_and(input: Lanes, other: Lanes) -> Lanes:
    """input & other."""
    return input & other


@elementwise(typing=integral)
def bitwise_or(input: Lanes, other: Lanes) -> Lanes:
    """input | other."""
    return input | other


@elementwise(typing=integral)
def bitwise_xor(input: Lanes, other: Lanes) -> Lanes:
    """input ^ other."""
    return input ^ other


def _is_too_far(places: Lanes) -> Lanes:
    """LLVM leaves a shift by the whole width or more undefined."""
    mask: Lanes = (places < 0) | (places >= 8 * places.dtype.itemsize)
    return mask


def _shifting(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    numeric(name, *specs)
    return integral(name, *specs)


@elementwise(typing=_shifting)
def bitwise_left_shift(input: Lanes, other: Lanes) -> Lanes:
    """input << other."""
    return lanes.where(_is_too_far(other), 0, input << other)


@elementwise(typing=_shifting)
def bitwise_right_shift(input: Lanes, other: Lanes) -> Lanes:
    """input >> other, which keeps the sign."""
    return lanes.where(_is_too_far(other), lanes.where(input < 0, input.like(-1), 0), input >> other)


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    a, b = (x.detach() if x.is_floating_point() else x.double() for x in (input, other))
    gap = (a - b).abs()
    close = (input == other) | (isfinite(gap) & (gap <= atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same values."""
    return input.shape == other.shape and bool(eq(input, other).all())


@composite(differentiable=False)
def _require(condition: Tensor, *, error: type[Exception], message: str) -> Tensor:
    return within(~condition.all(), 0, 1, error, message)


def require(condition: Tensor, error: type[Exception], message: str) -> Tensor:
    """A zero, or an error unless the condition holds everywhere. It reads no value, so `jit` carries on."""
    return apply(_require, (condition,), (error, message))


greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne

__all__ = [
    "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "eq", "equal", "ge", "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "le", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "ne",
    "not_equal", "signbit",
]  # fmt: skip
