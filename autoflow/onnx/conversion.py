"""From a Graph's operations to ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoflow.core import arrays, dtypes
from autoflow.core.sizes import Unknown
from autoflow.core.spec import NUMBERS
from autoflow.graph.building import Builder, as_argument, as_list
from autoflow.graph.operation import SIZE, Operation, Port, dimension, needed, substituted
from autoflow.graph.size_rules import BRANCHLESS, dtype_of_size
from autoflow.onnx import formulas, table
from autoflow.onnx.writer import Value, Writer
from autoflow.ops.elementwise import predicate

_ON_SIZES: dict[Any, Callable[..., Value]] = {max: Value.maximum, min: Value.minimum, int: lambda size: size}
"""The functions of sizes that are not operators. Their arguments come in the result's dtype."""


class Converter:
    """Gives the ONNX value of each port, given those of the placeholders."""

    def __init__(self, builder: Builder, writer: Writer, inputs: Mapping[Port, str], names: Mapping[Operation, str]):
        self._builder, self._writer, self._names = builder, writer, names
        self._values = {port: Value(writer, name, port.spec.dtype, port.spec.shape) for port, name in inputs.items()}
        self._sizes: dict[object, Value] = {}
        self._within: list[str] = []
        """The composites whose definitions are being converted."""

    def convert(self, ports: Sequence[Port]) -> list[Value]:
        for operation in needed(ports, fed=self._values):
            results = self._results(operation)
            listed = [results] if isinstance(results, Value) else results
            for port, result in zip(operation.results, listed, strict=True):
                self._values[port] = replace(result.to(port.spec.dtype), shape=port.spec.shape)
        return [self._values[port] for port in ports]

    def _refusal(self, operation: Operation, reason: str) -> Exception:
        context = f" (a part of {self._within[0]})" if self._within else ""
        return NotImplementedError(f"export: {operation.call.op}{context} {reason}")

    def _operand(self, operand: Any) -> Any:
        """A port, an unknown size or a number as a Value. Anything else stays."""
        if isinstance(operand, Port):
            return self._values[operand]
        if isinstance(operand, Unknown):
            if operand.identity not in self._sizes:
                self._sizes[operand.identity] = self._size(operand)
            return self._sizes[operand.identity]
        return self._writer.number(operand, NUMBERS[type(operand)].dtype) if type(operand) in NUMBERS else operand

    def _size(self, size: Unknown) -> Value:
        function, dtype = size.function, dtype_of_size(size)
        if function is dimension:
            return table.dimension(self._values[size.arguments[0]], size.arguments[1])
        if function in BRANCHLESS:
            return self._operand(BRANCHLESS[function](*size.arguments)).to(dtype)
        if function in _ON_SIZES:
            return _ON_SIZES[function](*(self._operand(part).to(dtype) for part in size.arguments))
        return self._operand(function(*substituted(size.arguments, lambda part: self._operand(part).to(dtype))))

    def _results(self, operation: Operation) -> Any:
        call = operation.call
        if operation.value is not None:
            stem = self._names.get(operation, "constant")
            return self._writer.constant(arrays.peek(operation.value), operation.value.dtype, stem)
        if call.writes:
            raise self._refusal(operation, "draws random numbers or changes state: an ONNX model is for inference")
        results = self._mapped(operation)
        if results is not None:
            return results
        if call.op.definition is None:
            raise self._refusal(operation, "has no mapping to ONNX: compute it in other ops, or outside the model")
        self._within.append(call.op.name)
        builder = self._builder
        with builder.sketch():
            outputs = call.op.definition(*map(as_argument, operation.operands), **call.op.settings(call.params))
            results = self.convert([builder.port_of(builder.as_output(x, call.op)) for x in as_list(outputs)])
        self._within.pop()
        return results

    def _settings(self, operation: Operation) -> tuple[Any, ...]:
        try:
            return substituted(operation.call.params, self._operand)
        except TypeError:
            reason = "depends on a free size in a way that has no mapping to ONNX: fix that size with dynamic_axes"
            raise self._refusal(operation, reason) from None

    def _mapped(self, operation: Operation) -> Any:
        call, operands = operation.call, list(map(self._operand, operation.operands))
        name, dtype = call.op.name, formulas.computed_as(call.outputs[0].dtype)
        if call.op is SIZE:
            return self._settings(operation)[0]
        if name == "arange":
            return self._writer.positions(*self._settings(operation))
        if name in formulas.ARITHMETIC:
            return formulas.ARITHMETIC[name](*(operand.to(dtype) for operand in operands))
        if name in formulas.PREDICATES:
            common = predicate(name, *call.inputs)[0][0]  # type: ignore[arg-type]
            return formulas.PREDICATES[name](*(x.to(common).to(formulas.computed_as(common)) for x in operands))
        if name in formulas.LOGIC:
            return formulas.LOGIC[name](*(operand.to(dtypes.bool) for operand in operands))
        entry = table.TABLE.get(name)
        return entry and entry(dtype, *operands, **call.op.settings(self._settings(operation)))
