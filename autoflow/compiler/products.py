"""Lower sums of products, which is what matrix products and convolutions are, onto the register tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from autoflow.core import dtypes, ir
from autoflow.core.ir import View
from autoflow.kernels import layout, pool, reducers, target, tile
from autoflow.kernels.lanes import Lanes

_BLOCK_DEPTH = 256
_PANELS_BYTES = 192 << 10
"""The packed part of `b` that is swept for each row of tiles; it should sit in the second-level cache."""
_PACKED_TILES = 16
"""How many tiles' rows of `a` are packed at once, when they must be."""
_SMALLEST_ITEM_NANOSECONDS = 6000


def _product(a: Lanes, b: Lanes) -> Lanes:
    return a * b


def _even(total: int, parts: int, multiple: int = 1) -> int:
    """The size, a multiple of `multiple`, that cuts `total` into at most `parts` pieces."""
    return -(-total // (parts * multiple)) * multiple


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


def contract(builder: ir.Builder, out: View, a: View, b: View, bias: View | None = None) -> None:
    """`out` = the sum of `a * b` along the axes where `out` has size 1, plus `bias`. All have the same rank."""
    shape = [max(sizes) if min(sizes) else 0 for sizes in zip(a.shape, b.shape, strict=True)]
    axes = sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda axis: -out.strides[axis])
    kept = [axis for axis in axes if out.shape[axis] != 1]
    if bias is None and kept and b.shape[kept[-1]] == 1:
        a, b = b, a
    larger = a if a.numel > b.numel else b
    depth = sorted((axis for axis in axes if axis not in kept), key=lambda axis: -abs(larger.strides[axis]))
    rows, columns = [x for x in kept if b.shape[x] == 1], [x for x in kept if a.shape[x] == 1]
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    dtype = dtypes.computed_as(out.dtype)
    tiled = dtype.is_floating_point and rows and columns and depth and all(shape)
    if tiled and dtype is out.dtype and _group(out, columns, shape)[::2] == (1, 1):
        if bias is None or (_group(bias, columns, shape)[::2] == (1, 1) and all(bias.shape[x] == 1 for x in rows)):
            _Product(builder, out, a, b, shape, _Axes(batch, rows, columns, depth)).launch(bias)
            return
    direct = not tiled and bias is None and dtype is out.dtype
    result = (
        out
        if direct
        else builder.temporary(
            out.shape, dtype, sorted(range(len(shape)), key=[*batch, *rows, *columns, *range(len(shape))].index)
        )
    )
    if tiled:
        a, b = (x if x.dtype is dtype else builder.dense(x, dtype=dtype) for x in (a, b))
        _Product(builder, result, a, b, shape, _Axes(batch, rows, columns, depth)).launch(None)
    else:
        builder.map(_product, result, a, b, reducer=reducers.SUM)
    if bias is not None:
        builder.map(reducers.SUM.combine, out, result, bias)
    elif not direct:
        builder.copy(out, result)


class _Axes(NamedTuple):
    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


class _Product:
    """Chooses the tile and the blocks of one product. Only the blocks' depth affects rounding."""

    def __init__(self, builder: ir.Builder, out: View, a: View, b: View, shape: Sequence[int], axes: _Axes) -> None:
        self.builder, self.out, self.a, self.b, self.shape, self.axes = builder, out, a, b, shape, axes
        self.batch, self.rows, self.columns, self.depth = (math.prod(shape[axis] for axis in group) for group in axes)
        self.lanes = target.VECTOR_BYTES // out.dtype.itemsize
        self.tile = min(tile.TILES, key=self._work)
        self.width = self.tile.vectors * self.lanes
        self.nanoseconds = self.batch * self.depth * self._work(self.tile) / 6  # six vector operations in a nanosecond
        self.block_depth = (
            self.depth if self.depth <= 1.5 * _BLOCK_DEPTH else _even(self.depth, -(-self.depth // _BLOCK_DEPTH), 8)
        )
        self._split_depth()
        self._choose_blocks()

    def _work(self, shape: tile.Tile) -> float:
        columns = _even(self.columns, 1, shape.vectors * self.lanes)
        return _even(self.rows, 1, shape.rows) * columns / self.lanes / shape.efficiency

    def _split_depth(self) -> None:
        """A long sum into a small result, as in a weight's gradient, is shared out along the sum."""
        slabs, results = -(-self.depth // self.block_depth), self.batch * self.rows * self.columns
        wanted = min(16, self.depth // max(self.block_depth, 2 * min(self.rows, self.columns)), (1 << 20) // results)
        self.slabs_per_split = _even(slabs, wanted) if wanted >= 4 and self.batch < 8 else slabs
        self.splits = -(-slabs // self.slabs_per_split)

    def _choose_blocks(self) -> None:
        threads = pool.get_num_threads()
        wanted = int(min(4 * threads, self.nanoseconds / _SMALLEST_ITEM_NANOSECONDS)) // threads * threads
        pieces = max(1, -(-wanted // (self.batch * self.splits)))
        widest = min(layout.TABLE_ROOM, _PANELS_BYTES // (self.block_depth * self.out.dtype.itemsize))
        strips = -(-self.columns // max(self.width, widest // self.width * self.width))
        bands = -(-self.rows // (layout.TABLE_ROOM // self.tile.rows * self.tile.rows))
        if 2 * self.columns >= self.rows and pieces > 1:  # each thread packs columns of its own, and nobody else's
            strips = max(strips, min(pieces, self.columns // (4 * self.width)))
            strips += -strips % threads if strips > 1 else 0
            pieces = min(pieces, threads)
        bands = max(bands, -(-pieces // strips))
        self.block_columns, self.block_rows = (
            _even(self.columns, strips, self.width),
            _even(self.rows, bands, self.tile.rows),
        )
        self.strips, self.bands = -(-self.columns // self.block_columns), -(-self.rows // self.block_rows)

    def _group(self, view: View, *axes: int) -> tuple[int, ...]:
        return _group(view, axes, self.shape)

    def _packed(self) -> View:
        """All of `b` in panels, made once for every band of rows and for every product that shares it."""
        b, axes = self.b, self.axes
        groups = [self._group(b, *group) for group in (axes.batch, axes.depth, axes.columns)]
        sizes = (self.depth, self.columns, self.block_depth, self.block_columns, self.width)
        blocks = self.batch * self.strips * -(-self.depth // self.block_depth)

        def make() -> View:
            packed = self.builder.temporary((blocks, self.block_depth * self.block_columns), b.dtype)
            self.builder.launch("products.pack", b.dtype, blocks, packed.numel / 4, [packed], b, *groups, *sizes)
            return packed

        return self.builder.prepare(b.restrided((), ()), (*groups, sizes), make)

    def launch(self, bias: View | None) -> None:
        builder, out, a, b, axes = self.builder, self.out, self.a, self.b, self.axes
        c, c_batch = out, self._group(out, *axes.batch)
        if self.splits > 1:
            order = sorted(range(len(out.shape)), key=lambda axis: -out.strides[axis])
            partials = builder.temporary((self.splits, *out.shape), out.dtype, [0, *(axis + 1 for axis in order)])
            c = partials.arranged(*range(1, len(partials.shape)))
            c_batch = _group(partials, [*(axis + 1 for axis in axes.batch), 0], (self.splits, *self.shape))
        b_batch, is_packed = self._group(b, *axes.batch), self.bands > 2
        if is_packed:
            b = self._packed()
            b_batch = (1, self.batch, b.numel // self.batch)
        a_depth = self._group(a, *axes.depth)
        # Read in place, elements a multiple of a kilobyte apart would crowd into a few cache sets.
        packs_a = abs(a_depth[-1]) * a.dtype.itemsize >= 1024 and self._group(a, *axes.rows)[-1] == 1
        builder.launch(
            "products.multiply", out.dtype, self.batch * self.splits * self.strips * self.bands, self.nanoseconds,
            [c], a, b, bias or 0, tile.address_of(self.tile, out.dtype.numpy),
            c_batch, self._group(a, *axes.batch), b_batch, self._group(bias or out, *axes.batch),
            self._group(c, *axes.rows), self._group(a, *axes.rows), a_depth,
            self._group(self.b, *axes.depth), self._group(self.b, *axes.columns),
            self.rows, self.columns, self.depth, self.block_rows, self.block_columns, self.block_depth,
            self.slabs_per_split, self.tile.rows, self.width,
            bias is not None, is_packed, packs_a * _PACKED_TILES * self.tile.rows,
        )  # fmt: skip
        if self.splits > 1:
            builder.map(None, out.arranged(None, *range(len(out.shape))), partials, reducer=reducers.SUM)
