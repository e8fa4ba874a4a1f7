"""Elementary functions on lanes, good to a few units in the last place and right at NaN and the infinities."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from autoflow.kernels.emitting import Variable
from autoflow.kernels.lanes import FLOAT32, FLOAT64, INT32, INT64, Lanes, clip, fma, isnan, where

# Constants in parts, the leading ones short enough that their products with a whole number are exact.
_LN2_PARTS = {FLOAT32: (0.693359375, -2.1219444005469057e-4), FLOAT64: (0.6931471803691238, 1.9082149292705877e-10)}
_HALF_PI_PARTS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_LARGEST_REDUCIBLE_ANGLE = 1e6
_HEADROOM = 64
"""More than a significand's bits: a power of two raised by this many is normal where the result is denormal."""


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's rule; the constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


@functools.cache
def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """Coefficients of the polynomial that meets `function` at the interval's Chebyshev points."""
    points = (low + high + (high - low) * np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
    return [float(c) for c in np.linalg.solve(np.vander(points, increasing=True), [*map(function, points)])]


def _bits(x: Lanes) -> Lanes:
    return x.view(INT32 if x.dtype == FLOAT32 else INT64)


def _nearest(x: Lanes, scale: float, bias: int = 0) -> tuple[Lanes, Lanes]:
    """x * scale rounded to a whole number, and an integer whose low bits hold that plus `bias`."""
    shift = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias)
    shifted = fma(x, scale, shift)
    return shifted - shift, _bits(shifted)


def _exponent_bias(x: Lanes) -> int:
    return np.finfo(x.dtype).maxexp - 1


def _power_of_two(biased: Lanes, dtype: np.dtype) -> Lanes:
    """The float with this exponent field. A field of zero gives zero, and far sooner than an underflow does."""
    return (biased << np.finfo(dtype).nmant).view(dtype)


def _exp_curvature(r: float) -> float:
    """(exp(r) - 1 - r) / r**2."""
    return math.fsum(r**k / math.factorial(k + 2) for k in range(16))


def _split_exp(x: Lanes, bias: int) -> tuple[Lanes, Lanes, list[float]]:
    """n + bias, r and a polynomial p, such that exp(x) = 2**n * (1 + r + r**2 * p(r))."""
    n, biased = _nearest(x, 1 / math.log(2), bias)
    for part in _LN2_PARTS[x.dtype]:
        x = fma(n, -part, x)
    return biased, x, _fit(_exp_curvature, 4 if x.dtype == FLOAT32 else 10, -0.347, 0.347)


def exp(x: Lanes) -> Lanes:
    bias = 2 * _exponent_bias(x)  # two factors reach overflow and the denormals
    biased, r, curvature = _split_exp(clip(x, -bias * math.log(2), (bias / 2 + 2) * math.log(2)), bias)
    half = biased >> 1
    return polynomial(r, [1, 1, *curvature]) * _power_of_two(half, x.dtype) * _power_of_two(biased - half, x.dtype)


def decay(x: Lanes) -> Lanes:
    """exp of lanes that are not positive, for which one factor is enough."""
    bias = _exponent_bias(x) + _HEADROOM
    least = -bias * math.log(2)
    biased, r, curvature = _split_exp(where(x < least, least, x), bias)
    return polynomial(r, [c * 2.0**-_HEADROOM for c in (1, 1, *curvature)]) * _power_of_two(biased, x.dtype)


def _moderate_expm1(x: Lanes) -> Lanes:
    biased, r, curvature = _split_exp(x, _exponent_bias(x))
    scale = _power_of_two(biased, x.dtype)
    return fma(fma(r * r, polynomial(r, curvature), r), scale, scale - 1)


def _with_signed_zeros(x: Lanes, result: Lanes) -> Lanes:
    return where(x == 0, x, result)


def expm1(x: Lanes) -> Lanes:
    return _with_signed_zeros(x, where(x > 80, exp(x), _moderate_expm1(clip(x, -80, 80))))


def log(x: Lanes) -> Lanes:
    info = np.finfo(x.dtype)
    denormal = x < float(info.tiny)
    bits = _bits(where(denormal, x * 2.0**info.nmant, x))
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    f = (bits - (exponent << info.nmant)).view(x.dtype) - 1
    n = exponent.to(INT32).to(x.dtype) - where(denormal, x.like(info.nmant), 0)
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s) = f - s * (f - tail)
    tail = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(4 if x.dtype == FLOAT32 else 10)])
    leading, trailing = _LN2_PARTS[x.dtype]
    result = fma(n, leading, f + fma(n, trailing, s * (tail - f)))
    return where((x > 0) & (x < math.inf), result, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return _with_signed_zeros(x, log(rounded) + where(isnan(lost), 0, lost))


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    grown = _moderate_expm1(2 * where(size > 20, 20, size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Lanes) -> Lanes:
    small = decay(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def _scaled_erfc(u: float) -> float:
    """erfc(x) * exp(x**2) * (x + 3) at u = (x - 3) / (x + 3), in which it is smooth."""
    x = 3 * (1 + u) / (1 - u)
    return math.erfc(x) * math.exp(x * x) * (1 + float(Fraction(x) ** 2 - Fraction(x * x))) * (x + 3)


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _erfc_tail(size: Lanes, gaussian: Lanes, precision: np.dtype, stretch: float = 1, factor: float = 1) -> Lanes:
    """factor * erfc(x), for x = size / stretch of at least 0, given exp(-x**2)."""
    degree, last = (8 + 2 * (size.dtype == FLOAT64), 0.55) if precision == FLOAT32 else (22, 0.795)
    t = 1 / (size + 3 * stretch)
    coefficients = [c * stretch * factor for c in _fit(_scaled_erfc, degree, -1.0, last)]
    return polynomial(fma(t, -6 * stretch, 1), coefficients) * (t * gaussian)


def gaussian(x: Lanes) -> Lanes:
    """exp(-x**2 / 2)."""
    return decay(x * x * -0.5)


def normal_cdf(x: Lanes) -> Lanes:
    """Within a few units in the last place of the true value at an x that is as close."""
    tail = _erfc_tail(abs(x), gaussian(x), x.dtype, math.sqrt(2), 0.5)
    return where(x < 0, tail, 1 - tail)


def erfc(x: Lanes) -> Lanes:
    if x.dtype == FLOAT64:
        return x.libm("erfc")
    size = abs(x).to(FLOAT64)
    tail = _erfc_tail(size, decay(-(size * size)), FLOAT32).to(FLOAT32)
    return where(x < 0, 2 - tail, tail)


def erf(x: Lanes) -> Lanes:
    if x.dtype == FLOAT64:
        return x.libm("erf")
    far = (1 - _erfc_tail(abs(x), decay(-(x * x)), FLOAT32)).intrinsic("copysign", x)
    return where(abs(x) < 1, x * polynomial(x * x, _fit(_erf_over_x, 6, 0.0, 1.0)), far)


def _sine(x: Lanes, name: str, quarter_turns: int) -> Lanes:
    angle = x.to(FLOAT64)
    n, turns = _nearest(angle, 2 / math.pi)
    for part in _HALF_PI_PARTS:
        angle = fma(n, -part, angle)
    r, turns = angle.to(x.dtype), turns.to(_bits(x).dtype) + quarter_turns
    terms = range(1, 6 if x.dtype == FLOAT32 else 10)
    square = r * r
    sine = fma(r * square, polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = fma(square, polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    value = where((turns & 1) == 0, sine, cosine)
    result = Variable(where((turns & 2) == 0, value, -value))
    huge = abs(x) > _LARGEST_REDUCIBLE_ANGLE
    with x.builder.if_then(huge.any(), likely=False):
        result.set(where(huge, x.libm(name), result.get()))
    return result.get()


def sin(x: Lanes) -> Lanes:
    return _with_signed_zeros(x, _sine(x, "sin", 0))


def cos(x: Lanes) -> Lanes:
    return _sine(x, "cos", 1)


def power(base: Lanes, exponent: Lanes) -> Lanes:
    if not base.is_float:
        return _integer_power(base, exponent)
    if base.dtype == FLOAT64:
        return base.libm("pow", exponent)
    size = where(abs(base) == 1, 1, exp(log(abs(base).to(FLOAT64)) * exponent).to(FLOAT32))
    whole, half = exponent.intrinsic("floor") == exponent, exponent * 0.5
    signed = where(whole & (half.intrinsic("floor") != half), size.intrinsic("copysign", base), size)
    return where(exponent == 0, 1, where((base < 0) & (base > -math.inf) & ~whole, math.nan, signed))


def _integer_power(base: Lanes, exponent: Lanes) -> Lanes:
    builder = base.builder
    result, square, rest = Variable(base.like(1)), Variable(base), Variable(abs(exponent))
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    result.set(where((rest.get() & 1) != 0, result.get() * square.get(), result.get()))
    square.set(square.get() * square.get())
    rest.set(rest.get() >> 1)
    builder.cbranch((rest.get() > 0).any(), body, after)
    builder.position_at_end(after)
    return where((exponent < 0) & (abs(base) != 1), 0, result.get())
