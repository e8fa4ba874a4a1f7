"""Shapes, and the sizes in them that are unknown until a Session is fed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

Shape = tuple[int, ...]
"""In a Graph, any size may be an `Unknown`. Shape rules are written for ints, and work on both."""

MOST_DIMENSIONS = 32
_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        found = _item(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other: tuple[int, ...]) -> Size:  # type: ignore[override]
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented


def _arithmetic(function: Callable[[Any, Any], Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: Unknown, other: object) -> Any:
        if not isinstance(other, int | float | Unknown):
            return NotImplemented
        if type(other) is int and (function, other) in ((operator.mul, 1), (operator.add, 0)):
            return self
        return Unknown(self.graph, function, (other, self) if swap else (self, other))

    return method


class Unknown:
    """A size that a Graph learns when it is fed: `function(*arguments)`, over Outputs, numbers and other sizes.

    `==` holds only where it is certain, and so does `!=`. A shape rule that raises on `!=` therefore
    lets an unknown size pass, and sees the real one when the graph runs. It also equals None, which
    is how placeholders spell it.
    """

    __slots__ = ("arguments", "function", "graph", "identity")

    def __init__(
        self, graph: Any, function: Callable[..., Any], arguments: tuple[Any, ...], like: object = None
    ) -> None:
        self.graph, self.function, self.arguments = graph, function, arguments
        self.identity: object = like.identity if isinstance(like, Unknown) else object()

    def __eq__(self, other: object) -> bool:
        return other is None or (isinstance(other, Unknown) and self.identity is other.identity)

    def __ne__(self, other: object) -> bool:
        return False

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return "None"

    def __neg__(self) -> Any:
        return 0 - self

    def _refuse(self, *_: object) -> Any:
        raise ValueError("this size is unknown until the graph is fed: give the placeholder a size for that dimension")

    __index__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, swap=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, swap=True)
    __mod__, __pow__ = _arithmetic(operator.mod), _arithmetic(operator.pow)


def known(*sizes: object) -> bool:
    return Unknown not in map(type, sizes)


def derived(function: Callable[..., Any], *sizes: Any) -> Any:
    """`function(*sizes)`, now if they are all known and otherwise when the graph is fed."""
    for size in sizes:
        if isinstance(size, Unknown):
            return Unknown(size.graph, function, sizes)
    return function(*sizes)


def differ(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes certainly differ."""
    return len(first) != len(second) or any(map(operator.ne, first, second))


def as_size(size: Any) -> int:
    return size if isinstance(size, Unknown) else operator.index(size)  # type: ignore[return-value]


def as_shape(sizes: Sequence[Any]) -> Shape:
    """The sizes of a call like `f(2, 3)` or `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = sizes[0]
    for size in sizes:
        if type(size) is not int:
            return tuple(map(as_size, sizes))
    return tuple(sizes)


def _broadcast_size(first: int, second: int) -> int:
    return second if first == 1 else first


def broadcast(op: str, *shapes: Sequence[int]) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            other = result[axis]
            if size == 1 or size == other:
                continue
            if other == 1 or (known(size) and not known(other)):
                result[axis] = size
            elif other != size:
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise RuntimeError(
                    f"{op}: cannot broadcast {listed}: the sizes {other} and {size} differ and neither is 1"
                )
            elif not known(other):
                result[axis] = derived(_broadcast_size, other, size)
    return tuple(result)


def axis_of(op: str, dim: SupportsIndex, rank: int) -> int:
    """`dim` counted from the front. A 0-d tensor accepts 0 and -1."""
    index, limit = operator.index(dim), rank or 1
    if not -limit <= index < limit:
        raise IndexError(f"{op}: dimension {index} is out of range for {rank} dimensions: use {-limit} to {limit - 1}")
    return index % limit


def axes_of(op: str, dims: Any, rank: int) -> Shape:
    """The distinct axes that `dims`, one or several, names, in order. None and () mean all of them."""
    if dims is None:
        return tuple(range(rank))
    if type(dims) is int and rank:
        return (axis_of(op, dims, rank),)
    axes = sorted([axis_of(op, dim, rank) for dim in (dims if isinstance(dims, (tuple, list, range)) else [dims])])
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"{op}: {dims} names a dimension twice")
    return tuple(axes) if axes and rank else tuple(range(rank))


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    """`shape` with any number of sizes in place of the one at `axis`."""
    plain = tuple(shape)  # a Size is slow to slice
    return plain[:axis] + sizes + plain[axis + 1 :]
