"""Arithmetic, rounding and selection, elementwise."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Sequence
from typing import Any, overload

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.spec import Spec, result_type
from autoflow.core.tensor import Tensor
from autoflow.kernels import lanes, reducers, vector_math
from autoflow.kernels.lanes import Lanes
from autoflow.ops import checks
from autoflow.ops.elementary import log, rsqrt, sqrt
from autoflow.ops.elementwise import Operand, elementwise, elementwise_op, floating, numeric, promoted


def _flat(g: Tensor) -> Tensor:
    """The gradient of a step function."""
    return g.new_zeros(g.shape)


_add = elementwise_op(reducers.SUM.combine, lambda g: g, lambda g: g, name="add")


def add(input: Operand, other: Operand, *older: Tensor, alpha: Operand = 1) -> Tensor:
    """input + alpha * other. Older programs write `add(input, alpha, other)`."""
    if older:
        alpha, (other,) = other, older
    return apply(_add, (input, other if type(alpha) is int and alpha == 1 else mul(other, alpha)))


@elementwise(lambda g: g, lambda g: -g, typing=numeric)
def _sub(a: Lanes, b: Lanes) -> Lanes:
    return a - b


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input - alpha * other."""
    return _sub(input, other if type(alpha) is int and alpha == 1 else mul(other, alpha))


@elementwise(lambda g, other: g * other, lambda g, input: g * input)
def mul(input: Lanes, other: Lanes) -> Lanes:
    """input * other."""
    return input * other


@elementwise(lambda g, other: g / other, lambda g, input, other: -g * (input / other / other), typing=floating, cost=6)
def true_divide(input: Lanes, other: Lanes) -> Lanes:
    """input / other, in floating point."""
    return input / other


@elementwise(lambda g: -g, typing=numeric)
def neg(input: Lanes) -> Lanes:
    """-input."""
    return -input


@elementwise(lambda g, input: g * sign(input), typing=numeric)
def abs(input: Lanes) -> Lanes:
    """The absolute value."""
    return builtins.abs(input)


@elementwise(_flat)
def sign(input: Lanes) -> Lanes:
    """-1, 0 or 1. The sign of NaN is 0."""
    return (input > 0).to(input.dtype) - (input < 0).to(input.dtype)


@elementwise(lambda g, input: g * (input + input))
def square(input: Lanes) -> Lanes:
    """input * input."""
    return input * input


@elementwise(lambda g, out: -g * square(out), typing=floating, cost=6)
def reciprocal(input: Lanes) -> Lanes:
    """1 / input."""
    return 1 / input


def _rounded(x: Lanes, mode: str) -> Lanes:
    return x.intrinsic(mode) if x.is_float else x


@elementwise(_flat)
def floor(input: Lanes) -> Lanes:
    """Round down."""
    return _rounded(input, "floor")


@elementwise(_flat)
def ceil(input: Lanes) -> Lanes:
    """Round up."""
    return _rounded(input, "ceil")


@elementwise(_flat)
def trunc(input: Lanes) -> Lanes:
    """Round towards zero."""
    return _rounded(input, "trunc")


@elementwise(_flat)
def _round(x: Lanes) -> Lanes:
    return _rounded(x, "rint")


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest value with that many decimals; halves go to the even one."""
    return _round(input * 10.0**decimals) / 10.0**decimals if decimals else _round(input)


def _truncated_division(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The quotient rounded towards zero, and what remains."""
    if a.is_float:
        return (a / b).intrinsic("trunc"), a.libm("fmod", b)
    # The processor traps on a zero divisor, which unused lanes hold, and on the lowest integer over -1.
    negates = (b == -1) & (b < 0)
    quotient = lanes.where(negates, -a, a / lanes.where(negates | (b == 0), 1, b))
    return quotient, a - quotient * b


def _is_one_over(rest: Lanes, divisor: Lanes) -> Lanes:
    """Whether truncation rounded a negative quotient up."""
    mask: Lanes = (rest != 0) & ((rest < 0) ^ (divisor < 0))
    return mask


@elementwise(_flat, _flat, typing=numeric, cost=50)
def _trunc_divide(a: Lanes, b: Lanes) -> Lanes:
    return _truncated_division(a, b)[0]


@elementwise(_flat, _flat, typing=numeric, cost=200)
def _floor_divide(a: Lanes, b: Lanes) -> Lanes:
    quotient, rest = _truncated_division(a, b)
    if a.is_float:
        quotient = lanes.where(b == 0, a / b, ((a - rest) / b).intrinsic("rint"))
    return lanes.where(_is_one_over(rest, b), quotient - 1, quotient)


@elementwise(lambda g: g, lambda g, a, b: -g * _trunc_divide(a, b), typing=numeric, cost=200)
def _fmod(a: Lanes, b: Lanes) -> Lanes:
    return _truncated_division(a, b)[1]


@elementwise(lambda g: g, lambda g, a, b: -g * _floor_divide(a, b), typing=numeric, cost=200)
def _remainder(a: Lanes, b: Lanes) -> Lanes:
    rest = _truncated_division(a, b)[1]
    return lanes.where(_is_one_over(rest, b), rest + b, rest)


def _divisor(op: str, dividend: Operand, divisor: Operand) -> Operand:
    """`divisor`, checked for zeros if the division is one of integers."""
    operand = as_operand(divisor, op)
    dtype = result_type(as_operand(dividend, op)._spec, operand._spec)
    if dtype.is_floating_point or (isinstance(divisor, int) and 0 < builtins.abs(divisor) < 128):
        return divisor
    operand = operand.to(dtype)
    zeros = checks.within(
        operand == 0, 0, 1, RuntimeError, f"{op}: integer division by zero: convert to floats for inf"
    )
    return operand + zeros.to(dtype)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """input // other."""
    return _floor_divide(input, _divisor("floor_divide", input, other))


def remainder(input: Operand, other: Operand) -> Tensor:
    """input % other, which has the sign of `other`."""
    return _remainder(input, _divisor("remainder", input, other))


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of a division that rounds towards zero, which has the sign of `input`."""
    return _fmod(input, _divisor("fmod", input, other))


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, rounded by "floor" or "trunc" if asked."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: unknown rounding_mode {rounding_mode!r}: use None, 'floor' or 'trunc'")
    return (_floor_divide if rounding_mode == "floor" else _trunc_divide)(input, _divisor("div", input, other))


@elementwise(
    lambda g, base, exponent: where(exponent == 0, 0.0, g * (exponent * _pow(base, exponent - 1))),
    lambda g, base, exponent, out: where((base == 0) & (exponent >= 0), 0.0, g * (out * log(base))),
    typing=numeric,
    cost=100,
)
def _pow(base: Lanes, exponent: Lanes) -> Lanes:
    return vector_math.power(base, exponent)


@composite()
def _cube(x: Tensor) -> Tensor:
    return square(x) * x


_SIMPLE_POWERS: dict[float, Any] = {2: square, 3: lambda x: apply(_cube, (x,)), 0.5: sqrt, -0.5: rsqrt, -1: reciprocal}


def pow(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent."""
    if isinstance(exponent, (int, float)) and isinstance(input, Tensor):
        if input.is_floating_point() and exponent in _SIMPLE_POWERS:
            return _SIMPLE_POWERS[exponent](input)
        if isinstance(exponent, int) and exponent < 0 and not input.is_floating_point():
            raise RuntimeError(f"pow: cannot raise integers to the power {exponent}: convert them to floats")
    return _pow(input, exponent)


def _selecting(name: str, condition: Spec, *choices: Spec) -> tuple[Sequence[DType], DType]:
    if condition.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: the condition is {condition.dtype}: make it boolean")
    # The condition counts only so that two numbers become a tensor of the default dtype.
    casts, dtype = promoted(name, condition, *choices)
    return [dtypes.bool, *casts[1:]], dtype


@elementwise(
    None,
    lambda g, condition: where(condition, g, 0.0),
    lambda g, condition: where(condition, 0.0, g),
    typing=_selecting,
)
def _where(condition: Lanes, input: Lanes, other: Lanes) -> Lanes:
    return lanes.where(condition, input, other)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Operand, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Any, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. With neither, `condition.nonzero(as_tuple=True)`."""
    return condition.nonzero(as_tuple=True) if input is None and other is None else _where(condition, input, other)


@composite((lambda g, mask: where(mask, 0.0, g), None, lambda g, mask: where(mask, g, 0.0)))
def _masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"masked_fill: the mask is {mask.dtype}: make it boolean")
    return where(mask, value.to(x.dtype), x)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` wherever the mask is set."""
    return apply(_masked_fill, (input, mask, value))


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0.0, where(ties, g * 0.5, g))


@elementwise(
    lambda g, input, other: _share(g, input < other, input == other),
    lambda g, input, other: _share(g, other < input, input == other),
)
def maximum(input: Lanes, other: Lanes) -> Lanes:
    """The larger of each pair, or NaN if either is. A tie splits the gradient."""
    return lanes.maximum(input, other)


@elementwise(
    lambda g, input, other: _share(g, input > other, input == other),
    lambda g, input, other: _share(g, other > input, input == other),
)
def minimum(input: Lanes, other: Lanes) -> Lanes:
    """The smaller of each pair, or NaN if either is. A tie splits the gradient."""
    return lanes.minimum(input, other)


@elementwise(lambda g, input, min: where(input >= min, g, 0.0), lambda g, input, min: where(input < min, g, 0.0))
def clamp_min(input: Lanes, min: Lanes) -> Lanes:
    """`input`, raised to at least `min`."""
    return lanes.maximum(input, min)


@elementwise(lambda g, input, max: where(input <= max, g, 0.0), lambda g, input, max: where(input > max, g, 0.0))
def clamp_max(input: Lanes, max: Lanes) -> Lanes:
    """`input`, lowered to at most `max`."""
    return lanes.minimum(input, max)


@composite()
def _clamp(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return clamp_max(clamp_min(x, low), high)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, kept between the bounds that are given."""
    if min is None and max is None:
        raise RuntimeError("clamp: give min, max or both")
    if min is None or max is None:
        return clamp_max(input, max) if min is None else clamp_min(input, min)
    return apply(_clamp, (input, min, max))


@composite((lambda g, weight: g * (1 - weight), lambda g, weight: g * weight, lambda g, start, end: g * (end - start)))
def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    return start + weight * (end - start)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input)."""
    return apply(_lerp, (input, end, weight))


def _value_last(first: Operand, second: Tensor, older: Sequence[Tensor], value: Operand) -> tuple[Any, ...]:
    """Older programs give the value first, without its keyword."""
    return (second, *older, first) if older else (first, second, value)


def addcmul(input: Tensor, tensor1: Operand, tensor2: Tensor, *older: Tensor, value: Operand = 1) -> Tensor:
    """input + value * tensor1 * tensor2. Older programs write `addcmul(input, value, tensor1, tensor2)`."""
    left, right, scale = _value_last(tensor1, tensor2, older, value)
    return add(input, left * right, alpha=scale)


def addcdiv(input: Tensor, tensor1: Operand, tensor2: Tensor, *older: Tensor, value: Operand = 1) -> Tensor:
    """input + value * tensor1 / tensor2. Older programs write `addcdiv(input, value, tensor1, tensor2)`."""
    left, right, scale = _value_last(tensor1, tensor2, older, value)
    return add(input, left / right, alpha=scale)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, or the one that is not NaN."""
    return where((input >= other) | other.isnan(), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, or the one that is not NaN."""
    return where((input <= other) | other.isnan(), input, other)


@elementwise(lambda g: g, typing=floating)
def frac(input: Lanes) -> Lanes:
    """input - trunc(input)."""
    return input - input.intrinsic("trunc")


@elementwise(lambda g, input, out: g * (sign(input) * sign(out)), _flat, typing=floating)
def copysign(input: Lanes, other: Lanes) -> Lanes:
    """The size of `input` with the sign of `other`."""
    return input.intrinsic("copysign", other)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    return where(input == 0, values, (input > 0).to(input.dtype))


@composite((lambda g, x: where(x.isfinite(), g, 0.0), None, None, None))
def _nan_to_num(x: Tensor, nan: Tensor, high: Tensor, low: Tensor) -> Tensor:
    return where(x.isfinite(), x, where(x.isnan(), nan.to(x.dtype), where(x > 0, high.to(x.dtype), low.to(x.dtype))))


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`input` with numbers in place of NaN and the infinities: by default 0, and the dtype's limits."""
    if not input.is_floating_point():
        return input.clone()
    limit = _largest(input.dtype)
    replacements = (nan or 0.0, limit if posinf is None else posinf, -limit if neginf is None else neginf)
    return apply(_nan_to_num, (input, *replacements))


@functools.cache
def _largest(dtype: DType) -> float:
    return dtypes.finfo(dtype).max


def _wide_floats(name: str, *specs: Spec) -> tuple[Sequence[DType], DType]:
    if result_type(*specs) not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{name}: expected float32 or float64, got {' and '.join(map(repr, specs))}")
    return promoted(name, *specs)


@elementwise(lambda g, input, other: where(input != other, g, 0.0), _flat, typing=_wide_floats, cost=8)
def nextafter(input: Lanes, other: Lanes) -> Lanes:
    """The float next to `input` in the direction of `other`."""
    bits = input.view(lanes.INT32 if input.dtype == lanes.FLOAT32 else lanes.INT64)
    moved = lanes.where((input < other) ^ (input < 0), bits + 1, bits - 1).view(input.dtype)
    moved = lanes.where(input == 0, bits.like(1).view(input.dtype).intrinsic("copysign", other), moved)
    return lanes.where(lanes.isnan(input), input, lanes.where((input == other) | lanes.isnan(other), other, moved))


absolute, clip, divide, fix, multiply, negative, sgn, subtract = abs, clamp, div, trunc, mul, neg, sign, sub

__all__ = [
    "abs", "absolute", "add", "addcdiv", "addcmul", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "copysign",
    "div", "divide", "fix", "floor", "floor_divide", "fmax", "fmin", "fmod", "frac", "heaviside", "lerp", "masked_fill",
    "maximum", "minimum", "mul", "multiply", "nan_to_num", "neg", "negative", "nextafter", "pow", "reciprocal",
    "remainder", "round", "sgn", "sign", "square", "sub", "subtract", "true_divide", "trunc", "where",
]  # fmt: skip
