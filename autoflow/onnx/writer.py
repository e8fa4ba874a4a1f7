"""An ONNX graph under construction, and its values, which have Python's operators."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def _binary(kind: str, dtype: DType | None = None, *, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        first, second = (self.like(other), self) if swap else (self, self.like(other))
        return first.op(kind, second, dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A named tensor in the graph. In a binary operator, the other operand is converted to this one's dtype."""

    writer: Writer
    name: str
    dtype: DType
    shape: Shape = ()
    """Set on an op's operands only."""
    number: Any = None
    """The Python number that it is, if any."""

    def results(self, kind: str, result_dtypes: Sequence[DType], *others: Any, **attributes: Any) -> list[Value]:
        """Add a node on this value and others. Numbers take this one's dtype, and a list is a vector of sizes."""
        return self.writer.add(kind, [self, *map(self._input, others)], result_dtypes, attributes)

    def _input(self, other: Any) -> Value:
        if isinstance(other, list):
            return self.writer.vector(other)
        return other if isinstance(other, Value) else self.like(other)

    def op(self, kind: str, *others: Any, dtype: DType | None = None, **attributes: Any) -> Value:
        """`results`, for a node with one: by default of this value's dtype."""
        return self.results(kind, [dtype or self.dtype], *others, **attributes)[0]

    def to(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if self.number is not None:
            return self.writer.number(self.number, dtype)
        return replace(self.op("Cast", dtype=dtype, to=dtype), shape=self.shape)

    def like(self, other: Any) -> Value:
        return other.to(self.dtype) if isinstance(other, Value) else self.writer.number(other, self.dtype)

    def where(self, chosen: Value, otherwise: Any) -> Value:
        """`chosen` where this value is true."""
        return self.op("Where", chosen, chosen.like(otherwise), dtype=chosen.dtype)

    def maximum(self, other: Any) -> Value:
        return self.op("Max", self.like(other))

    def minimum(self, other: Any) -> Value:
        return self.op("Min", self.like(other))

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __pow__, __and__, __or__ = _binary("Pow"), _binary("And"), _binary("Or")
    __lt__, __le__ = _binary("Less", dtypes.bool), _binary("LessOrEqual", dtypes.bool)
    __gt__, __ge__ = _binary("Greater", dtypes.bool), _binary("GreaterOrEqual", dtypes.bool)
    __eq__ = _binary("Equal", dtypes.bool)  # type: ignore[assignment]

    def _real(self) -> Value:
        return self if self.dtype.is_floating_point else self.to(dtypes.float64)

    def __truediv__(self, other: Any) -> Value:
        real = self._real()
        return real.op("Div", real.like(other))

    def __rtruediv__(self, other: Any) -> Value:
        return self._real().like(other) / self

    def __mod__(self, other: Any) -> Value:
        divisor = self.like(other)
        if not self.dtype.is_floating_point:
            return self.op("Mod", divisor)
        rest = self.op("Mod", divisor, fmod=1)
        return (rest.op("Sign") * divisor < 0).where(rest + divisor, rest)

    def __floordiv__(self, other: Any) -> Value:
        whole = (self - self % other).op("Div", self.like(other))
        return whole.op("Round") if self.dtype.is_floating_point else whole

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __invert__(self) -> Value:
        return self.op("Not")

    def __bool__(self) -> bool:
        raise TypeError("a value in an ONNX graph cannot be read")


class Writer:
    """Collects nodes and constants. Only those that the outputs need reach the model."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}
        self._taken, self._serials = set(reserved), itertools.count()
        self._literals: dict[Hashable, Value] = {}

    def _unused(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._serials)}"
        self._taken.add(name)
        return name

    def add(
        self, kind: str, inputs: Sequence[Value], result_dtypes: Sequence[DType], attributes: dict[str, Any]
    ) -> list[Value]:
        outputs = [Value(self, self._unused(kind), dtype) for dtype in result_dtypes]
        self.nodes.append(Node(kind, [x.name for x in inputs], [x.name for x in outputs], attributes))
        return outputs

    def constant(self, array: np.ndarray, dtype: DType, stem: str = "constant") -> Value:
        name = self._unused(stem)
        self.constants[name] = array
        return Value(self, name, dtype, array.shape)

    def _literal(self, numbers: Any, dtype: DType) -> Value:
        key = (repr(numbers), dtype)  # == would confuse the two zeros
        if key not in self._literals:
            with np.errstate(all="ignore"):
                self._literals[key] = self.constant(np.array(numbers).astype(dtype.numpy), dtype)
        return self._literals[key]

    def number(self, number: float, dtype: DType) -> Value:
        return replace(self._literal(number, dtype), number=number)

    def size(self, size: int | Value) -> Value:
        return size if isinstance(size, Value) else self.number(size, dtypes.int64)

    def vector(self, sizes: Sequence[int | Value]) -> Value:
        """Integers and 0-d values as one int64 vector."""
        if not any(isinstance(size, Value) for size in sizes):
            return self._literal(list(sizes), dtypes.int64)
        first, *rest = (size.op("Unsqueeze", [0]) if isinstance(size, Value) else self.vector([size]) for size in sizes)
        return first.op("Concat", *rest, axis=0)

    def positions(self, count: int | Value) -> Value:
        """0 to count - 1."""
        return self.size(0).op("Range", count, 1)

    def needed_by(self, names: Sequence[str]) -> tuple[list[Node], dict[str, np.ndarray]]:
        wanted, nodes = set(names), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1], {name: array for name, array in self.constants.items() if name in wanted}
