"""The plain IR that primitives lower to: loops and kernel launches over strided views of buffers."""

from __future__ import annotations

import enum
import functools
import math
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, replaced
from autoflow.core.spec import NUMBERS, dense_strides
from autoflow.kernels import loader
from autoflow.kernels.loop_body import Formula, Reducer


class Contents(enum.Enum):
    MEMORY = enum.auto()
    NUMBER = enum.auto()
    """No memory: the one value is passed in place of an address."""
    INDEX = enum.auto()
    """No memory: each element is its own position."""


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory at `base` bytes past the address in a plan's slot. A temporary has no slot until it is placed."""

    nbytes: int = 0
    slot: int | None = None
    base: int = 0
    contents: Contents = Contents.MEMORY
    keep: object = None
    """Whatever owns a constant's memory."""
    band_bytes: int = 0
    """Set if only one chain uses the buffer, so that a band may take the place of one that has finished."""


_POSITIONS = Buffer(slot=0, contents=Contents.INDEX)


@functools.lru_cache(1024)
def _literal(bits: int) -> Buffer:
    return Buffer(slot=0, base=bits, contents=Contents.NUMBER)


def literal(value: float) -> Buffer:
    """A number that is fixed when the plan is built."""
    return _literal(struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else int(value))


@functools.lru_cache(4096)
def _broadcast(shape: Shape, strides: Shape, rank: int) -> Shape:
    steps = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (*[0] * (rank - len(shape)), *steps)


class View(NamedTuple):
    """A strided array within a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType

    @classmethod
    def of_number(cls, value: float) -> View:
        return cls(literal(value), 0, (), (), NUMBERS[type(value)].dtype)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def positions(self) -> View:
        """A view whose values are the offsets of this one's elements from its first."""
        return View(_POSITIONS, 0, self.shape, self.strides, dtypes.int64)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, self.offset + shift, tuple(shape), tuple(strides), self.dtype)

    def arranged(self, *axes: int | None) -> View:
        """The given axes in the given order, with None for a new one of size 1."""
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        return self.restrided(shape, [0 if axis is None else self.strides[axis] for axis in axes])

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> View:
        stride = self.strides[axis]
        return self.restrided(
            replaced(self.shape, axis, length), replaced(self.strides, axis, stride * step), start * stride
        )

    def split(self, axis: int, groups: int) -> View:
        """One axis as two: `groups`, and what is left."""
        size, stride = self.shape[axis] // groups, self.strides[axis]
        return self.restrided(
            replaced(self.shape, axis, groups, size), replaced(self.strides, axis, size * stride, stride)
        )

    def expanded(self, shape: Shape) -> View:
        return View(self.buffer, self.offset, shape, _broadcast(self.shape, self.strides, len(shape)), self.dtype)

    def is_laid_out(self, order: Sequence[int] | None = None) -> bool:
        return (
            self.expanded(self.shape).strides
            == self.restrided(self.shape, dense_strides(self.shape, order)).expanded(self.shape).strides
        )


@dataclass(eq=False, slots=True)
class Loop:
    """`out = formula(*inputs)` over `shape`. With a reducer, the axes along which `out` has stride 0 are totalled."""

    shape: Shape
    out: View
    formula: Formula | None
    """None copies the one input."""
    inputs: list[View]
    casts: list[DType]
    """What each input is converted to first."""
    reducer: Reducer | None
    cost: float
    """In units of one vector addition."""
    label: str
    position: int
    flushes_denormals: bool = False

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [self.out.buffer]


Argument = int | View | tuple[int, ...]
"""A view is passed as its address, and a tuple as the address of a table of its values."""


class Bands(NamedTuple):
    """How a launch divides into bands of rows that need nothing from each other."""

    rows: int
    views: Sequence[View]
    """The operands, with the rows as their first axis. Any band may touch all of a buffer that is left out."""
    cut: Callable[[int], tuple[int, int, Sequence[Argument]]]
    """Given the bands' height: the number of items, how many of them in turn make a band, and all the arguments."""
    multiple: int = 1
    """Only heights that are multiples of this leave the results as they are."""
    least: int = 1
    """Lower bands would be slow."""
    most: float = math.inf


@dataclass(eq=False, slots=True)
class Launch:
    """A kernel over `items` independent pieces of work."""

    function: int
    items: int
    arguments: Sequence[Argument]
    reads: list[Buffer]
    writes: list[Buffer]
    nanoseconds: float
    """A rough time on one thread, which decides whether to share the work."""
    label: str
    positions: tuple[int, ...]
    """Which of the program's instructions the launch does work for."""
    fault: Callable[[int], Exception] | None = None
    """If the kernel can fail: makes the exception, given the value that it left in scratch."""
    twins: Mapping[Buffer, Sequence[Buffer]] = field(default_factory=dict)
    """For a buffer that is written: those whose memory it may take, if nothing needs them afterwards."""
    bands: Bands | None = None
    items_per_band: int = 0
    """Set once the launch has been cut for a chain."""
    destination: View | None = None
    """If set, there is no work: the temporary that is read is to be placed here."""


Node = Loop | Launch


def prerequisites(nodes: Sequence[Node]) -> list[set[int]]:
    """For each node, the earlier ones that must come before it.

    A launch that can fail keeps its place among the writes that outlive the plan, so that after a
    fault every earlier one has happened and no later one has.
    """
    outcome = Buffer()
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = {}
    result = []
    for index, node in enumerate(nodes):
        reads, writes = node.reads, node.writes
        if isinstance(node, Launch) and node.fault:
            writes = [*writes, outcome]
        elif any(buffer.slot is not None for buffer in writes):
            reads = [*reads, outcome]
        before = {writer[buffer] for buffer in (*reads, *writes) if buffer in writer}
        for buffer in writes:
            before.update(readers.pop(buffer, ()))
            writer[buffer] = index
        for buffer in reads:
            readers.setdefault(buffer, []).append(index)
        result.append(before)
    return result


@dataclass
class Builder:
    """Collects the nodes that ops lower to."""

    overwritten: Set[Buffer] = frozenset()
    """The buffers that some op changes in place."""
    nodes: list[Node] = field(default_factory=list)
    label: str = ""
    """The name of the op being lowered."""
    specs: Sequence[Any] = ()
    """Its operands' specs."""
    position: int = 0
    flushes_denormals: bool = False
    _revisions: dict[Buffer, int] = field(default_factory=dict)
    _moved: set[Buffer] = field(default_factory=set)
    _asked: set[Hashable] = field(default_factory=set)
    _prepared: dict[Hashable, Any] = field(default_factory=dict)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        for buffer in node.writes:
            self._revisions[buffer] = len(self.nodes)

    def temporary(self, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
        return View(Buffer(math.prod(shape) * dtype.itemsize), 0, tuple(shape), dense_strides(shape, order), dtype)

    def map(
        self,
        formula: Formula | None,
        out: View,
        *inputs: View | float,
        casts: Sequence[DType] | None = None,
        reducer: Reducer | None = None,
        cost: float = 1,
    ) -> None:
        """Loop over `out`, broadcasting the inputs. With a reducer, loop over the inputs, and `out` is broadcast."""
        views = [view if isinstance(view, View) else View.of_number(view) for view in inputs]
        shape = out.shape
        if reducer:
            shape = tuple(max(sizes) if min(sizes) else 0 for sizes in zip(*(v.shape for v in views), strict=True))
            if not all(shape):
                self.copy(out, reducer.identity(out.dtype.numpy))
            elif shape == out.shape:
                reducer = None
        if all(shape):
            views = [view.expanded(shape) for view in views]
            converted = list(casts or [dtypes.computed_as(out.dtype)] * len(views))
            origin = self.label, self.position, self.flushes_denormals
            self.add(Loop(shape, out.expanded(shape), formula, views, converted, reducer, cost, *origin))

    def copy(self, out: View, source: View | float) -> None:
        self.map(None, out, source, casts=[out.dtype])

    def move(self, out: View, source: View) -> None:
        """`copy` to a part of a new result that nothing else writes. A whole temporary is just made there."""
        buffer, form = source.buffer, (source.dtype, source.expanded(source.shape).strides)
        is_whole = buffer.slot is None and buffer.nbytes == source.numel * source.dtype.itemsize > 0
        is_alike = form == (out.dtype, out.expanded(out.shape).strides)
        if is_whole and is_alike and buffer not in self._moved and self.overwritten.isdisjoint((buffer, out.buffer)):
            self._moved.add(buffer)
            self.add(Launch(0, 0, (), [buffer], [out.buffer], 0, self.label, (self.position,), destination=out))
        else:
            self.copy(out, source)

    def launch(
        self,
        kernel: str,
        dtype: DType | None,
        items: int,
        nanoseconds: float,
        written: Sequence[View],
        *arguments: Argument,
        error: Callable[[int], Exception] | None = None,
        bands: Bands | None = None,
    ) -> None:
        """Run the native `kernel(begin, end, scratch, *written, *arguments)`, on one thread if it can fail."""
        if items:
            reads = [argument.buffer for argument in arguments if isinstance(argument, View)]
            function = loader.native(kernel, None if dtype is None else dtype.numpy)
            writes, given = [view.buffer for view in written], (*written, *arguments)
            label, positions = self.label, (self.position,)
            self.add(Launch(function, items, given, reads, writes, nanoseconds, label, positions, error, bands=bands))

    def prepare(self, source: View, purpose: Hashable, make: Callable[[], View]) -> View:
        """`make()`, a read-only rearrangement of `source`, unless the same one was made since `source` last changed."""
        key = (source, self._revisions.get(source.buffer), purpose)
        if key not in self._prepared:
            self._prepared[key] = make()
        return self._prepared[key]

    def is_repeated(self, source: View) -> bool:
        """Whether this has been asked about the same values before."""
        key = (source, self._revisions.get(source.buffer))
        repeated = key in self._asked
        self._asked.add(key)
        return repeated

    def dense(self, source: View, order: Sequence[int] | None = None, dtype: DType | None = None) -> View:
        """`source` with its axes in `order` in memory, row-major by default, copied only if it must be."""
        wanted = dtype or source.dtype
        if source.dtype is wanted and source.is_laid_out(order):
            return source

        def make() -> View:
            result = self.temporary(source.shape, wanted, order)
            self.copy(result, source)
            return result

        return self.prepare(source, (order and tuple(order), wanted), make)
