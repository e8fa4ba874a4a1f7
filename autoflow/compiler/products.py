"""Lower sums of products, which is what matrix products and convolutions are, onto the register tile."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.kernels import layout, packing, pool, reducers, target, tile
from autoflow.kernels.lanes import Lanes

_RESIDENT_BYTES = 384 << 10
_LOW_BAND = 12
"""So few rows are worth a call if `b` is tiny, or else packed already and small enough to stay in cache."""
_BLOCK_DEPTH = 320
_LONG_SUM_DEPTH = 128
"""In a long sum into a small result, adding to that is cheap, and shallow slabs stay in the first-level cache."""
_PANELS_BYTES = 160 << 10
"""The packed part of `b` that is swept for each row of tiles; it should sit in the second-level cache."""
_PACKED_TILES = 16
"""How many tiles' rows of a transposed `a` are packed at a time."""
_SWEEPS = 4
"""How many sweeps may share those rows."""
_PACKING_COST, _READING_COST = 16, 4
"""Fetching an element of an operand takes as long as this many multiply-adds in the tile."""
_STRAGGLING = 0.1
"""The share of an item that threads typically wait for the slowest one."""
_FEW_ROWS = 128
"""A block with fewer does not repay packing `b` once more."""
_TINY_ELEMENTS = 1024
"""So little of `b` is quicker to pack again than to fetch from another core."""
_LANEWISE_DEPTH = 64
OPERATIONS_PER_NANOSECOND = 6
_SMALLEST_ITEM_NANOSECONDS = 6000


def _product(a: Lanes, b: Lanes) -> Lanes:
    return a * b


def even(total: int, parts: int, multiple: int = 1) -> int:
    """The size, a multiple of `multiple`, that cuts `total` into at most `parts` pieces."""
    return -(-total // (parts * multiple)) * multiple


def _work(shape: tile.Tile, rows: int, columns: int, lanes: int) -> float:
    """Vector operations per step of depth, counting those wasted at the edges."""
    return even(rows, 1, shape.grain) * even(columns, 1, shape.vectors * lanes) / lanes / shape.efficiency


def best_tile(rows: int, columns: int, dtype: dtypes.DType) -> tuple[tile.Tile, int]:
    """The quickest tile for a result, and its width in elements."""
    lanes = target.VECTOR_BYTES // dtype.itemsize
    best = min(tile.TILES, key=lambda shape: _work(shape, rows, columns, lanes))
    return best, best.vectors * lanes


def index_group(view: View, axes: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """How one group of axes indexes a view, as `kernels.native.products` reads it."""
    sizes, strides = [1], [0]
    for axis in axes:
        stride = view.strides[axis] if view.shape[axis] > 1 else 0
        if sizes[-1] == 1 or strides[-1] == stride * shape[axis]:
            sizes[-1], strides[-1] = sizes[-1] * shape[axis], stride
        else:
            sizes.append(shape[axis])
            strides.append(stride)
    return (len(sizes), *sizes, *strides)


def _is_adjacent(view: View, axes: Sequence[int], shape: Sequence[int]) -> bool:
    rank, _, stride, *_ = index_group(view, axes, shape)
    return rank == 1 and stride == 1


class _Axes(NamedTuple):
    """A product's axes, by which operands they index: all; out and a; out and b; a and b."""

    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


def contract(builder: ir.Builder, out: View, a: View, b: View, bias: View | None = None) -> None:
    """`out` = the sum of `a * b` along the axes where `out` has size 1, plus `bias`, which varies as `b` does.

    All have the same rank.
    """
    shape = [max(sizes) if min(sizes) else 0 for sizes in zip(a.shape, b.shape, strict=True)]
    kept = sorted((axis for axis, size in enumerate(out.shape) if size != 1), key=lambda axis: -out.strides[axis])
    own = [axis for axis in kept if a.shape[axis] != b.shape[axis]]
    if bias is None and kept and (b.shape[kept[-1]] == 1 or (own and all(a.shape[axis] == 1 for axis in own))):
        a, b = b, a
    larger = a if a.numel > b.numel else b
    summed = (axis for axis, size in enumerate(shape) if size != 1 and axis not in kept)
    axes = _Axes(
        [axis for axis in kept if a.shape[axis] == b.shape[axis]],
        [axis for axis in kept if b.shape[axis] == 1],
        [axis for axis in kept if a.shape[axis] == 1],
        sorted(summed, key=lambda axis: -abs(larger.strides[axis])),
    )
    dtype = dtypes.computed_as(out.dtype)
    is_plain = dtype.is_floating_point and axes.rows and axes.depth and all(shape)
    if is_plain and dtype is out.dtype and not axes.columns and _is_adjacent(out, axes.batch, shape):
        _lanewise(builder, out, a, b, bias, shape, axes)
        return
    if not (is_plain and axes.columns):
        result = out if dtype is out.dtype and bias is None else builder.temporary(out.shape, dtype, _order(out))
        if axes.depth:  # a vector is read once for each result, so it is worth gathering first
            a, b = (builder.dense(x, _order(larger)) if x.numel < larger.numel else x for x in (a, b))
        builder.map(_product, result, a, b, reducer=reducers.SUM)
    elif dtype is out.dtype and all(_is_adjacent(view, axes.columns, shape) for view in (out, bias or out)):
        _Product(builder, out, a, b, shape, axes).launch(bias)
        return
    else:
        order = dict.fromkeys([*axes.batch, *axes.rows, *axes.columns, *range(len(shape))])
        result = builder.temporary(out.shape, dtype, list(order))
        a, b = (view if view.dtype is dtype else builder.dense(view, dtype=dtype) for view in (a, b))
        _Product(builder, result, a, b, shape, axes).launch(None)
    if bias is not None:
        builder.map(reducers.SUM.combine, out, result, bias)
    elif result is not out:
        builder.copy(out, result)


def _order(view: View) -> list[int]:
    return sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])


def _divided(axis: int, shape: Sequence[int], *operands: View | None) -> tuple[int, list[View]]:
    """The length of the axis that bands divide, and the operands with that axis first."""
    order = dict.fromkeys([axis, *range(len(shape))])
    return shape[axis], [view.expanded(view.shape).arranged(*order) for view in operands if view]


def _lanewise(
    builder: ir.Builder, out: View, a: View, b: View, bias: View | None, shape: Sequence[int], axes: _Axes
) -> None:
    """A product without columns, whose vectors run along the batch instead."""
    order = list(
        dict.fromkeys([*axes.rows, *axes.depth, *(x for x in range(len(shape)) if x not in axes.batch), *axes.batch])
    )
    a, b, bias = (  # type: ignore[assignment]
        view if view is None or _is_adjacent(view, axes.batch, shape) else builder.dense(view, order)
        for view in (a, b, bias)
    )
    channels, rows, _, depth = (math.prod(shape[axis] for axis in group) for group in axes)
    share = even(depth, 16, _LANEWISE_DEPTH) if depth > rows else depth
    splits, block_rows = -(-depth // share), min(rows, even(max(4, 4096 // channels), 1, 4), layout.TABLE_ROOM)
    partials = builder.temporary((splits, *out.shape), out.dtype, [0, *(axis + 1 for axis in order)])
    c = partials.arranged(*range(1, len(partials.shape))) if splits > 1 else out
    groups = [
        index_group(view, group, shape)
        for view, group in ((c, axes.rows), (a, axes.rows), (a, axes.depth), (b, axes.depth))
    ]
    given = a, b, bias or 0, *groups, rows, channels, depth, _LANEWISE_DEPTH, share, partials.strides[0]
    count, views = _divided(axes.rows[0], shape, out, a, b, bias)

    def cut(height: int) -> tuple[int, int, Sequence[ir.Argument]]:
        cuts = -(-(band := height * rows // count) // block_rows)
        return -(-rows * cuts // band), cuts, (c, *given, band, cuts)

    builder.launch(
        "products.multiply_lanewise", out.dtype, splits * -(-rows // block_rows), rows * channels * depth / 16,
        [c], *given, block_rows, 1, bands=ir.Bands(count, views, cut) if splits == 1 else None,
    )  # fmt: skip
    if splits > 1:
        builder.map(None, out.arranged(None, *range(len(out.shape))), partials, reducer=reducers.SUM)


class _Cut(NamedTuple):
    """How the rows, or the columns, of a product may be cut."""

    total: int
    multiple: int
    longest: int
    cost: int
    """What a block pays for each one that it covers."""

    def lengths(self, count: int) -> list[int]:
        """The longest few that cut evenly."""
        fewest = -(-self.total // max(self.multiple, self.longest - self.longest % self.multiple))
        return sorted({even(self.total, parts, self.multiple) for parts in range(fewest, fewest + count)})


@functools.lru_cache(1024)
def _quickest_block(rows: _Cut, columns: _Cut, repeats: int, threads: int) -> tuple[int, int]:
    """Small blocks share out well, but fetch each operand more often."""

    def time(block: tuple[int, int]) -> float:
        height, width = block
        items = repeats * -(-rows.total // height) * -(-columns.total // width)
        turns = -(-items // threads) + _STRAGGLING * (threads > 1)
        return turns * (height * width + height * rows.cost + width * columns.cost)

    return min(itertools.product(rows.lengths(2 * threads + 2), columns.lengths(2 * threads + 2)), key=time)


class _Product:
    """Chooses the tile and the blocks of one product. Only the cuts along the depth affect rounding."""

    def __init__(self, builder: ir.Builder, out: View, a: View, b: View, shape: Sequence[int], axes: _Axes) -> None:
        self.builder, self.out, self.a, self.b, self.shape, self.axes = builder, out, a, b, shape, axes
        self.batch, self.rows, self.columns, self.depth = (math.prod(shape[axis] for axis in group) for group in axes)
        self.lanes = target.VECTOR_BYTES // out.dtype.itemsize
        self.tile, self.width = best_tile(self.rows, self.columns, out.dtype)
        self.nanoseconds = (
            self.batch * self.depth * _work(self.tile, self.rows, self.columns, self.lanes) / OPERATIONS_PER_NANOSECOND
        )
        is_narrow, is_transposed = self.columns <= 4 * self.width, a.strides[axes.depth[-1]] != 1
        # Read in place, a transposed `a` takes a cache line for every step, and those often crowd into few sets.
        self.packs_a = is_transposed and not is_narrow and _is_adjacent(a, axes.rows, shape)
        is_long = is_transposed and is_narrow and self.depth >= max(4 * _LONG_SUM_DEPTH, 3 * self.rows)
        self._cut_depth(_LONG_SUM_DEPTH if is_long else _BLOCK_DEPTH)
        self.is_one_panel = self._is_one_panel()
        self.is_reused = builder.is_repeated(b) and self.depth * self.columns > _TINY_ELEMENTS
        self.block_rows, self.block_columns, self.swept_columns = self._choose_blocks()
        self.strips, self.bands = -(-self.columns // self.block_columns), -(-self.rows // self.block_rows)
        self.is_prepacked = self.is_reused and self.block_rows < _FEW_ROWS and not self.is_one_panel
        self.panel_depth = self.block_depth | 1  # keeps the panels out of each other's cache sets
        if self.is_one_panel:
            self.panel_depth, self.block_columns = self.block_depth, self.columns

    def _is_one_panel(self) -> bool:
        """Whether the tile can read `b` as it lies. A ragged panel takes masked loads."""
        is_contiguous = _is_adjacent(self.b, [*self.axes.depth, *self.axes.columns], self.shape)
        return is_contiguous and 0 <= self.width - self.columns < (self.lanes if target.has("avx") else 1)

    def _tile_order(self, c: View) -> tile.Order:
        a, axes, shape = self.a, self.axes, self.shape
        if index_group(c, axes.rows, shape)[0] > 1:
            return tile.Order.ANY
        if _is_adjacent(a, axes.rows, shape):
            return tile.Order.COLUMNS
        is_by_rows = index_group(a, axes.rows, shape)[0] == 1 and _is_adjacent(a, axes.depth, shape)
        return tile.Order.ROWS if is_by_rows else tile.Order.ANY

    def _cut_depth(self, deepest: int) -> None:
        """A long sum into a small result, as in a weight's gradient, is shared out along the sum."""
        slabs, results = -(-self.depth // deepest), self.batch * self.rows * self.columns
        wanted = min(16, slabs, self.depth // (2 * min(self.rows, self.columns)), (1 << 20) // results)
        splits = 1 << wanted.bit_length() - 1 if wanted >= 4 and self.batch < 8 else 1
        self.slabs_per_split = even(slabs, splits)
        self.block_depth = min(self.depth, even(self.depth, splits * self.slabs_per_split, self.lanes))
        self.slabs = -(-self.depth // self.block_depth)
        self.splits = -(-self.slabs // self.slabs_per_split)

    def _choose_blocks(self) -> tuple[int, int, int]:
        """A block's rows and columns, and how many of the columns one sweep takes."""
        threads = int(max(1, min(pool.get_num_threads(), self.nanoseconds / _SMALLEST_ITEM_NANOSECONDS)))
        swept = _PANELS_BYTES // (self.block_depth * self.out.dtype.itemsize)
        widest = min(layout.TABLE_ROOM, swept * _SWEEPS if self.packs_a else swept)
        rows = _Cut(self.rows, self.tile.grain, layout.TABLE_ROOM, _PACKING_COST if self.packs_a else _READING_COST)
        # Where `b` comes back, as in a recurrent layer, threads do best to keep to their own rows.
        columns = _Cut(self.columns, self.width, widest, _READING_COST if self.is_reused else _PACKING_COST)
        height, width = _quickest_block(rows, columns, self.batch * self.splits, threads)
        return height, width, even(width, -(-width // swept), self.width)

    def _groups(self, view: View, *groups: Sequence[int]) -> list[tuple[int, ...]]:
        return [index_group(view, axes, self.shape) for axes in groups]

    def _packed_b(self, pack: int) -> View:
        """`b` as (batch, strip, slab, element), made once for all the products that share it."""
        b, axes = self.b, self.axes
        arguments: tuple[ir.Argument, ...] = (
            pack, *self._groups(b, axes.batch, axes.depth, axes.columns),
            self.depth, self.columns, self.block_depth, self.block_columns, self.width, self.panel_depth,
        )  # fmt: skip

        def make() -> View:
            blocks = self.batch, self.strips, self.slabs
            packed = self.builder.temporary((*blocks, self.block_columns * self.panel_depth), b.dtype)
            self.builder.launch("products.pack", b.dtype, math.prod(blocks), packed.numel / 4, [packed], b, *arguments)
            return packed

        return self.builder.prepare(b.restrided((), ()), arguments, make)

    def _a_panels(self) -> tuple[ir.Argument, ...]:
        """The tile's two tables for a packed `a`, the spacing of its panels, and how many rows they hold."""
        if not self.packs_a:
            return 0, 0, 0, layout.TABLE_ROOM
        height, size = self.tile.rows, self.out.dtype.itemsize
        spacing, count = self.block_depth * height + self.lanes, _PACKED_TILES * height
        rows = tuple((i // height * spacing + i % height) * size for i in range(count))
        return rows, tuple(range(0, self.block_depth * height * size, height * size)), spacing, count

    def _bands(
        self, items: int, bias: View | None, arguments: Callable[[int, int], Sequence[ir.Argument]]
    ) -> ir.Bands | None:
        """Bands divide what the items go through first: the batch, else the depth's splits, else the rows."""
        axis, *inner = self.axes.batch or (self.axes.depth if self.splits > 1 else self.axes.rows)
        count, views = _divided(axis, self.shape, self.out, self.a, self.b, bias)
        if self.axes.batch or self.splits > 1:
            unit = 1 if self.axes.batch else self.slabs_per_split * self.block_depth
            each, given = items // -(-count // unit), arguments(self.block_rows, 1)
            bands = ir.Bands(count, views, lambda height: (items, height // unit * each, given), unit)
            return bands if self.axes.batch or not inner else None
        is_near = (self.is_prepacked or self.is_one_panel) and self.b.numel * self.b.dtype.itemsize <= _RESIDENT_BYTES
        each, least = self.rows // count, self.rows // self.bands
        if is_near or self.depth * self.columns <= _TINY_ELEMENTS:
            least = min(least, _LOW_BAND)

        def cut(height: int) -> tuple[int, int, Sequence[ir.Argument]]:
            cuts = -(-(band := height * each) // layout.TABLE_ROOM)
            return -(-self.rows * cuts // band) * self.strips, cuts * self.strips, arguments(band, cuts)

        return ir.Bands(count, views, cut, least=-(-least // each))

    def launch(self, bias: View | None) -> None:
        builder, out, b, axes = self.builder, self.out, self.b, self.axes
        c, c_batch = out, index_group(out, axes.batch, self.shape)
        if self.splits > 1:
            partials = builder.temporary((self.splits, *out.shape), out.dtype, [0, *(axis + 1 for axis in _order(out))])
            c = partials.arranged(*range(1, len(partials.shape)))
            c_batch = index_group(partials, [*(axis + 1 for axis in axes.batch), 0], (self.splits, *self.shape))
        dtype = out.dtype.numpy
        a_batch, a_rows, a_depth = self._groups(self.a, axes.batch, axes.rows, axes.depth)
        b_batch, b_depth, b_columns = self._groups(b, axes.batch, axes.depth, axes.columns)
        pack_a, pack_b = self.packs_a and packing.address_of(self.tile.rows, True, dtype), 0
        if not self.is_one_panel:
            pack_b = packing.address_of(self.width, _is_adjacent(b, axes.columns, self.shape), dtype)
        if self.is_prepacked:
            b, pack_b = self._packed_b(pack_b), 0
            b_batch = (1, self.batch, b.strides[0])
        is_ragged = self.is_one_panel and self.columns < self.width
        functions = tile.address_of(self.tile, dtype, self._tile_order(c), is_ragged), pack_a, pack_b
        batches = c_batch, a_batch, b_batch, index_group(bias or out, axes.batch, self.shape)
        groups = *batches, index_group(c, axes.rows, self.shape), a_rows, a_depth, b_depth, b_columns

        def arguments(band_rows: int, cuts: int) -> Sequence[ir.Argument]:
            return (
                c, self.a, b, bias or 0, *functions, *groups, *self._a_panels(),
                self.swept_columns, self.rows, self.columns, self.depth,
                band_rows, cuts, self.block_columns, self.block_depth,
                self.slabs_per_split, self.width, self.panel_depth,
            )  # fmt: skip

        items = self.batch * self.splits * self.strips * self.bands
        _, *read = arguments(self.block_rows, 1)
        bands = self._bands(items, bias, arguments)
        builder.launch("products.multiply", out.dtype, items, self.nanoseconds, [c], *read, bands=bands)
        if self.splits > 1:
            builder.map(None, out.arranged(None, *range(len(out.shape))), partials, reducer=reducers.SUM)
