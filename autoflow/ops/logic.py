"""Comparisons, and logical and bitwise ops."""

import math

from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes
from autoflow.kernels.lanes import Lanes
from autoflow.ops.elementwise import elementwise, integral, logical, predicate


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


__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge", "gt", "isclose",
    "isfinite", "isinf", "isnan", "le", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "ne",
]  # fmt: skip
