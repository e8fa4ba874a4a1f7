"""How ops on Outputs, and Modules called on them, become operations."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import itertools
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from autoflow.autograd.dispatch import as_operand, call_for
from autoflow.autograd.node import view_calls
from autoflow.core import arrays
from autoflow.core.errors import ClosedError
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown
from autoflow.core.spec import NUMBERS, Role, Spec, dense_strides, strided
from autoflow.core.state import local
from autoflow.core.tensor import Origin, Proxy, Tensor
from autoflow.func.containers import mapped
from autoflow.graph.operation import CONSTANT, IDENTITY, SIZE, UPDATED, VARIABLE, Operation, Output, Port, references
from autoflow.graph.ranks import certain, infer_for_any_rank, ranked
from autoflow.graph.size_rules import dtype_of_size
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.ops import writing
from autoflow.ops.random import GeneratorState
from autoflow.ops.views import DETACH

if TYPE_CHECKING:
    from autoflow.graph.graph import Graph

_TYPES = {"matmul": "MatMul", "detach": "StopGradient"}
_NO_CONTAINERS = (Tensor, Module, Operation, Unknown, type, types.FunctionType, types.ModuleType)


class BuildError(ValueError, RuntimeError):
    """An op does not suit its operands. Eager ops raise RuntimeError for that, and graphs ValueError."""


def as_argument(operand: Any) -> Any:
    """What an op's definition or gradient rule is given for one of an Operation's operands."""
    if isinstance(operand, Port):
        return Output.of(operand)
    return None if operand is None else as_operand(operand, "graph")


def as_list(results: Any) -> list[Any]:
    """What an op returned, as a list."""
    return [results] if isinstance(results, Tensor) else list(results or ())


def _interned(spec: Spec | None) -> Spec | None:
    if spec is None or spec in NUMBERS.values():
        return spec
    return strided(spec.shape, spec.dtype, dense_strides(spec.shape), spec.role)


def _truncate(table: dict[Any, Any], count: int) -> None:
    while len(table) > count:
        table.popitem()


def _with_outputs_replaced(replace: Callable[[Output], Output], value: Any) -> Any:
    """A value of any class, or if it holds Outputs a copy of it that holds their replacements."""
    parts, seen, ends = [value], {id(value)}, {}
    for part in parts:
        held = [] if isinstance(part, _NO_CONTAINERS) else gc.get_referents(part)
        if not held:
            ends[id(part)] = part
        parts += [each for each in held if id(each) not in seen]
        seen.update(map(id, held))
    replaced = {key: replace(part) for key, part in ends.items() if isinstance(part, Output)}
    return copy.deepcopy(value, ends | replaced) if replaced else value


class Builder:
    """Adds a Graph's operations."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.operations: dict[str, Operation] = {}
        self.lifted: dict[Tensor, Operation] = {}
        """The variable that stands for each parameter, buffer or generator in use."""
        self.lock = threading.RLock()
        self.closed = False
        self._prefix = ""
        self._sketching = False
        self._counts: dict[str, int] = {}
        self._buffers: set[Tensor] = set()
        self._effects: list[Operation] = []
        """Updates of variables that no result depends on yet."""
        self._writes: dict[Operation, Operation] | None = None
        """While a Module runs: the last update of each variable that it has changed."""

    def require_open(self, op: object) -> None:
        if self.closed:
            raise ClosedError(f"{op}: this Graph has been closed: build another")

    @contextlib.contextmanager
    def transaction(self, prefix: str | None = None, *, keep: bool = True) -> Iterator[None]:
        """Names inside start with `prefix`, and an exception takes back all that was added."""
        with self.lock:
            counts, effects, outer = (len(self.operations), len(self.lifted)), list(self._effects), self._prefix
            self._prefix = outer if prefix is None else prefix
            try:
                yield
            except BaseException:
                keep = False
                raise
            finally:
                self._prefix = outer
                if not keep:
                    self._effects = effects
                    _truncate(self.operations, counts[0])
                    _truncate(self.lifted, counts[1])

    @contextlib.contextmanager
    def sketch(self) -> Iterator[None]:
        """Inside, every op is added and none is computed. All of them are taken back at the end."""
        state = local.state
        with self.transaction("(sketch)/", keep=False):
            outer = state.interceptor, state.grad_enabled, self._sketching, self._writes
            state.interceptor, state.grad_enabled, self._sketching, self._writes = self, True, True, None
            try:
                yield
            finally:
                state.interceptor, state.grad_enabled, self._sketching, self._writes = outer

    def since(self, count: int) -> list[Operation]:
        """The operations that have been added since there were `count`."""
        return list(itertools.islice(reversed(self.operations.values()), len(self.operations) - count))[::-1]

    def has(self, operation: Operation) -> bool:
        return self.operations.get(operation.name) is operation

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self.operations:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name

    def create(
        self, op: Op, operands: Sequence[Any], params: tuple[Any, ...], outputs: Spec | Sequence[Spec],
        name: str | None = None, after: Sequence[Operation] = (), kind: str | None = None,
    ) -> Operation:  # fmt: skip
        """Add one operation. Its operands are Outputs, numbers or None."""
        if name is not None and (not isinstance(name, str) or not name or ":" in name):
            raise ValueError(f"{op}: {name!r} cannot name an operation: give some text without a colon")
        if any(isinstance(part, Port) and not self.has(part.operation) for part in references(params)):
            raise ValueError(f"{op}: a size comes from another graph: build all of a computation in one Graph")
        kind = kind or _TYPES.get(op.name) or op.name.title().replace("_", "")
        call = Call(op, params, [None if operand is None else operand._spec for operand in operands], outputs)
        wired = [self.port_of(x) if isinstance(x, Output) else None if x is None else x._data.address for x in operands]
        with self.lock:
            if not self._sketching:
                self.require_open(op)
            if name in self.operations:
                raise ValueError(f"{op}: the graph has an operation named {name!r} already: choose another name")
            name = name or self._unused_name(self._prefix + kind)
            operation = self.operations[name] = Operation(self.graph, name, kind, call, wired, after)
        return operation

    def with_value(self, op: Op, value: Tensor, name: str | None = None, after: Sequence[Operation] = ()) -> Operation:
        """A constant or a variable that holds a copy of `value`."""
        if isinstance(value, Output):
            raise TypeError(f"{op}: {value!r} has no value yet: give a number, nested lists, an array or a tensor")
        own = arrays.copy_of(arrays.peek(value))
        role = max(value._spec.role, Role.WEAK)
        operation = self.create(op, (), (), Spec(own.shape, own.dtype, own._spec.strides, role), name, after)
        operation.value = own
        return operation

    def variable_for(self, tensor: Tensor) -> Output:
        with self.lock:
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
            variable = self.variable_for(tensor)
            write = self._writes and self._writes.get(variable.op)
            return self.create(UPDATED, (variable,), (), variable._spec, after=[write]).output() if write else variable
        if tensor._origin is not None and (tensor.requires_grad or self._is_state(tensor._origin.base)):
            return writing.viewed(self.lift(tensor._origin.base, op), view_calls(tensor._origin))
        if tensor.requires_grad:
            raise ValueError(
                f"{op}: this {tensor._spec} was computed from parameters outside the graph, which would freeze it: "
                "compute it from graph.variable_of(parameter), or inside a Module, or detach() it"
            )
        return self.with_value(CONSTANT, tensor).output()

    def as_output(self, value: Any, op: object) -> Output:
        """`lift`, with a constant for a number too."""
        lifted = self.lift(value, op)
        if isinstance(lifted, Output):
            return lifted
        return self.create(IDENTITY, (lifted,), (), Spec((), lifted.dtype, (), Role.WEAK)).output()

    def port_of(self, output: Tensor) -> Port:
        """What an Output stands for now. A view whose base has been written is first taken again."""
        assert isinstance(output, Output)
        if not self.has(output._port.operation):
            raise ValueError(f"{output._port.name} is not part of this graph: build all of a computation in one Graph")
        origin = output._origin
        if origin is not None and origin.seen is not (seen := self.port_of(origin.base)):
            output._port = writing.viewed(origin.base, view_calls(origin))._port
            output._origin = origin._replace(seen=seen)
        return output._port

    def size_as_output(self, size: Unknown) -> Output:
        return self.create(SIZE, (), (size,), Spec((), dtype_of_size(size), (), Role.WEAK)).output()

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        """Inside a Module, work on parameters, buffers and generators alone belongs to the graph too."""
        if any(isinstance(x, Proxy) and x.level for x in operands):
            return None  # vmap's tensors first apply the op to the Outputs that they hold
        return self.add(op, operands, params) if self._sketching or any(map(self._is_state, operands)) else None

    @contextlib.contextmanager
    def _intercepting(self) -> Iterator[None]:
        state = local.state
        with self.transaction():
            outer, state.interceptor = state.interceptor, self
            try:
                yield
            except RuntimeError as error:
                if type(error) is not RuntimeError:
                    raise
                raise BuildError(str(error)) from None
            finally:
                state.interceptor = outer

    def call_module(self, module: Any, call: Callable[[], Any]) -> Any:
        """Run a Module. Its results will need the updates of buffers that it made."""
        with self._intercepting():
            outer, pending = self._writes, len(self._effects)
            if outer is None:
                self._buffers.update(module.buffers())
                self._writes = {}
            try:
                result = call()
            finally:
                self._writes = outer
            effects = self._effects[pending:]

            def after_effects(output: Output) -> Output:
                del self._effects[pending:]
                return self.create(IDENTITY, (output,), (), output._spec, after=effects).output()

            return mapped(functools.partial(_with_outputs_replaced, after_effects), result) if effects else result

    def add(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        """Add the operation for an op, and return its Outputs in the form in which the op returns tensors."""
        with self._intercepting():
            if op is writing.WRITE and isinstance(operands[0], Output):
                self._rebind(operands[0], self.lift(operands[1], op))
                return ()
            writes = {*op.writes, *(i for i, operand in enumerate(operands) if isinstance(operand, GeneratorState))}
            lifted: list[Any] = [
                operand if operand is None else self._target(operand, op) if i in writes else self.lift(operand, op)
                for i, operand in enumerate(operands)
            ]
            outputs = self._infer(op, lifted, params)
            after: list[Operation] = []
            if outputs and self._writes is None:  # outside a Module, updates go with the next result
                after, self._effects = self._effects, []
            operation = self.create(op, lifted, params, outputs, after=after)
            operation.call.writes = tuple(sorted(writes))
            operation.passes_gradient &= local.state.grad_enabled
            if not operation.num_outputs:
                self._effects.append(operation)
                if self._writes is not None:
                    self._writes.update(dict.fromkeys(operation.written, operation))
            if operation.call.single is None:
                return tuple(map(operation.output, range(operation.num_outputs)))
            result = operation.output()
            if op.offset is not None and op is not DETACH:
                origin = lifted[0]._origin
                base = lifted[0] if origin is None else origin.base
                result._origin = Origin(base, origin, operation.call, self.port_of(base))
            return result

    def _target(self, operand: Tensor, op: Op) -> Output:
        """The variable that an op updates."""
        if not isinstance(operand, Output) and (op is not writing.WRITE or self._is_state(operand)):
            return self.variable_for(operand)
        if not isinstance(operand, Output):
            raise ValueError(f"{op}: cannot store an Output in a plain tensor: use cat(), or new_zeros() on an Output")
        if operand.op.call.op is not VARIABLE and not self._sketching:
            raise ValueError(
                f"{op}: cannot update {operand.name}, which is no variable: pass a whole buffer or variable"
            )
        return operand

    def _infer(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        specs = [None if operand is None else operand._spec for operand in operands]
        if op.definition is None:
            infer = functools.partial(op.infer, **op.settings(params)) if op.infer else lambda *_: ()
            return infer(*specs) if ranked(*specs) else infer_for_any_rank(self.graph, infer, specs)
        if all(map(certain, specs)) and not any(references(params)):
            call = call_for(op, list(map(_interned, specs)), params)
            return call.single or call.outputs
        with self.sketch():
            # Fresh Outputs, since a definition that writes to an operand rebinds it.
            aliases = [Output.of(self.port_of(x)) if isinstance(x, Output) else x for x in operands]
            results = op.definition(*aliases, **op.settings(params))
        return results._spec if isinstance(results, Tensor) else [result._spec for result in as_list(results)]

    def _rebind(self, target: Output, source: Tensor) -> None:
        """A write to an Output makes its base stand for a new value."""
        writing.WRITE.infer(target._spec, source._spec)  # type: ignore[misc]
        base: Any = target if target._origin is None else target._origin.base
        if base.op.call.op in (VARIABLE, UPDATED) and not self._sketching:
            raise ValueError(f"write: cannot change the variable {base.op.name} in place: use graph.assign()")
        values = self.lift(source.to(target.dtype), "write").expand(target.shape)
        base._port = self.port_of(writing.overwritten(base, view_calls(target._origin), values))
