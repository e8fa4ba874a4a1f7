"""The Graph."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import Op
from autoflow.core.sizes import Unknown
from autoflow.core.tensor import Tensor
from autoflow.graph import drawing, gradients
from autoflow.graph.building import Builder
from autoflow.graph.operation import ASSIGN, CONSTANT, IDENTITY, PLACEHOLDER, VARIABLE, Operation, Output
from autoflow.graph.operation_builder import OperationBuilder
from autoflow.graph.ranks import declared, disagree
from autoflow.ops.creation import as_tensor


def as_value(value: Any, dtype: DType) -> Tensor:
    """A tensor keeps its dtype. Other numbers take the one given, unless that would cut them."""
    tensor = as_tensor(value)
    if isinstance(value, Tensor) or dtypes.string in (dtype, tensor.dtype):
        return tensor
    converted = as_tensor(value, dtype) if dtype.is_floating_point else tensor.to(dtype)
    return converted if dtype.is_floating_point or converted.tolist() == tensor.tolist() else tensor


def _outputs(role: str, given: Any) -> list[Any]:
    outputs = [given] if isinstance(given, Tensor) else list(given)
    if role != "dx" and not all(isinstance(output, Output) for output in outputs):
        raise TypeError(f"add_gradients: {role} must be Outputs of the graph: variable_of() finds a parameter's")
    return outputs


class Graph:
    """A computation as data. Ops and Modules applied to its Outputs add operations, and a Session runs them."""

    def __init__(self) -> None:
        self._builder = Builder(self)
        self._backward: set[Operation] = set()

    def _add(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        return self._builder.add(op, operands, params)

    def _size_as_output(self, size: Unknown) -> Output:
        return self._builder.size_as_output(size)

    def placeholder(self, name: str, dtype: DType, shape: Sequence[int | None] | None = None) -> Output:
        """A value that each run is fed. A size of None may differ from run to run; with no shape, so may the rank."""
        spec = declared(self, dtypes.checked(dtype, "placeholder"), shape)
        return self._builder.create(PLACEHOLDER, (), (), spec, name).output()

    def constant(self, value: Any, name: str | None = None) -> Output:
        """A copy of a number, nested lists, an array or a tensor."""
        return self._builder.with_value(CONSTANT, as_tensor(value), name).output()

    def variable(self, value: Any, name: str | None = None) -> Output:
        """State that starts as a copy of `value`. Each Session has its own, and within a run it reads as it began."""
        return self._builder.with_value(VARIABLE, as_tensor(value), name).output()

    def variable_of(self, parameter: Tensor) -> Output:
        """The variable that stands for a Module's parameter or buffer."""
        if not isinstance(parameter, Tensor) or isinstance(parameter, Output):
            raise TypeError(f"variable_of: expected a parameter or a buffer, got {type(parameter).__name__}")
        return self._builder.variable_for(parameter)

    def variables(self) -> list[Output]:
        """Every variable, in the order of first use."""
        hidden = self._builder.generators()
        return [op.output() for op in self.operations() if op.call.op is VARIABLE and op not in hidden]

    def identity(self, value: Any, name: str | None = None) -> Output:
        """The same value under a name."""
        with self._builder.transaction():
            source = self._builder.lift(as_tensor(value), "identity")
            return self._builder.create(IDENTITY, (source,), (), source._spec, name).output()

    def assign(self, variable: Output, value: Any, name: str | None = None) -> Output:
        """An Output of `value` that, when a run needs it, also stores it in a variable at the run's end."""
        if not isinstance(variable, Output) or variable.op.call.op is not VARIABLE:
            raise ValueError(f"assign: {variable!r} is not a variable: make one with variable() or variable_of()")
        with self._builder.transaction():
            source = self._builder.lift(as_value(value, variable.dtype), "assign")
            if disagree(source._spec, variable._spec):
                raise ValueError(f"assign: {variable.op.name} is {variable._spec} and cannot hold a {source._spec}")
            return self._builder.create(ASSIGN, (variable, source), (), variable._spec, name).output()

    def operation(self, name: str) -> Operation | None:
        """The operation with a name, or None."""
        self._builder.require_open("operation")
        return self._builder.operations.get(name)

    def operations(self) -> Iterator[Operation]:
        """Every operation, in the order in which they were added."""
        self._builder.require_open("operations")
        with self._builder.lock:
            return iter(list(self._builder.operations.values()))

    def add_gradients(
        self,
        y: Output | Sequence[Output],
        x: Output | Sequence[Output],
        dx: Tensor | Sequence[Tensor | None] | None = None,
        prefix: str | None = None,
    ) -> list[Output]:
        """Add operations that compute the gradient of the sum of all `y` with respect to each `x`.

        `dx[i]` is the gradient that arrives at `y[i]`: ones, by default. The new operations' names begin with
        `prefix/`: by default `gradients/`, then `gradients_1/`, and so on. An `x` that is reached only
        through a stopped gradient gets zeros.
        """
        ys, xs = _outputs("y", y), _outputs("x", x)
        seeds = [None] * len(ys) if dx is None else _outputs("dx", dx)
        if len(seeds) != len(ys):
            raise ValueError(f"add_gradients: got {len(seeds)} dx for {len(ys)} y: give one each")
        self._builder.require_open("add_gradients")
        with self._builder.lock, self._builder.transaction(self._unused_prefix(prefix) + "/"):
            count = len(self._builder.operations)
            results = gradients.add_gradients(self._builder, ys, xs, seeds)
            self._backward.update(self._builder.since(count))
        return results

    addGradients = add_gradients

    def _unused_prefix(self, prefix: str | None) -> str:
        names = self._builder.operations
        if prefix:
            if ":" in prefix:
                raise ValueError(f"add_gradients: the prefix {prefix!r} cannot start a name: leave out the colon")
            if prefix in names or any(name.startswith(f"{prefix}/") for name in names):
                raise ValueError(f"add_gradients: the prefix {prefix!r} is in use: choose another")
            return prefix
        taken = {name.partition("/")[0] for name in names}
        candidates = itertools.chain(["gradients"], (f"gradients_{number}" for number in itertools.count(1)))
        return next(candidate for candidate in candidates if candidate not in taken)

    def op_builder(self, type: str, name: str) -> OperationBuilder:
        """Start an operation of one of TensorFlow's types, such as "MatMul", with TensorFlow's attributes."""
        return OperationBuilder(self._builder, type, name)

    def import_graph_def(self, data: bytes, prefix: str = "", trainable: bool | Collection[str] = False) -> None:
        """Add the nodes of a serialised TensorFlow GraphDef, as `prefix/name`. A failed import adds nothing.

        `trainable` turns constants into variables: those that it names, or with True the floating-point weights.
        """
        from autoflow.graph.tensorflow.reading import import_graph_def

        self._builder.require_open("import_graph_def")
        import_graph_def(self._builder, data, prefix, trainable)

    def to_graph_def(self) -> bytes:
        """The graph as a GraphDef that TensorFlow runs, with the same names. Variables keep their initial values."""
        from autoflow.graph.tensorflow.export import to_graph_def

        self._builder.require_open("to_graph_def")
        return to_graph_def(self._builder)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language, with forward ops in blue and backward ones in orange."""
        return drawing.to_dot(list(self.operations()), self._backward)

    def close(self) -> None:
        """Allow no more operations and no new Sessions. Those that are open keep working."""
        with self._builder.lock:
            self._builder.closed = True

    def __enter__(self) -> Self:
        self._builder.require_open("with")
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
