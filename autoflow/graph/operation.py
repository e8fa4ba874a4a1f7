"""A Graph's nodes, and the symbolic tensors that they produce."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autoflow.core.op import Call, Op
from autoflow.core.sizes import Unknown, known
from autoflow.core.spec import Spec, dense_strides
from autoflow.core.storage import Storage
from autoflow.core.tensor import Proxy, Tensor, wrap
from autoflow.graph.ranks import Unranked, ranked
from autoflow.ops import creation

if TYPE_CHECKING:
    from autoflow.graph.graph import Graph

PLACEHOLDER, CONSTANT, VARIABLE, ASSIGN = Op("placeholder"), Op("const"), Op("variable"), Op("assign")
IDENTITY = Op("identity", gradient=lambda g: g)
SIZE = Op("size")
"""An unknown size as a number. Its one setting is that size."""
UPDATED = Op("updated", gradient=lambda g: g)
"""A variable as the writes so far in a run have left it: what a Module reads from a buffer that it has changed."""

_serials = itertools.count()


class Inlined(Op):
    """A composite that exists only in graphs. A run traces its definition in place, so its results may be views."""

    def __init__(
        self, name: str, definition: Callable[..., Any], *, differentiable: bool = True, reads_values: bool = True
    ) -> None:
        super().__init__(name, definition=definition, differentiable=differentiable and reads_values)
        self.reads_values = reads_values
        """False if the results depend on the operands' shapes alone."""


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


class Static(NamedTuple):
    """A setting that is a port's value, as Python numbers in nested lists. A plan is made for one such value."""

    port: Port


def dimension(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis]


def references(setting: Any) -> Iterator[Port | Static]:
    """The ports whose shapes, and the statics whose values, a setting is worked out from."""
    if isinstance(setting, Port | Static):
        yield setting
    elif isinstance(setting, tuple | Unknown):
        for part in setting.arguments if isinstance(setting, Unknown) else setting:
            yield from references(part)


def substituted(setting: Any, replace: Callable[[Port | Static | Unknown], Any]) -> Any:
    """Settings or operands, with something else in place of each port, static and unknown size."""
    if isinstance(setting, Port | Static | Unknown):
        return replace(setting)
    if isinstance(setting, tuple):
        parts = [substituted(part, replace) for part in setting]
        return getattr(setting, "_make", type(setting))(parts)  # a named tuple keeps its type
    return setting


class Operation:
    """A node of a Graph, with a `name` and a `type`."""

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
        self.serial = next(_serials)
        """Higher than that of everything that the operation depends on."""
        self.operands = tuple(operands)
        """A Port, a Python number or None for each operand of the call."""
        self.control_inputs = tuple(control_inputs)
        """Operations that run whenever this one does."""
        self.passes_gradient = call.op.differentiable
        self.value: Tensor | None = None
        """A constant's value, or a variable's initial one."""
        self.attributes: Mapping[str, Any] | None = None
        """TensorFlow's attributes, if the operation is one of TensorFlow's."""
        self.folded: list[Any] | None = None
        """What is known of the results' values, once a shape has needed them."""
        call.outputs = tuple(self._symbolic(spec, number) for number, spec in enumerate(call.outputs))
        call.single = call.single and call.outputs[0]
        self._outputs: dict[int, Output] = {}

    def _symbolic(self, spec: Spec, number: int) -> Spec:
        """A spec that no cached call matches, whose unknown sizes are read from this result when the graph runs."""
        if isinstance(spec, Unranked):
            return spec
        shape = tuple(
            size if known(size) else Unknown(self.graph, dimension, (Port(self, number), axis), like=size)
            for axis, size in enumerate(spec.shape)
        )
        return Spec(shape, spec.dtype, dense_strides(shape), spec.role)  # type: ignore[arg-type]

    @property
    def ports(self) -> list[Port]:
        """The operands that other operations produce."""
        return [operand for operand in self.operands if isinstance(operand, Port)]

    @property
    def dependencies(self) -> list[Port]:
        """The operands, and the ports whose shapes or values the settings are worked out from."""
        return [*self.ports, *(part if isinstance(part, Port) else part.port for part in references(self.call.params))]

    @property
    def results(self) -> list[Port]:
        return [Port(self, number) for number in range(self.num_outputs)]

    @property
    def written(self) -> list[Operation]:
        """The variables that this operation changes."""
        return [self.operands[index].operation for index in ((0,) if self.call.op is ASSIGN else self.call.writes)]

    @property
    def inputs(self) -> tuple[Output, ...]:
        """The Outputs that this operation reads."""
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

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type}>"


def in_order(roots: Iterable[Operation], parents: Callable[[Operation], Iterable[Operation]]) -> list[Operation]:
    """Some operations and all their ancestors, in the order in which they were added."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for operation in found:
        for parent in parents(operation):
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    return sorted(found, key=lambda operation: operation.serial)


def needed(ports: Iterable[Port], targets: Iterable[Operation] = (), fed: Collection[Port] = ()) -> list[Operation]:
    """What must run to give some ports and reach some targets. A fed port cuts off what lies above it."""

    def makers(ports: Iterable[Port], targets: Iterable[Operation]) -> list[Operation]:
        unfed = (target for target in targets if not target.results or any(p not in fed for p in target.results))
        return [*(port.operation for port in ports if port not in fed), *unfed]

    return in_order(makers(ports, targets), lambda operation: makers(operation.dependencies, operation.control_inputs))


def _of_any_rank(name: str) -> Callable[..., Any]:
    """A reduction as a method that, when it is over all elements, needs no rank."""

    def method(self: Output, *args: Any, **kwargs: Any) -> Any:
        flat = self if args or kwargs or ranked(self._spec) else self.reshape(-1)
        return getattr(Tensor, name)(flat, *args, **kwargs)

    return method


class Output(Proxy):
    """A tensor in a Graph. It has a shape and a dtype but no value, and any op on it adds to the graph.

    A size that is unknown until the graph is fed equals None, and so does a shape of unknown rank.
    """

    __slots__ = ()
    _port: Port

    sum, mean, max, min = map(_of_any_rank, ("sum", "mean", "max", "min"))

    @classmethod
    def of(cls, port: Port) -> Output:
        output: Any = wrap(port.spec, Storage(), cls)
        output._port = port
        return output

    @property
    def op(self) -> Operation:
        """The operation that produces this value."""
        return self._current().operation

    @property
    def index(self) -> int:
        """Which of that operation's outputs it is."""
        return self._current().number

    @property
    def name(self) -> str:
        """The operation's name and the index, as in "loss:0"."""
        return self._current().name

    def new_full(self, size: Sequence[int], fill_value: Any, **options: Any) -> Tensor:
        """An Output of one value, which other Outputs can be written into."""
        return creation.new_full(self, size, self.op.graph._builder.as_output(fill_value, "new_full"), **options)

    def _current(self) -> Port:
        return self._port.operation.graph._builder.port_of(self)

    def _apply(self, op: Op, operands: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
        return self._port.operation.graph._add(op, operands, params)

    def _call_module(self, module: Any, call: Callable[[], Any]) -> Any:
        return self._port.operation.graph._builder.call_module(module, call)

    def __repr__(self) -> str:
        return f"<Output {self._port.name!r} shape={self.shape} dtype={self.dtype}>"

    def __format__(self, format_spec: str) -> str:
        return repr(self)
