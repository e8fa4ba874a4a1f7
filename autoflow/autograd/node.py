"""The nodes of the autograd graph.

A tensor holds its node and a node its parents, strongly. A node holds its own tensor weakly, and of
all values only the memory that its gradient rule reads. So there are no cycles.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from autoflow.core.dtypes import DType
from autoflow.core.op import Call, Op
from autoflow.core.sizes import Size
from autoflow.core.tensor import Origin, Proxy, Tensor
from autoflow.hot import hot

LEAF = Op("leaf")
PICK = Op("pick")
"""The op of the node of one result among several. Its parent is the node of the op that made them."""

Hook = Callable[[Tensor], Tensor | None]


def _nothing() -> None:
    return None


class NodePayload:
    """What a node knows of its tensor: a weak reference, and the shape, dtype and version that it had."""

    __slots__ = ("_reference", "dtype", "shape", "version")
    _reference: Callable[[], Tensor | None]
    shape: Size | None
    dtype: DType | None
    version: int

    def __init__(self, tensor: Tensor | None) -> None:
        if tensor is None:
            self._fill(_nothing, None, None, -1)
        else:
            self._fill(weakref.ref(tensor), tensor.shape, tensor.dtype, tensor.version)

    def _fill(self, *values: object) -> NodePayload:
        for name, value in zip(("_reference", "shape", "dtype", "version"), values, strict=True):
            object.__setattr__(self, name, value)
        return self

    @property
    def tensor(self) -> Tensor | None:
        """The tensor, or None once it has been collected."""
        return self._reference()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a NodePayload is immutable: cannot set {name}")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a NodePayload is immutable: cannot delete {name}")

    def __repr__(self) -> str:
        return f"NodePayload(shape={self.shape}, dtype={self.dtype}, version={self.version})"


class GraphNode:
    """One step of a tensor's history."""

    __slots__ = ("__weakref__", "call", "edges", "hooks", "reference", "saved", "version")

    @hot
    def __init__(
        self, call: Call, edges: Sequence[GraphNode | None], saved: Any = (), tensor: Tensor | None = None, /
    ) -> None:
        self.call = call
        self.edges = edges
        """The node of each operand, or None where it needs no gradient."""
        self.saved = saved
        """Each holder that the rule reads, with its version at the time. None once backward has freed them."""
        self.hooks: dict[int, Hook] | None = None
        """If not None, the walk must run this node's Python, and cannot be replaced by a plan."""
        self.reference: Callable[[], Tensor | None] = _nothing if tensor is None else weakref.ref(tensor)
        self.version = -1 if tensor is None else tensor._data.version

    @property
    def _maker(self) -> GraphNode:
        parent = self.edges[0] if self.call.op is PICK else None
        return parent or self

    @property
    def op(self) -> str:
        """The name of the op that made the tensor, or "leaf"."""
        return self._maker.call.op.name

    @property
    def parents(self) -> tuple[GraphNode, ...]:
        """The nodes of the operands that require grad."""
        return tuple(filter(None, self._maker.edges))

    @property
    def next_functions(self) -> tuple[tuple[GraphNode | None, int], ...]:
        """As in PyTorch: each operand's node, or None, paired with 0."""
        return tuple((edge, 0) for edge in self._maker.edges)

    @property
    def payload(self) -> NodePayload:
        spec = self.call.single
        assert spec is not None
        return NodePayload(None)._fill(self.reference, spec.shape, spec.dtype, self.version)

    def __repr__(self) -> str:
        return f"<{self.op} backward>"

    if TYPE_CHECKING:

        def to_graph(self) -> Any: ...


@hot
def leaf(tensor: Tensor, /) -> GraphNode:
    spec = tensor._spec
    if spec.leaf_call is None:
        spec.leaf_call = Call(LEAF, (), (), spec)
    return GraphNode(spec.leaf_call, (), (), tensor)


@hot
def pick(maker: GraphNode, index: int, tensor: Tensor | None = None, /) -> GraphNode:
    call = maker.call
    if not call.picks:
        call.picks = [Call(PICK, (i,), (None,), spec) for i, spec in enumerate(call.outputs)]
    return GraphNode(call.picks[index], (maker,), (), tensor)


def view_calls(origin: Origin | None) -> tuple[Call, ...]:
    """The views that lead from a base to a tensor, in order."""
    calls = []
    while origin is not None:
        calls.append(origin.call)
        origin = origin.parent
    return tuple(reversed(calls))


def _keeps_nodes(tensor: Tensor) -> bool:
    """A Graph's Outputs, the proxies of level 0, have no nodes, and keep their views up to date by themselves."""
    return not isinstance(tensor, Proxy) or tensor.level > 0


@hot
def node_of(tensor: Tensor, /) -> GraphNode | None:
    """A tensor's node. A view whose base has been written since it was made rebuilds its own first."""
    origin = tensor._origin
    if origin is not None and origin.seen is not origin.base._node and _keeps_nodes(tensor):
        node = origin.base._node
        if origin.base._data.root is not tensor._data.root:  # the base was given other memory
            tensor._origin = None
            return tensor._node
        tensor._origin = origin._replace(seen=node)
        calls = view_calls(origin)
        for position, call in enumerate(calls if node else (), 1):
            node = GraphNode(call, (node,), (), tensor if position == len(calls) else None)
        tensor._node = node
    return tensor._node
