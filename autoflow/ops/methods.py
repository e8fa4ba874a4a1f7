"""The one place where the ops become the package's functions, and the methods of Tensor, which lies below them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from autoflow.autograd import attributes
from autoflow.autograd.dispatch import as_operand
from autoflow.core import dtypes
from autoflow.core.sizes import Unknown
from autoflow.core.tensor import Tensor
from autoflow.ops import (
    activations,
    arithmetic,
    contraction,
    conversion,
    creation,
    diagonals,
    elementary,
    indexing,
    introspection,
    joining,
    logic,
    matrices,
    norms,
    pickling,
    printing,
    products,
    random,
    rearranging,
    reductions,
    relabelling,
    sampling,
    scans,
    scattering,
    sorting,
    special,
    statistics,
    striding,
    trigonometry,
    views,
    writing,
)
from autoflow.ops.keywords import with_keywords

_WITH_METHODS = (
    activations, arithmetic, contraction, conversion, diagonals, elementary, indexing, joining, logic, matrices, norms,
    products, rearranging, reductions, scans, scattering, sorting, special, statistics, striding, trigonometry, views,
)  # fmt: skip
"""Each public function of these modules is both a function of the package and a method, but for those below."""
_ONLY_FUNCTIONS = {
    "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "broadcast_shapes", "broadcast_tensors", "bucketize",
    "cartesian_prod", "cat", "cdist", "column_stack", "concat", "concatenate", "dstack", "einsum", "hstack", "isin",
    "meshgrid", "row_stack", "searchsorted", "stack", "std_mean", "tensordot", "trapezoid", "trapz", "tril_indices",
    "triu_indices", "var_mean", "vstack",
}  # fmt: skip
_ONLY_METHODS = {"expand", "expand_as", "reshape_as", "sum_to_size", "view", "view_as"}

_WITH_IN_PLACE = (arithmetic, elementary, logic, special, trigonometry)
"""Each function of these also has an in-place method, with a trailing underscore, but for those below."""
_NOT_IN_PLACE = {
    "allclose", "equal", "fmax", "fmin", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "logaddexp",
    "maximum", "minimum", "signbit", "where",
}  # fmt: skip
_STATIC_ARGUMENTS = {
    "addmm", "addmv", "baddbmm", "cumprod", "cumsum", "div", "divide", "logit", "nan_to_num", "pow", "renorm", "round",
    "tril", "triu",
}  # fmt: skip
"""These choose their ops by an argument's value, so their in-place forms cannot be traced once."""
_WITH_MEMBERS = (
    activations, attributes, conversion, creation, diagonals, indexing, introspection, pickling, printing, random,
    rearranging, relabelling, sampling, scattering, striding, writing,
)  # fmt: skip
_WITH_OUT = {
    "abs", "add", "addcdiv", "addcmul", "addmm", "arange", "argmax", "baddbmm", "bernoulli", "bmm", "cat", "clamp",
    "cumprod", "cumsum", "div", "exp", "eye", "gather", "index_select", "lerp", "log", "matmul", "max", "maximum",
    "mean", "min", "minimum", "mm", "mul", "mv", "neg", "norm", "normal", "ones", "pow", "rand", "randint", "randn",
    "randperm", "sigmoid", "sign", "sort", "sqrt", "stack", "sub", "sum", "tanh", "topk", "where", "zeros",
}  # fmt: skip
"""The package's functions that take `out`. No method does."""

_OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "true_divide", "floordiv": "floor_divide", "mod": "remainder",
    "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}  # fmt: skip
_OPERANDS = (Tensor, float, int, np.ndarray, np.generic, Unknown)


def _operator(function: Callable[[Any, Any], Tensor], *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS) and not (self.dtype is dtypes.string and isinstance(other, str | bytes)):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _matmul(left: Any, right: Any) -> Tensor:
    return products.matmul(as_operand(left, "matmul"), as_operand(right, "matmul"))


def _where(self: Tensor, condition: Tensor, other: Any) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return arithmetic.where(condition, self, other)


def _public(modules: Iterable[ModuleType]) -> dict[str, Any]:
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def functions() -> dict[str, Any]:
    """What the ops add to the package's top level."""
    public = {
        name: op
        for name, op in _public([*_WITH_METHODS, creation, introspection, printing, random, sampling]).items()
        if name not in _ONLY_METHODS
    }
    distinct = {op for op in public.values() if inspect.isfunction(op)}
    extended = {op: with_keywords(op, takes_out=op.__name__ in _WITH_OUT, module="autoflow") for op in distinct}
    return {name: extended.get(op, op) for name, op in public.items()}


def _members() -> dict[str, Any]:
    members = {name: op for name, op in _public(_WITH_METHODS).items() if name not in _ONLY_FUNCTIONS}
    for name in (_public(_WITH_IN_PLACE).keys() | _STATIC_ARGUMENTS) - _NOT_IN_PLACE:
        members[f"{name}_"] = writing.in_place(members[name], fused=name not in _STATIC_ARGUMENTS)
    for symbol, name in _OPERATORS.items():
        members[f"__{symbol}__"] = _operator(members[name])
        members[f"__r{symbol}__"] = _operator(members[name], reflected=True)
        members[f"__i{symbol}__"] = _operator(members[f"{name}_"])
    members |= {f"__{name}__": _operator(members[name]) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    members |= {
        "__matmul__": _operator(_matmul),
        "__rmatmul__": _operator(_matmul, reflected=True),
        "__reversed__": lambda self: self.flip(0),
        "__neg__": arithmetic.neg,
        "__pos__": lambda self: self,
        "__abs__": arithmetic.abs,
        "__invert__": logic.bitwise_not,
        "__contains__": lambda self, value: bool((self == value).any()),
        "where": _where,
        "T": property(views.reversed_dimensions),
        "mT": property(lambda self: self.transpose(-2, -1), doc="A view with the last two dimensions exchanged."),
    }
    for module in _WITH_MEMBERS:
        members |= module.MEMBERS
    return {name: with_keywords(member) if inspect.isfunction(member) else member for name, member in members.items()}


for _name, _member in _members().items():
    setattr(Tensor, _name, _member)
