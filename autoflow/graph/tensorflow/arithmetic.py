"""TensorFlow's elementwise ops, reductions, products and checks."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.op import Op
from autoflow.core.sizes import axis_of, derived, differ, known, replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.graph.tensorflow.table import Ints, op_type, require
from autoflow.nn import functional
from autoflow.ops import logic, random, reductions
from autoflow.ops.arithmetic import maximum, minimum, where
from autoflow.ops.contraction import einsum
from autoflow.ops.views import sliced, spread
from autoflow.testing import assert_all


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc")


def _divide_or_zero(x: Tensor, y: Tensor) -> Tensor:
    return where(y == 0, 0.0, x / where(y == 0, 1.0, y))


NAMESAKES = (
    "Abs", "Ceil", "Cos", "Erf", "Erfc", "Exp", "Expm1", "Floor", "Log", "Log1p", "Neg", "Reciprocal", "Relu", "Round",
    "Rsqrt", "Sigmoid", "Sin", "Sqrt", "Square", "Tanh",
)  # fmt: skip
"""Functions of one tensor that have the same name here, in lower case."""

_FORMULAS: dict[str, dict[str, Any]] = {
    "T -> T": {
        **{name: operator.methodcaller(name.lower()) for name in NAMESAKES},
        "Elu": functional.elu,
        "L2Loss": lambda x: x.square().sum() / 2,
        "LogSoftmax": lambda x: x.log_softmax(-1),
        "Relu6": functional.relu6,
        "Selu": functional.selu,
        "Sign": lambda x: where(x.isnan(), x, x.sign()),
        "Softmax": lambda x: x.softmax(-1),
        "Softplus": functional.softplus,
        "Softsign": functional.softsign,
    },
    "T -> bool": {"IsFinite": logic.isfinite, "IsInf": logic.isinf, "IsNan": logic.isnan},
    "bool -> bool": {"LogicalNot": operator.invert},
    "T T -> T": {
        "Add AddV2": operator.add,
        "Div RealDiv": _divide,
        "DivNoNan": _divide_or_zero,
        "FloorDiv": lambda x, y: (x / y).floor() if x.is_floating_point() else x // y,
        "FloorMod": operator.mod,
        "Maximum": maximum,
        "Minimum": minimum,
        "Mul": operator.mul,
        "Pow": operator.pow,
        "SquaredDifference": lambda x, y: (x - y).square(),
        "Sub": operator.sub,
    },
    "T T -> bool": {
        "Equal": operator.eq, "Greater": operator.gt, "GreaterEqual": operator.ge, "Less": operator.lt,
        "LessEqual": operator.le, "NotEqual": operator.ne,
    },
    "bool bool -> bool": {"LogicalAnd": operator.and_, "LogicalOr": operator.or_},
}  # fmt: skip


def _enter_formula(names: str, signature: str, formula: Callable[..., Tensor]) -> None:
    is_unary = len(signature.split()) == 3
    op_type(names, signature)((lambda x: formula(x)) if is_unary else (lambda x, y: formula(x, y)))


for _signature, _formulas in _FORMULAS.items():
    for _names, _formula in _formulas.items():
        _enter_formula(_names, _signature, _formula)


@op_type("AddN", "T*N -> T")
def _add_n(inputs: list[Tensor]) -> Tensor:
    require(not any(differ(x.shape, inputs[0].shape) for x in inputs), f"the shapes {[x.shape for x in inputs]} differ")
    return functools.reduce(operator.add, inputs)


@op_type("LeakyRelu", "T -> T")
def _leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return functional.leaky_relu(x, alpha)


@op_type("Cast", "SrcT -> DstT")
def _cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    require(not Truncate, "Truncate is not supported: values are rounded")
    return x.to(DstT)


@op_type("SelectV2", "bool T T -> T", moves=True)
def _select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


@op_type("Select", "bool T T -> T", moves=True)
def _select_rows(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    fits = not differ(x.shape, y.shape) and not differ(condition.shape, x.shape[: condition.ndim])
    require(fits, f"a condition of {condition.shape} cannot choose between {x.shape} and {y.shape}")
    return where(condition.reshape((*condition.shape, *[1] * (x.ndim - condition.ndim))), x, y)


def _mean(x: Tensor, axes: Ints, keep: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keep)
    return x.sum(axes, keep).div(derived(max, reductions.count_along(x, tuple(axes)), 1), rounding_mode="trunc")


def _extreme(x: Tensor, axes: Ints, keep: bool, *, largest: bool) -> Tensor:
    """Of no elements at all, the value that any other would beat."""
    if not any(x.shape[axis] == 0 for axis in axes):
        return x.amax(axes, keep) if largest else x.amin(axes, keep)
    if x.is_floating_point():
        start = -math.inf if largest else math.inf
    else:
        start = dtypes.iinfo(x.dtype).min if largest else dtypes.iinfo(x.dtype).max
    return x.new_full(x.sum(axes, keep).shape, start)


def _enter_reduction(name: str, signature: str, reduce: Callable[[Tensor, Ints, bool], Tensor]) -> None:
    @op_type(name, signature)
    def reduction(x: Tensor, indices: Ints, *, keep_dims: bool = False) -> Tensor:
        axes = sorted({axis_of(name, index, x.ndim) for index in indices})
        return reduce(x, axes, keep_dims) if axes and x.ndim else x


_enter_reduction("Sum", "T Tidx -> T", reductions.sum)
_enter_reduction("Prod", "T Tidx -> T", reductions.prod)
_enter_reduction("Mean", "T Tidx -> T", _mean)
_enter_reduction("Max", "T Tidx -> T", functools.partial(_extreme, largest=True))
_enter_reduction("Min", "T Tidx -> T", functools.partial(_extreme, largest=False))
_enter_reduction("All", "bool Tidx -> bool", reductions.all)
_enter_reduction("Any", "bool Tidx -> bool", reductions.any)


@op_type("ArgMax", "T Tidx -> output_type")
def _arg_max(x: Tensor, axis: int, *, output_type: DType = dtypes.int64) -> Tensor:
    return x.argmax(axis)


@op_type("ArgMin", "T Tidx -> output_type")
def _arg_min(x: Tensor, axis: int, *, output_type: DType = dtypes.int64) -> Tensor:
    return x.argmin(axis)


def _infer_heap(x: Spec, *, count: int) -> Spec:
    return dense((*x.shape[:-1], count + 1), dtypes.int64)


def _lower_heap(builder: ir.Builder, out: ir.View, x: ir.View, *, count: int) -> None:
    values = builder.dense(x, dtype=dtypes.computed_as(x.dtype))
    builder.launch("heaps.largest", values.dtype, out.numel // (count + 1), x.numel, [out], values, x.shape[-1], count)


_HEAP = Op("unsorted_top_k", _infer_heap, _lower_heap)


@op_type("TopKV2", "T Tk -> T index_type")
def _top_k(x: Tensor, k: int, *, sorted: bool = True, index_type: DType = dtypes.int32) -> Any:
    """Unsorted, the results come as from TensorFlow on a CPU: in the order of the heap that selected them."""
    if sorted or not known(k, *x.shape) or not 1 < k < x.size(-1) or not x.numel():
        return x.topk(k)
    indices = sliced(apply(_HEAP, (x.detach(),), (k,)), x.ndim - 1, 0, k)
    return x.gather(-1, indices), indices


@op_type("Cumsum", "T Tidx -> T")
def _cumsum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = axis_of("Cumsum", axis, x.ndim)
    size = x.size(axis)
    totals = (x.flip(axis) if reverse else x).cumsum(axis)
    if exclusive and not size == 0:  # noqa: SIM201 (an unknown size counts as not empty)
        totals = spread(sliced(totals, axis, 0, size - 1), axis, 1, 1, size)
    return totals.flip(axis) if reverse else totals


@op_type("MatMul", "T T -> T")
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return (a.t() if transpose_a else a).mm(b.t() if transpose_b else b)


@op_type("BatchMatMul BatchMatMulV2", "T T -> T")
def _batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    require(min(x.ndim, y.ndim) >= 2, f"expected matrices, got {x.shape} and {y.shape}")
    return (x.mT if adj_x else x) @ (y.mT if adj_y else y)


@op_type("Einsum", "T*N -> T")
def _einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    return einsum(equation, *inputs)


@op_type("BiasAdd", "T T -> T")
def _bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    axis = 1 if data_format.startswith("NC") else x.ndim - 1
    require(not differ(bias.shape, x.shape[axis : axis + 1]), f"a bias of {bias.shape} does not suit {x.shape}")
    return x + bias.reshape(replaced([1] * x.ndim, axis, bias.shape[0]))


@op_type("RandomUniform", "T -> dtype", draws=True)
def _random_uniform(shape: Ints, state: Tensor, *, dtype: DType) -> Tensor:
    require(dtype in (dtypes.float32, dtypes.float64), f"only float32 and float64 are drawn, not {dtype.name}")
    return random.unit_interval(state, shape, dtype)


@op_type("Assert", "bool T[] ->")
def _assert(condition: Tensor, data: list[Tensor]) -> None:
    assert_all(condition, "Assert: the condition is false", ValueError)


@op_type("CheckNumerics", "T -> T")
def _check_numerics(x: Tensor, *, message: str) -> Tensor:
    assert_all(x.isfinite(), f"CheckNumerics: found NaN or an infinity: {message}", ValueError)
    return x
