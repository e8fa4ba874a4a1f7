"""The table of TensorFlow's op types. Each is a signature, and a function that does its work in autoflow's ops."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import known
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.graph.building import as_list
from autoflow.graph.operation import Inlined
from autoflow.graph.ranks import ranked
from autoflow.graph.tensorflow.schema import Sizes

Function = TypeVar("Function", bound=Callable[..., Any])

Ints = Sequence[int]
Pairs = Sequence[Sequence[int]]

MOST_OUTPUTS = 10_000
MOST_ELEMENTS = 1 << 40
_WHOLE_NUMBERS = ("int", "Ints", "Pairs")
"""The annotations of inputs that give axes, sizes or counts."""

HINTS = {
    "grad_a", "grad_b", "grad_x", "grad_y", "incompatible_shape_error", "seed", "seed2", "summarize",
    "use_cudnn_on_gpu", "validate_indices",
}  # fmt: skip
"""Attributes that no result depends on, but for which random numbers are drawn."""


def _of_type(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


def _sizes(value: Any) -> Sizes:
    shape = value.shape if isinstance(value, Sizes) else value
    return Sizes(
        None if shape is None else tuple(None if size in (None, -1) else operator.index(size) for size in shape)
    )


ATTRIBUTE_TYPES: dict[str, Callable[[Any], Any]] = {
    "bool": _of_type(bool),
    "int": operator.index,
    "float": lambda value: float(value + 0),
    "str": lambda value: value.decode() if isinstance(value, bytes) else _of_type(str)(value),
    "Ints": lambda value: tuple(map(operator.index, value)),
    "DType": _of_type(DType),
    "Sizes": _sizes,
    "Any": lambda value: value,
}
"""By a parameter's annotation: what checks an attribute's value."""


def _shaped(value: Any, annotation: str) -> Any:
    """A static operand's nested lists, in the form that a parameter's annotation asks for."""
    array = np.array(value, object)
    if annotation == "Pairs" and (array.shape[1:] == (2,) or array.shape[:1] == (0,)):
        return array.tolist()
    if annotation == "Ints" and array.ndim <= 1:
        return array.ravel().tolist()
    if annotation in ("int", "float") and array.size == 1:
        return array.item()
    raise RuntimeError(f"expected {annotation}, got an input of shape {array.shape}")


class OpType:
    """One of TensorFlow's op types.

    The signature gives each input's and output's type attribute or fixed dtype. `T*N` is a list of N values of type T,
    and `T[]` a list whose types T lists. The function's positional parameters are the inputs: those that are not
    annotated as tensors are static, and arrive as Python numbers. Its keyword-only parameters are the attributes.
    """

    def __init__(
        self, name: str, signature: str, function: Callable[..., Any], *,
        moves: bool = False, reads_values: bool = True, differentiable: bool = True, draws: bool = False,
    ) -> None:  # fmt: skip
        self.name, self.function = name, function
        self.moves = moves
        """Whether the results only rearrange the elements of the inputs of their own type."""
        self.draws = draws
        """Whether the function takes a generator's state after the inputs."""
        self.inputs, self.outputs = (part.split() for part in signature.split("->"))
        self.single = len(self.outputs) == 1 and self.outputs[0].isidentifier()
        parameters = inspect.signature(function).parameters.values()
        self._annotations = [str(p.annotation) for p in parameters if p.kind != p.KEYWORD_ONLY]
        self._keywords = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
        self.op = Inlined(name, self.define, reads_values=reads_values, differentiable=differentiable and not draws)

    def _spans(self, count: int) -> Iterator[tuple[str, str, range]]:
        """Each input's declaration and annotation, and where it lies among `count` operands."""
        lists = sum(not declaration.isidentifier() for declaration in self.inputs)
        spare, start = count - len(self.inputs), 0
        if (spare != 0) if not lists else spare < 0:
            raise ValueError(f"it takes {len(self.inputs)}{' or more' * lists} input(s), and got {count}")
        for declaration, annotation in zip(self.inputs, self._annotations, strict=False):
            end = start + 1 + (0 if declaration.isidentifier() else spare)
            yield declaration, annotation, range(start, end)
            start = end

    def static_positions(self, count: int) -> set[int]:
        return {span.start for _, note, span in self._spans(count) if note in (*_WHOLE_NUMBERS, "float")}

    def moved_positions(self, count: int) -> set[int]:
        kind = self.outputs[0].partition("*")[0]
        return {i for declaration, _, span in self._spans(count) if declaration.partition("*")[0] == kind for i in span}

    def complete(self, types: Sequence[DType], given: Mapping[str, Any]) -> dict[str, Any]:
        """The given attributes, checked, with the defaults and with those that the inputs' dtypes imply."""
        implied: dict[str, Any] = {}
        for declaration, annotation, span in self._spans(len(types)):
            if annotation in _WHOLE_NUMBERS and (given_type := types[span.start]).kind != dtypes.Kind.INTEGER:
                raise ValueError(f"input {span.start} is {given_type.name} and must be of an integer type: Cast it")
            key, _, length = declaration.partition("*")
            if key.endswith("[]"):
                implied[key[:-2]] = tuple(types[i] for i in span)
                continue
            for i in span:
                expected = _FIXED.get(key) or implied.setdefault(key, types[i])
                if types[i] is not expected:
                    raise ValueError(f"input {i} is {types[i].name} and must be {expected.name}: Cast it")
            implied |= {length: len(span)} if length else {}
        for key, value in given.items():
            if key in implied and implied[key] != (tuple(value) if isinstance(value, list) else value):
                raise ValueError(f"the attribute {key} is {value}, but the inputs make it {implied[key]}")
            if key not in implied and key not in self._keywords and key not in HINTS:
                raise ValueError(f"it has no attribute {key!r}: it takes {', '.join([*implied, *self._keywords])}")
        return {key: self._attribute(key, given) for key in self._keywords if key not in implied} | implied

    def _attribute(self, key: str, given: Mapping[str, Any]) -> Any:
        parameter = self._keywords[key]
        if key not in given and parameter.default is parameter.empty:
            raise ValueError(f"the attribute {key!r} is missing")
        value = given.get(key, parameter.default)
        try:
            return ATTRIBUTE_TYPES[parameter.annotation](value)
        except TypeError:
            raise ValueError(f"the attribute {key!r} must be {parameter.annotation}, got {value!r:.60}") from None

    def result_types(self, attributes: Mapping[str, Any]) -> list[DType]:
        types: list[DType] = []
        for declaration in self.outputs:
            key, _, length = declaration.partition("*")
            count = attributes[length] if length else 1
            if not 0 <= count <= MOST_OUTPUTS:
                raise ValueError(f"{length} is {count}: an operation has 0 to {MOST_OUTPUTS:,} outputs")
            types += attributes[key[:-2]] if key.endswith("[]") else [_FIXED.get(key) or attributes[key]] * count
        return types

    def compute(
        self, operands: Sequence[Any], attributes: Mapping[str, Any], statics: Mapping[int, Any]
    ) -> list[Tensor]:
        count = len(operands) - self.draws
        arguments = [
            _shaped(statics[span.start], annotation) if span.start in statics
            else operands[span.start] if declaration.isidentifier() else [operands[i] for i in span]
            for declaration, annotation, span in self._spans(count)
        ]  # fmt: skip
        return as_list(self.function(*arguments, *operands[count:], **{key: attributes[key] for key in self._keywords}))

    def define(self, *operands: Tensor, attributes: Mapping[str, Any], statics: Sequence[tuple[int, Any]]) -> Any:
        results = []
        for result, dtype in zip(
            self.compute(operands, attributes, dict(statics)), self.result_types(attributes), strict=True
        ):
            if result.is_floating_point() and not dtype.is_floating_point:
                raise RuntimeError(f"it is not defined on {dtype.name}: Cast to a floating type")
            require_size_limit(result._spec)  # feeds may have settled sizes that were unknown on import
            results.append(result.to(dtype))
        return results[0] if self.single else results


_FIXED = {dtype.name: dtype for dtype in (dtypes.bool, dtypes.int32, dtypes.float32)}

OP_TYPES: dict[str, OpType] = {}


def op_type(names: str, signature: str, **traits: bool) -> Callable[[Function], Function]:
    """Enter a function in the table, under each of some names."""

    def enter(function: Function) -> Function:
        OP_TYPES.update({name: OpType(name, signature, function, **traits) for name in names.split()})
        return function

    return enter


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RuntimeError(complaint)


def require_size_limit(spec: Spec) -> None:
    if ranked(spec) and math.prod(size for size in spec.shape if known(size) and size) > MOST_ELEMENTS:
        raise RuntimeError(f"a {spec} is too large: a tensor has at most {MOST_ELEMENTS:,} elements")
