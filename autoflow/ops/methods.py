"""The one place where Tensor, which lies below the ops, is given its methods and operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autoflow.autograd import attributes
from autoflow.core.sizes import Unknown
from autoflow.core.tensor import Tensor
from autoflow.ops import (
    activations,
    arithmetic,
    conversion,
    creation,
    elementary,
    indexing,
    joining,
    logic,
    pickling,
    printing,
    products,
    random,
    reductions,
    views,
    writing,
)

_WITH_METHODS = (activations, arithmetic, conversion, elementary, indexing, logic, products, reductions, views)
"""Each public function of these modules is also a method."""
_WITH_IN_PLACE = (arithmetic, elementary, logic)
"""Each of these also has an in-place method, with a trailing underscore."""
_NOT_IN_PLACE = {"allclose", "equal", "isclose", "isfinite", "isinf", "isnan", "maximum", "minimum", "where"}
_STATIC_ARGUMENTS = {"div", "divide", "pow", "round"}
"""These choose their ops by an argument's value, so their in-place forms cannot be traced once."""
_WITH_MEMBERS = (activations, attributes, conversion, creation, indexing, pickling, printing, random, writing)

_OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "true_divide", "floordiv": "floor_divide", "mod": "remainder",
    "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_OPERANDS = (Tensor, float, int, np.ndarray, np.generic, Unknown)


def _operator(function: Callable[[Any, Any], Tensor], *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _members() -> dict[str, Any]:
    members = {name: getattr(module, name) for module in _WITH_METHODS for name in module.__all__}
    for name in {name for module in _WITH_IN_PLACE for name in module.__all__} - _NOT_IN_PLACE:
        members[f"{name}_"] = writing.in_place(members[name], fused=name not in _STATIC_ARGUMENTS)
    for special, name in _OPERATORS.items():
        members[f"__{special}__"] = _operator(members[name])
        members[f"__r{special}__"] = _operator(members[name], reflected=True)
        members[f"__i{special}__"] = _operator(members[f"{name}_"])
    members |= {f"__{name}__": _operator(members[name]) for name in ("eq", "ne", "lt", "le", "gt", "ge", "matmul")}
    members |= {name: getattr(joining, name) for name in ("chunk", "split", "unbind")}
    members |= {
        "__neg__": arithmetic.neg,
        "__pos__": lambda self: self,
        "__abs__": arithmetic.abs,
        "__invert__": logic.bitwise_not,
        "__contains__": lambda self, value: bool((self == value).any()),
        "where": lambda self, condition, other: arithmetic.where(condition, self, other),
        "T": property(
            lambda self: self.permute(*reversed(range(self.ndim))), doc="A view with the dimensions reversed."
        ),
        "mT": property(lambda self: self.transpose(-2, -1), doc="A view with the last two dimensions exchanged."),
    }
    for module in _WITH_MEMBERS:
        members |= module.MEMBERS
    return members


for _name, _member in _members().items():
    setattr(Tensor, _name, _member)
