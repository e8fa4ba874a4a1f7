"""Writes the nodes of a GraphDef: single ones, constants, and the arithmetic of sizes that are not known yet."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Unknown
from autoflow.graph.operation import Port, dimension
from autoflow.graph.size_rules import BRANCHLESS, dtype_of_size
from autoflow.graph.tensorflow import schema
from autoflow.graph.tensorflow.folding import element
from autoflow.graph.tensorflow.table import OP_TYPES
from autoflow.ops import creation

_PRODUCER = 1205
"""TensorFlow 2.10's GraphDef version. Every op and attribute that is written is older."""

_SIZE_OPS: dict[Callable[..., Any], str] = {
    operator.add: "AddV2", operator.sub: "Sub", operator.mul: "Mul", operator.floordiv: "FloorDiv",
    operator.truediv: "RealDiv", operator.mod: "FloorMod", operator.pow: "Pow", max: "Maximum", min: "Minimum",
}  # fmt: skip


class Unmapped(Exception):
    """Something has no counterpart in TensorFlow. The message names it."""


class Value(NamedTuple):
    """An output of a node that has been written."""

    name: str
    dtype: DType


class Writer:
    def __init__(self, reserved: Collection[str]) -> None:
        self.message = schema.graph_def_class()()
        self.message.versions.producer = _PRODUCER
        self.values: dict[Port, Any] = {}
        """What each port has become: a Value, or something that only one other translation can use."""
        self.scope = ""
        """The name of the operation being translated, under which its other nodes are named."""
        self._reserved = set(reserved)
        self._counts: collections.Counter[str] = collections.Counter()

    def fresh_name(self, stem: str) -> str:
        name = stem = f"{self.scope}/{stem}"
        while name in self._reserved:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._reserved.add(name)
        return name

    def write(self, type: str, name: str, inputs: Sequence[str], attributes: Mapping[str, Any]) -> None:
        node = self.message.node.add(name=name, op=type, input=inputs)
        for key, value in attributes.items():
            schema.write_attribute(node.attr.add(key=key).value, value)

    def value(self, given: Any) -> Value:
        """A Value for a port, for a size as an int32, or for a list of sizes as a vector."""
        if isinstance(given, Port):
            given = self.values.get(given, given)
            if not isinstance(given, Value):
                raise Unmapped("a generator's state, or the positions of a pool's maxima")
        if isinstance(given, Value):
            return given
        if not isinstance(given, list | tuple):
            return self.cast(given, dtypes.int32)
        if all(isinstance(size, int) for size in given):
            return self.constant(creation.tensor(list(given), dtypes.int32))
        return self.node("Pack", *given)

    def nodes(self, type: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Write a node of a type in the table, which supplies its type attributes."""
        values, name, op_type = list(map(self.value, inputs)), self.fresh_name(type), OP_TYPES[type]
        complete = op_type.complete([value.dtype for value in values], attributes)
        self.write(type, name, [value.name for value in values], complete)
        return [Value(f"{name}:{i}" if i else name, dtype) for i, dtype in enumerate(op_type.result_types(complete))]

    def node(self, type: str, *inputs: Any, **attributes: Any) -> Value:
        return self.nodes(type, *inputs, **attributes)[0]

    def constant(self, tensor: Any) -> Value:
        return self.node("Const", dtype=tensor.dtype, value=tensor)

    def cast(self, given: Any, dtype: DType) -> Value:
        """A port, a Value, a number or a size, in a dtype."""
        if isinstance(given, int | float):
            return self.constant(creation.tensor(given, dtype))
        value = self._size(given) if isinstance(given, Unknown) else self.value(given)
        return value if value.dtype is dtype else self.node("Cast", value, DstT=dtype)

    def _size(self, size: Unknown) -> Value:
        function, arguments = size.function, size.arguments
        dtype = dtypes.float64 if dtype_of_size(size).is_floating_point else dtypes.int32
        if function is dimension:
            return self.node("GatherV2", self.node("Shape", arguments[0]), arguments[1], 0)
        if function is element:
            return self.node("GatherV2", self.node("Reshape", arguments[0].port, [-1]), arguments[1], 0)
        if function in _SIZE_OPS:
            return self.node(_SIZE_OPS[function], *(self.cast(argument, dtype) for argument in arguments))
        if function is int:
            return self.cast(arguments[0], dtype)
        try:
            return self.cast(BRANCHLESS.get(function, function)(*arguments), dtype)
        except (ValueError, TypeError):
            raise Unmapped("a size that is worked out from unknown ones") from None
