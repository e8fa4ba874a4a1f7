"""Elementwise ops, as formulas on ONNX's values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.onnx.writer import Value

Formula = Callable[..., Value]


def computed_as(dtype: DType) -> DType:
    """The dtype for arithmetic on `dtype`. Runtimes lack most kernels for booleans and for narrow types."""
    return dtypes.computed_as(dtype) if dtype.is_floating_point or dtype.itemsize >= 4 else dtypes.int32


def _node(kind: str) -> Formula:
    return lambda x, *others: x.op(kind, *others)


def _rounding(formula: Formula) -> Formula:
    return lambda x: formula(x) if x.dtype.is_floating_point else x


def _trunc(x: Value) -> Value:
    return (x < 0).where(x.op("Ceil"), x.op("Floor"))


def _normal_cdf(x: Value) -> Value:
    return ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


def _is_infinite(x: Value) -> Value:
    return x.to(dtypes.promote_types(x.dtype, dtypes.float32)).op("Abs") == math.inf


_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh cos cosh erf exp log neg pow reciprocal relu sigmoid sign sin sinh sqrt tanh"
)

ARITHMETIC: dict[str, Formula] = {
    **{name: _node(name.title()) for name in _SAME_NAME.split()},
    **{name: _rounding(_node(name.title())) for name in ("ceil", "floor", "round")},
    **{f"bitwise_{name}": _node(f"Bitwise{name.title()}") for name in ("and", "or", "xor")},
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": lambda a, b: a.op("Mod", b, fmod=1),
    "trunc": _rounding(_trunc),
    "trunc_divide": lambda a, b: _rounding(_trunc)(a.op("Div", b)),
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "clamp_min": Value.maximum,
    "clamp_max": Value.minimum,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.op("Sqrt"),
    "expm1": lambda x: x.op("Exp") - 1,
    "log1p": lambda x: (x + 1).op("Log"),
    "tan": lambda x: x.op("Sin") / x.op("Cos"),  # onnxruntime has no Tan for float64
    "exp2": lambda x: x.like(2) ** x,
    "log2": lambda x: x.op("Log") / math.log(2),
    "log10": lambda x: x.op("Log") / math.log(10),
    "logit": lambda x: (x / (1 - x)).op("Log"),
    "logaddexp": lambda a, b: a.maximum(b) + (a == b).where(a.like(0), -(a - b).op("Abs")).op("Softplus"),
    "xlogy": lambda x, y: (x == 0).where(x, x * y.op("Log")),
    "frac": lambda x: x - _rounding(_trunc)(x),
    "erfc": lambda x: 1 - x.op("Erf"),
    "leaky_relu": lambda x, slope: x.op("PRelu", slope),
    "log_one_plus_exp": _node("Softplus"),
    "normal_cdf": _normal_cdf,
    "gelu": lambda x: x * _normal_cdf(x),
    "silu": lambda x: x * x.op("Sigmoid"),
    "scaled_gap": lambda x, centre, scale: (x - centre) * scale,
    "with_gradient_scaled": lambda x, factor: x,
}
"""The operands come in the dtype that the result is computed in."""

PREDICATES: dict[str, Formula] = {
    **{name: getattr(operator, name) for name in ("eq", "ge", "gt", "le", "lt")},
    "ne": lambda a, b: ~(a == b),
    "isnan": lambda x: ~(x == x),
    "isinf": _is_infinite,
    "isfinite": lambda x: ~_is_infinite(x) & (x == x),
}
"""The operands come in a dtype that holds them all."""

LOGIC: dict[str, Formula] = {f"logical_{name}": _node(name.title()) for name in ("and", "not", "or", "xor")}
"""The operands come as booleans."""
