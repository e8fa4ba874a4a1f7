"""Blocking and packing around the register tile.

A product's indices fall into four groups: batch, rows, columns and depth. Each group may span several
axes, and is described to a kernel as `[rank, *sizes, *strides]`, once per operand that it indexes.
"""

from typing import Any

from autoflow.kernels.lanes import fma
from autoflow.kernels.layout import TABLE
from autoflow.kernels.native.compilation import Elements, Words, helper, kernel
from autoflow.kernels.native.loops import advance, unravel
from autoflow.kernels.native.simd import (
    FLUSH_DENORMALS,
    address,
    call,
    itemsize,
    lane_count,
    lanewise,
    load,
    pointer_like,
    splat,
    store,
    swap_denormal_mode,
)


@helper
def _offsets(table: Words, group: Words, first: int, count: int, scale: int) -> None:
    """Tabulate the offsets of `count` consecutive indices of a group."""
    rank, sizes = group[0], group + 1
    strides, position = sizes + rank, table + (TABLE - rank)
    unravel(position, first, sizes, rank)
    done, step = 0, strides[rank - 1] * scale
    while done < count:
        offset = 0
        for axis in range(rank):
            offset += position[axis] * strides[axis] * scale
        run = min(count - done, sizes[rank - 1] - position[rank - 1])
        for i in range(run):
            table[done + i] = offset + i * step
        done += run
        position[rank - 1] = sizes[rank - 1] - 1
        advance(position, sizes, rank)


@helper
def _offset(group: Words, index: int) -> int:
    rank, offset = group[0], 0
    for axis in range(rank, 0, -1):
        offset += index % group[axis] * group[rank + axis]
        index //= group[axis]
    return offset


@kernel
def pack(
    begin: int, end: int, scratch: Words,
    out: Elements, b: Elements, pack_b: int, b_batch: Words, b_depth: Words, b_columns: Words,
    depth: int, columns: int, block_depth: int, block_columns: int, width: int, panel_depth: int,
) -> int:  # fmt: skip
    """Pack a whole operand, one block per item, in the order in which `multiply` reads it."""
    down, across = scratch, scratch + TABLE
    slabs, strips = -(-depth // block_depth), -(-columns // block_columns)
    for item in range(begin, end):
        first, left = item % slabs * block_depth, item // slabs % strips * block_columns
        deep, count = min(block_depth, depth - first), min(block_columns, columns - left)
        _offsets(down, b_depth, first, deep, itemsize(b))
        _offsets(across, b_columns, left, count, itemsize(b))
        panels, source = out + item * block_columns * panel_depth, b + _offset(b_batch, item // (slabs * strips))
        call(pack_b, panels, source, down, deep, across, count, width * panel_depth)
    return 0


@kernel
def multiply(
    begin: int, end: int, scratch: Words,
    c: Elements, a: Elements, b: Elements, bias: Elements, tile: int, pack_a: int, pack_b: int,
    c_batch: Words, a_batch: Words, b_batch: Words, bias_batch: Words,
    c_rows: Words, a_rows: Words, a_depth: Words, b_depth: Words, b_columns: Words,
    packed_rows: Words, packed_steps: Words, a_spacing: int, swept_rows: int, swept_columns: int,
    rows: int, columns: int, depth: int, band_rows: int, cuts: int, block_columns: int, block_depth: int,
    slabs_per_split: int, width: int, panel_depth: int,
) -> int:  # fmt: skip
    """c = a @ b + bias, one block of c per item. A null `bias` is zero.

    Every `band_rows` rows are cut into so many blocks. The depth is cut into slabs.
    If these fall into several splits, each has a `c` of its own along `c_batch`.
    Without `pack_b`, b is packed already. Without `pack_a`, a is read in place, and else through the `packed` tables.
    """
    mode, size = swap_denormal_mode(FLUSH_DENORMALS), itemsize(c)
    a_table, c_table, steps = scratch, scratch + TABLE, scratch + 2 * TABLE
    down, across, panels = scratch + 3 * TABLE, scratch + 4 * TABLE, pointer_like(c, scratch + 5 * TABLE)
    a_panels = panels + block_columns * panel_depth
    bands, strips, slabs = -(-rows * cuts // band_rows), -(-columns // block_columns), -(-depth // block_depth)
    splits = -(-slabs // slabs_per_split)
    for item in range(begin, end):
        result, band, strip = item // (bands * strips), item // strips % bands, item % strips
        batch, first_slab = result // splits, result % splits * slabs_per_split
        top, left = band * band_rows // cuts, strip * block_columns
        height, count = min((band + 1) * band_rows // cuts, rows) - top, min(block_columns, columns - left)
        a_start, b_start = a + _offset(a_batch, batch), b + _offset(b_batch, batch)
        c_start, bias_start = c + (_offset(c_batch, result) + left), bias + (_offset(bias_batch, batch) + left)
        _offsets(c_table, c_rows, top, height, size)
        _offsets(a_table, a_rows, top, height, size)
        for slab in range(first_slab, min(slabs, first_slab + slabs_per_split)):
            deep = min(block_depth, depth - slab * block_depth)
            _offsets(steps, a_depth, slab * block_depth, deep, size)
            if pack_b:
                _offsets(down, b_depth, slab * block_depth, deep, size)
                _offsets(across, b_columns, left, count, size)
                call(pack_b, panels, b_start, down, deep, across, count, width * panel_depth)
            else:
                panels = b_start + (strip * slabs + slab) * block_columns * panel_depth
            for i in range(0, height, swept_rows):
                tall, source, starts, offsets = min(swept_rows, height - i), a_start, a_table + i, steps
                if pack_a:
                    call(pack_a, a_panels, source, offsets, deep, starts, tall, a_spacing)
                    source, starts, offsets = a_panels, packed_rows, packed_steps
                for j in range(0, count, swept_columns):
                    wide, added = (
                        min(swept_columns, count - j),
                        address(bias_start + j) if address(bias) and not slab else 0,
                    )
                    call(
                        tile, source, starts, offsets, deep, panels + j * panel_depth, panel_depth,
                        c_start + j, c_table + i, tall, wide, added, slab - first_slab,
                    )  # fmt: skip
    swap_denormal_mode(mode)
    return 0


_multiply_add = lanewise(fma)


@helper
def _four_sums(sources: Any, b: Elements, a_steps: Words, b_steps: Words, depth: int, j: int, rest: int) -> Any:
    first = second = third = fourth = splat(b, 0)
    for k in range(depth):
        factor, at = load(b + (b_steps[k] + j), rest), a_steps[k] + j
        first = _multiply_add(load(sources[0] + at, rest), factor, first)
        second = _multiply_add(load(sources[1] + at, rest), factor, second)
        third = _multiply_add(load(sources[2] + at, rest), factor, third)
        fourth = _multiply_add(load(sources[3] + at, rest), factor, fourth)
    return first, second, third, fourth


@kernel
def multiply_lanewise(
    begin: int, end: int, scratch: Words,
    c: Elements, a: Elements, b: Elements, bias: Elements,
    c_rows: Words, a_rows: Words, a_depth: Words, b_depth: Words,
    rows: int, channels: int, depth: int, block_depth: int, share: int, split_stride: int, band_rows: int, cuts: int,
) -> int:  # fmt: skip
    """c[i, j] = sum(a[i, k, j] * b[k, j]) + bias[j], with j adjacent in all: a depthwise convolution.

    One item is a block of rows, for `share` of the depth. Each share has a `c` of its own. A null `bias` is zero.
    """
    mode, bands = swap_denormal_mode(FLUSH_DENORMALS), -(-rows * cuts // band_rows)
    a_table, c_table, a_steps, b_steps = scratch, scratch + TABLE, scratch + 2 * TABLE, scratch + 3 * TABLE
    for item in range(begin, end):
        start, top = item // bands * share, item % bands * band_rows // cuts
        height = min((item % bands + 1) * band_rows // cuts, rows) - top
        stop, result = min(depth, start + share), c + item // bands * split_stride
        _offsets(c_table, c_rows, top, height, 1)
        _offsets(a_table, a_rows, top, height, 1)
        for first in range(start, stop, block_depth):
            deep = min(block_depth, stop - first)
            _offsets(a_steps, a_depth, first, deep, 1)
            _offsets(b_steps, b_depth, first, deep, 1)
            for i in range(0, height, 4):
                four = i, min(i + 1, height - 1), min(i + 2, height - 1), min(i + 3, height - 1)
                sources = a + a_table[four[0]], a + a_table[four[1]], a + a_table[four[2]], a + a_table[four[3]]
                for j in range(0, channels, lane_count(c)):
                    rest = channels - j
                    totals = _four_sums(sources, b, a_steps, b_steps, deep, j, rest)
                    offset = load(bias + j, rest) if start == 0 and address(bias) else splat(c, 0)
                    for row in range(min(4, height - i)):
                        place = result + (c_table[i + row] + j)
                        store(place, totals[row] + (offset if first == start else load(place, rest)), rest)
    swap_denormal_mode(mode)
    return 0
