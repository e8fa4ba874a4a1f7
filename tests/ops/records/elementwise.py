from tests.ops.harness import Record, booleans, integers, normal, positive, uniform


def _unary(name, spec=None):
    return Record(name, lambda T, x: getattr(T, name)(x), [spec or normal(3, 19)])


def _binary(name, first=None, second=None, **options):
    inputs = [first or normal(3, 1, 19), second or normal(2, 19)]
    errors = ((RuntimeError, lambda T, a, b: getattr(T, name)(a, b[:, 1:])),)
    return Record(name, lambda T, a, b: getattr(T, name)(a, b), inputs, errors=errors, **options)


_BITS = integers(-99, 99, 3, 1, 19), integers(-99, 99, 2, 19, dtype="int32")
_FLAGS = booleans(3, 1, 19), booleans(2, 19)

RECORDS = [
    *map(_unary, ["abs", "neg", "sign", "square", "floor", "ceil", "trunc", "round", "exp", "expm1", "sin", "cos"]),
    *map(_unary, ["erf", "erfc", "tanh", "sigmoid", "isnan", "isinf", "isfinite", "logical_not", "clone"]),
    *(_unary(name, positive(3, 19)) for name in ["sqrt", "rsqrt", "log", "log1p", "reciprocal"]),
    _unary("bitwise_not", integers(-99, 99, 3, 19)),
    *map(_binary, ["add", "sub", "mul", "maximum", "minimum", "lt", "le", "gt", "ge", "clamp_min", "clamp_max"]),
    *(_binary(name, integers(0, 3, 3, 1, 19), integers(0, 3, 2, 19)) for name in ["eq", "ne"]),
    *(_binary(name, second=positive(2, 19)) for name in ["div", "true_divide", "remainder", "fmod"]),
    _binary("floor_divide", second=positive(2, 19), order=0),
    _binary("pow", first=positive(3, 1, 19)),
    *(_binary(f"bitwise_{name}", *_BITS) for name in ["and", "or", "xor"]),
    *(_binary(f"logical_{name}", *_FLAGS) for name in ["and", "or", "xor"]),
    Record("add/numbers", lambda T, x: (2 - x) * 0.5 + 3 / (x * x + 1), [normal(3, 19)]),
    Record("sub/alpha", lambda T, a, b: T.sub(a, b, alpha=0.3), [normal(3, 19), normal(19)]),
    Record("pow/numbers", lambda T, x: [x**2, x**3, x**0.5, x**-1, x**1.7, x**0, 2**x], [positive(3, 19)]),
    Record("pow/integers", lambda T, a, b: a**b, [integers(-4, 5, 3, 19), integers(0, 9, 19)]),
    Record(
        "div/integers",
        lambda T, a, b: [a // b, a % b, T.fmod(a, b), T.div(a, b, rounding_mode="trunc"), a / b],
        [integers(-99, 99, 3, 19), integers(-9, -1, 19)],
        errors=((RuntimeError, lambda T, a, b: a // 0), (RuntimeError, lambda T, a, b: a % (b * 0))),
    ),
    Record("round/decimals", lambda T, x: T.round(x, decimals=1), [normal(3, 19)]),
    Record("clamp", lambda T, x: [x.clamp(-0.5, 0.7), x.clamp(min=0), x.clamp(max=0)], [normal(3, 19)]),
    Record(
        "where",
        lambda T, c, a, b: [T.where(c, a, b), T.where(c, a, 2.0)],
        [booleans(3, 19), normal(3, 1), normal(19)],
        errors=((RuntimeError, lambda T, c, a, b: T.where(a, a, b)),),
    ),
    Record("masked_fill", lambda T, x, mask: x.masked_fill(mask, -2), [normal(3, 19), booleans(19)]),
    Record("lerp", lambda T, a, b, w: T.lerp(a, b, w), [normal(3, 19), normal(19), uniform(0, 1, 3, 1)]),
    Record("addcmul", lambda T, a, b, c: T.addcmul(a, b, c, value=0.5), [normal(3, 19), normal(19), normal(19)]),
    Record("addcdiv", lambda T, a, b, c: T.addcdiv(a, b, c, value=0.5), [normal(3, 19), normal(19), positive(19)]),
    Record("isclose", lambda T, a, b: T.isclose(a, b, 0.5, 0.1), [normal(3, 19), normal(19)]),
    Record(
        "to", lambda T, x: [(x * 9).long(), (x * 9).to(T.int8), x.bool(), x.to(x.dtype, copy=True)], [normal(3, 19)]
    ),
]
