"""A Graph's nodes, and the symbolic tensors that they produce."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown, known
from autoflow.core.spec import Spec, dense_strides
from autoflow.core.storage import Storage
from autoflow.core.tensor import Proxy, Tensor, wrap

if TYPE_CHECKING:
    from autoflow.graph.graph import Graph


class Port(NamedTuple):
    """One result of an operation. Unlike an Output, which in-place ops rebind, it never changes."""

    operation: Operation
    number: int

    @property
    def spec(self) -> Spec:
        return self.operation.call.outputs[self.number]

    @property
    def name(self) -> str:
        return f"{self.operation.name}:{self.number}"


def dimension(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis]


def ports_in(value: Any) -> Iterator[Port]:
    """The ports whose shapes the unknown sizes in a setting are worked out from."""
    if isinstance(value, Port):
        yield value
    elif isinstance(value, tuple | Unknown):
        for part in value.arguments if isinstance(value, Unknown) else value:
            yield from ports_in(part)


class Operation:
    """A node of a Graph."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        type: str,
        call: Call,
        operands: Sequence[Any],
        control_inputs: Sequence[Operation],
    ) -> None:
        self.graph, self.name, self.type, self.call = graph, name, type, call
        self.operands = tuple(operands)
        """A Port, a Python number or None for each operand of the call."""
        self.control_inputs = tuple(control_inputs)
        """Operations that run whenever this one does."""
        self.passes_gradient = call.op.differentiable
        self.value: Tensor | None = None
        """A constant's value, or a variable's initial one."""
        call.outputs = tuple(self._symbolic(spec, number) for number, spec in enumerate(call.outputs))
        call.single = call.single and call.outputs[0]
        self._outputs: dict[int, Output] = {}

    def _symbolic(self, spec: Spec, number: int) -> Spec:
        """A spec that no cached call matches, whose unknown sizes are read from this result when the graph runs."""
        shape = tuple(
            size if known(size) else Unknown(self.graph, dimension, (Port(self, number), axis), like=size)
            for axis, size in enumerate(spec.shape)
        )
        return Spec(shape, spec.dtype, dense_strides(shape), spec.role)  # type: ignore[arg-type]

    @property
    def ports(self) -> list[Port]:
        """What this operation reads the values of."""
        return [operand for operand in self.operands if isinstance(operand, Port)]

    @property
    def inputs(self) -> tuple[Output, ...]:
        return tuple(port.operation.output(port.number) for port in self.ports)

    @property
    def num_outputs(self) -> int:
        return len(self.call.outputs)

    def output(self, index: int = 0) -> Output:
        """One of this operation's results."""
        if not 0 <= index < self.num_outputs:
            raise IndexError(f"output: {self.name} has {self.num_outputs} output(s), so there is no output {index}")
        port, output = Port(self, index), self._outputs.get(index)
        if output is None or output._port != port:
            output = self._outputs[index] = Output.of(port)
        return output

    def results(self) -> Any:
        """The Outputs, in the form in which the op returns tensors."""
        return self.output() if self.call.single else tuple(map(self.output, range(self.num_outputs)))

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type}>"


class Output(Proxy):
    """A tensor in a Graph. It has a shape and a dtype but no value, and any op on it adds to the graph."""

    __slots__ = ()
    _port: Port

    @classmethod
    def of(cls, port: Port) -> Output:
        output = wrap(port.spec, Storage(), cls)
        output._port = port
        return output

    @property
    def op(self) -> Operation:
        return self._current().operation

    @property
    def index(self) -> int:
        return self._current().number

    @property
    def name(self) -> str:
        return self._current().name

    def _current(self) -> Port:
        return self._port.operation.graph._builder.port_of(self)

    def _apply(self, op: Op, operands: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
        return self._port.operation.graph._add(op, operands, params)

    def _call_module(self, module: Any, call: Callable[[], Any]) -> Any:
        return self._port.operation.graph._builder.call_module(module, call)

    def __repr__(self) -> str:
        return f"<Output {self.name!r} shape={self.shape} dtype={self.dtype}>"

    def __format__(self, format_spec: str) -> str:
        return repr(self)
