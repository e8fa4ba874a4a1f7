"""How ops on Outputs, and Modules called on them, become operations."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from autoflow.autograd.dispatch import as_operand
from autoflow.autograd.node import view_calls
from autoflow.core import arrays, dtypes
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown
from autoflow.core.spec import Role, Spec
from autoflow.core.state import local
from autoflow.core.tensor import Origin, Tensor
from autoflow.graph.operation import Operation, Output, Port
from autoflow.nn.parameter import Parameter
from autoflow.ops import writing
from autoflow.ops.random import GeneratorState
from autoflow.ops.views import DETACH

if TYPE_CHECKING:
    from autoflow.graph.graph import Graph

PLACEHOLDER, CONSTANT, VARIABLE, ASSIGN = Op("placeholder"), Op("const"), Op("variable"), Op("assign")
IDENTITY = Op("identity", gradient=lambda g: g)
SIZE = Op("size")
"""An unknown size as a number. Its one setting is that size."""

_TYPES = {"matmul": "MatMul", "detach": "StopGradient"}


class Builder:
    """Adds a Graph's operations."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.operations: dict[str, Operation] = {}
        self.prefix = ""
        self.lifted: dict[Tensor, Operation] = {}
        """The variable that stands for each parameter or buffer in use."""
        self._counts: dict[str, int] = {}
        self._buffers: set[Tensor] = set()
        self._effects: list[Operation] = []
        """Updates of variables that no result depends on yet."""

    @contextlib.contextmanager
    def transaction(self, prefix: str | None = None) -> Iterator[None]:
        """Names inside start with `prefix`, and an exception takes back all that was added."""
        count, effects, outer = len(self.operations), len(self._effects), self.prefix
        self.prefix = outer if prefix is None else prefix
        try:
            yield
        except BaseException:
            while len(self.operations) > count:
                self.operations.popitem()
            del self._effects[effects:]
            self.lifted = {tensor: variable for tensor, variable in self.lifted.items() if self._has(variable)}
            raise
        finally:
            self.prefix = outer

    def _has(self, operation: Operation) -> bool:
        return self.operations.get(operation.name) is operation

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self.operations:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name

    def create(
        self, op: Op, operands: Sequence[Any], params: tuple[Any, ...], outputs: Spec | Sequence[Spec],
        name: str | None = None, after: Sequence[Operation] = (),
    ) -> Operation:  # fmt: skip
        """Add one operation. Its operands are Outputs, numbers or None."""
        if name in self.operations:
            raise ValueError(f"{op}: the graph has an operation named {name!r} already: choose another name")
        kind = _TYPES.get(op.name) or op.name.title().replace("_", "")
        call = Call(op, params, [None if operand is None else operand._spec for operand in operands], outputs)
        wired = [self.port_of(x) if isinstance(x, Output) else None if x is None else x.item() for x in operands]
        operation = Operation(self.graph, name or self._unused_name(self.prefix + kind), kind, call, wired, after)
        self.operations[operation.name] = operation
        return operation

    def with_value(self, op: Op, value: Tensor, name: str | None = None) -> Operation:
        copy = arrays.copy_of(arrays.peek(value))
        operation = self.create(op, (), (), Spec(copy.shape, copy.dtype, copy._spec.strides, value._spec.role), name)
        operation.value = copy
        return operation

    def variable_for(self, tensor: Tensor) -> Output:
        if tensor not in self.lifted:
            self.lifted[tensor] = self.with_value(VARIABLE, tensor)
        return self.lifted[tensor].output()

    def generators(self) -> set[Operation]:
        """The variables that hold the state of random generators."""
        return {variable for tensor, variable in self.lifted.items() if isinstance(tensor, GeneratorState)}

    def _is_state(self, tensor: object) -> bool:
        return isinstance(tensor, Parameter | GeneratorState) or (
            type(tensor) is Tensor and (tensor in self._buffers or tensor in self.lifted)
        )

    def lift(self, value: Any, op: object) -> Tensor:
        """An Output, or a number, for any operand: state becomes a variable, and other tensors constants."""
        tensor = as_operand(value, op)
        if isinstance(tensor, Output) or tensor._spec.role == Role.NUMBER:
            return tensor
        if self._is_state(tensor) or (tensor.requires_grad and tensor.is_leaf):
            return self.variable_for(tensor)
        if tensor._origin is not None and (tensor.requires_grad or self._is_state(tensor._origin.base)):
            return writing.viewed(self.lift(tensor._origin.base, op), view_calls(tensor._origin))
        if tensor.requires_grad:
            raise ValueError(
                f"{op}: this {tensor._spec} was computed from parameters outside the graph, which would freeze it: "
                "compute it from graph.variable_of(parameter), or inside a Module, or detach() it"
            )
        return self.with_value(CONSTANT, tensor).output()

    def port_of(self, output: Output) -> Port:
        """What an Output stands for now. A view whose base has been written is first taken again."""
        origin = output._origin
        if origin is not None and origin.seen is not (seen := self.port_of(origin.base)):  # type: ignore[arg-type]
            output._port = writing.viewed(origin.base, view_calls(origin))._port
            output._origin = origin._replace(seen=seen)
        if not self._has(output._port.operation):
            raise ValueError(f"{output._port.name} is not part of this graph: build all of a computation in one Graph")
        return output._port

    def size_as_output(self, size: Unknown) -> Output:
        dtype = dtypes.float64 if size.function is operator.truediv else dtypes.int64
        return self.create(SIZE, (), (size,), Spec((), dtype, (), Role.WEAK)).output()

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        """Inside a Module, work on parameters, buffers and generators alone belongs to the graph too."""
        return self.add(op, operands, params) if any(map(self._is_state, operands)) else None

    def _capture(self, function: Callable[[], Any]) -> Any:
        """Call a function with this builder intercepting. Its results will need the updates that it made."""
        state = local.state
        if state.interceptor is self:
            return function()
        outer, state.interceptor = state.interceptor, self
        try:
            with self.transaction():
                result = function()
        finally:
            state.interceptor = outer
        effects, count = self._effects, len(self.operations)
        result = self._after(result, effects) if effects else result
        if len(self.operations) > count:
            self._effects = []
        return result

    def _after(self, result: Any, effects: Sequence[Operation]) -> Any:
        if isinstance(result, Output):
            return self.create(IDENTITY, (result,), (), result._spec, after=effects).output()
        if isinstance(result, dict):
            return {key: self._after(part, effects) for key, part in result.items()}
        return (
            rebuilt(result, [self._after(part, effects) for part in result])
            if isinstance(result, tuple | list)
            else result
        )

    def call_module(self, module: Any, call: Callable[[], Any]) -> Any:
        if local.state.interceptor is not self:
            self._buffers.update(module.buffers())
        return self._capture(call)

    def add(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        try:
            return self._capture(lambda: self._add(op, operands, params))
        except RuntimeError as error:
            raise BuildError(str(error)) from None

    def _add(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        if op is writing.WRITE and isinstance(operands[0], Output):
            self._rebind(operands[0], self.lift(operands[1], op))
            return ()
        for target in (operands[index] for index in op.writes):
            if op is writing.WRITE and not self._is_state(target):
                raise ValueError(
                    "write: cannot store an Output in a plain tensor: use cat(), or new_zeros() on an Output"
                )
            if not isinstance(target, Output):
                self.variable_for(target)
        lifted = [None if operand is None else self.lift(operand, op) for operand in operands]
        if op.definition is not None and not op.writes:
            return op.definition(*lifted, **op.settings(params))
        outputs = op.infer(*(x if x is None else x._spec for x in lifted), **op.settings(params)) if op.infer else ()
        operation = self.create(op, lifted, params, outputs)
        operation.passes_gradient &= local.state.grad_enabled
        if not operation.num_outputs:
            self._effects.append(operation)
        result = operation.results()
        if op.offset is not None and op is not DETACH:
            origin = lifted[0]._origin  # type: ignore[union-attr]
            base = lifted[0] if origin is None else origin.base
            result._origin = Origin(base, origin, operation.call, self.port_of(base))  # type: ignore[arg-type]
        return result

    def _rebind(self, target: Output, source: Tensor) -> None:
        """A write to an Output makes its base stand for a new value."""
        writing.WRITE.infer(target._spec, source._spec)  # type: ignore[misc]
        base = target if target._origin is None else target._origin.base
        if base.op.call.op is VARIABLE:
            raise ValueError(f"write: cannot change the variable {base.op.name} in place: use graph.assign()")
        values = self.lift(source.to(target.dtype), "write").expand(target.shape)
        base._port = self.port_of(writing.overwritten(base, view_calls(target._origin), values))  # type: ignore[arg-type]


class BuildError(ValueError, RuntimeError):
    """An op does not suit its operands. Eager ops raise RuntimeError for that, and graphs ValueError."""


def rebuilt(model: Sequence[Any], parts: list[Any]) -> Any:
    """A list, tuple or named tuple like `model`."""
    return type(model)(*parts) if hasattr(model, "_fields") else type(model)(parts)  # type: ignore[call-arg]
