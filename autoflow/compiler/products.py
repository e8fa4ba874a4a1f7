"""Lower sums of products, which is what matrix products and convolutions are, onto the register tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.kernels import layout, pool, reducers, target, tile
from autoflow.kernels.lanes import Lanes

_BLOCK_DEPTH = 900
_LONG_SUM_DEPTH = 128
"""In a long sum into a small result, adding to that is cheap, and shallow slabs stay in the first-level cache."""
_PANELS_BYTES = 128 << 10
"""The packed part of `b` that is swept for each row of tiles; it should sit in the second-level cache."""
_PACKED_TILES = 16
"""How many tiles' rows of `a` make one item of packing."""
_TINY_ELEMENTS = 1024
"""So little of `b` is quicker to pack again than to fetch from another core."""
_LANEWISE_DEPTH = 64
_CROWDED_BYTES = 256
OPERATIONS_PER_NANOSECOND = 6
_SMALLEST_ITEM_NANOSECONDS = 6000


def _product(a: Lanes, b: Lanes) -> Lanes:
    return a * b


def even(total: int, parts: int, multiple: int = 1) -> int:
    """The size, a multiple of `multiple`, that cuts `total` into at most `parts` pieces."""
    return -(-total // (parts * multiple)) * multiple


def _work(shape: tile.Tile, rows: int, columns: int, lanes: int) -> float:
    """Vector operations per step of depth, counting those wasted at the edges."""
    return even(rows, 1, shape.rows) * even(columns, 1, shape.vectors * lanes) / lanes / shape.efficiency


def best_tile(rows: int, columns: int, dtype: dtypes.DType) -> tuple[tile.Tile, int]:
    """The quickest tile for a result, and its width in elements."""
    lanes = target.VECTOR_BYTES // dtype.itemsize
    best = min(tile.TILES, key=lambda shape: _work(shape, rows, columns, lanes))
    return best, best.vectors * lanes


def _group(view: View, axes: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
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
    rank, _, stride, *_ = _group(view, axes, shape)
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
        _group(view, group, shape) for view, group in ((c, axes.rows), (a, axes.rows), (a, axes.depth), (b, axes.depth))
    ]
    builder.launch(
        "products.multiply_lanewise", out.dtype, splits * -(-rows // block_rows), rows * channels * depth / 16,
        [c], a, b, bias or 0, *groups, rows, channels, depth, block_rows, _LANEWISE_DEPTH, share, partials.strides[0],
    )  # fmt: skip
    if splits > 1:
        builder.map(None, out.arranged(None, *range(len(out.shape))), partials, reducer=reducers.SUM)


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
        self.is_narrow = self.columns <= 4 * self.width
        is_transposed = a.strides[axes.depth[-1]] != 1
        is_long = is_transposed and self.is_narrow and self.depth >= max(4 * _LONG_SUM_DEPTH, 3 * self.rows)
        self.slabs = -(-self.depth // (_LONG_SUM_DEPTH if is_long else _BLOCK_DEPTH))
        self.block_depth = self.depth if self.slabs == 1 else even(self.depth, self.slabs, self.lanes)
        self.slabs = -(-self.depth // self.block_depth)
        self.is_reused = builder.is_repeated(b)
        self._split_depth()
        self._choose_blocks()

    def _split_depth(self) -> None:
        """A long sum into a small result, as in a weight's gradient, is shared out along the sum."""
        results = self.batch * self.rows * self.columns
        wanted = min(16, self.slabs, self.depth // (2 * min(self.rows, self.columns)), (1 << 20) // results)
        wanted = 1 << max(wanted, 1).bit_length() - 1
        self.slabs_per_split = even(self.slabs, wanted) if wanted >= 4 and self.batch < 8 else self.slabs
        self.splits = -(-self.slabs // self.slabs_per_split)

    def _choose_blocks(self) -> None:
        threads, panels = pool.get_num_threads(), -(-self.columns // self.width)
        wanted = int(min(4 * threads, self.nanoseconds / _SMALLEST_ITEM_NANOSECONDS)) // threads * threads
        pieces = max(1, -(-wanted // (self.batch * self.splits)))
        widest = min(layout.TABLE_ROOM, _PANELS_BYTES // (self.block_depth * self.out.dtype.itemsize))
        strips = -(-panels // max(1, widest // self.width))
        bands = -(-self.rows // (layout.TABLE_ROOM // self.tile.rows * self.tile.rows))
        size = self.depth * self.columns * self.out.dtype.itemsize
        if self.is_reused and size <= 2 * _PANELS_BYTES:
            # As in a recurrent layer: b stays in every thread's cache, and each keeps to its own rows.
            pieces = min(pieces, threads) * strips
        elif 2 * self.columns >= self.rows and pieces > 1 and panels >= 4 * threads:
            # Each thread packs columns of its own, and nobody else's.
            strips, pieces = even(strips, 1, threads), 1
        bands = even(max(bands, -(-pieces // strips)), 1, threads if pieces > 1 else 1)
        self.block_columns = even(self.columns, strips, self.width)
        self.block_rows = even(self.rows, bands, self.tile.rows)
        self.strips, self.bands = -(-self.columns // self.block_columns), -(-self.rows // self.block_rows)

    def _groups(self, view: View, *groups: Sequence[int]) -> list[tuple[int, ...]]:
        return [_group(view, axes, self.shape) for axes in groups]

    def _packed(self, view: View, across: Sequence[int], block: int, width: int, spacing: int) -> View:
        """An operand as (batch, block, slab, panel, element), made once for all the products that share it."""
        count, groups = math.prod(self.shape[axis] for axis in across), (self.axes.batch, self.axes.depth, across)
        arguments: tuple[ir.Argument, ...]
        arguments = (*self._groups(view, *groups), self.depth, count, self.block_depth, block, width, spacing)

        def make() -> View:
            shape = (self.batch, -(-count // block), self.slabs, block // width, spacing)
            packed = self.builder.temporary(shape, view.dtype)
            self.builder.launch(
                "products.pack", view.dtype, math.prod(shape[:3]), packed.numel / 4, [packed], view, *arguments
            )
            return packed

        return self.builder.prepare(view.restrided((), ()), arguments, make)

    def _left(self) -> tuple[View, list[tuple[int, ...]]]:
        """`a`, and its groups. Transposed, it is packed first: elements kilobytes apart crowd into few cache sets."""
        a, axes, height = self.a, self.axes, self.tile.rows
        groups = self._groups(a, axes.batch, axes.rows, axes.depth)
        crowded = groups[2][-1] * a.dtype.itemsize % _CROWDED_BYTES == 0
        spills_back = height > self.lanes and height % self.lanes
        if not crowded or spills_back or groups[1][-1] != 1 or self.is_narrow:
            return a, groups
        packed = self._packed(a, axes.rows, _PACKED_TILES * height, height, self.block_depth * height + self.lanes)
        (batch, blocks, slabs, tiles, _), (to_batch, to_block, to_slab, to_tile, _) = packed.shape, packed.strides
        rows = (3, blocks, tiles, height, to_block, to_tile, 1)
        return packed, [(1, batch, to_batch), rows, (2, slabs, self.block_depth, to_slab, height)]

    def launch(self, bias: View | None) -> None:
        builder, out, b, axes = self.builder, self.out, self.b, self.axes
        c, c_batch = out, _group(out, axes.batch, self.shape)
        if self.splits > 1:
            partials = builder.temporary((self.splits, *out.shape), out.dtype, [0, *(axis + 1 for axis in _order(out))])
            c = partials.arranged(*range(1, len(partials.shape)))
            c_batch = _group(partials, [*(axis + 1 for axis in axes.batch), 0], (self.splits, *self.shape))
        a, (a_batch, a_rows, a_depth) = self._left()
        b_batch, b_depth, b_columns = self._groups(b, axes.batch, axes.depth, axes.columns)
        if is_packed := (self.bands > 2 or self.is_reused) and self.depth * self.columns > _TINY_ELEMENTS:
            b = self._packed(b, axes.columns, self.block_columns, self.width, self.block_depth * self.width)
            b_batch = (1, self.batch, b.strides[0])
        builder.launch(
            "products.multiply", out.dtype, self.batch * self.splits * self.strips * self.bands, self.nanoseconds,
            [c], a, b, bias or 0, tile.address_of(self.tile, out.dtype.numpy),
            c_batch, a_batch, b_batch, _group(bias or out, axes.batch, self.shape),
            _group(c, axes.rows, self.shape), a_rows, a_depth, b_depth, b_columns,
            self.rows, self.columns, self.depth, self.block_rows, self.block_columns, self.block_depth,
            self.slabs_per_split, self.width, bias is not None, is_packed,
        )  # fmt: skip
        if self.splits > 1:
            builder.map(None, out.arranged(None, *range(len(out.shape))), partials, reducer=reducers.SUM)
