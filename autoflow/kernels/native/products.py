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
    prefetch,
    splat,
    store,
    swap_denormal_mode,
    transpose_square,
)
from autoflow.kernels.pages import LINE_BYTES

_LINES = 8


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


@helper
def _is_run(table: Words, count: int) -> bool:
    strays = 0
    for i in range(count):
        strays |= table[i] - table[0] - i
    return strays == 0


@helper
def _copy_lines(out: Elements, source: Elements, down: Words, depth: int, count: int, width: int, spacing: int) -> None:
    """`_pack` for a source whose columns are adjacent. A few lines at a time keep both sides within the cache."""
    lanes = lane_count(out)
    for top in range(0, depth, _LINES):
        bottom, panel = min(depth, top + _LINES), out
        for k in range(bottom, min(depth, bottom + _LINES)):
            for j in range(0, count, LINE_BYTES // itemsize(out)):
                prefetch(source + (down[k] + j))
        for left in range(0, count, width):
            for j in range(left, left + width, lanes):
                for k in range(top, bottom):
                    store(panel + (k * width + j - left), load(source + (down[k] + j), count - j), lanes)
            panel = panel + spacing


@helper
def _pack(
    out: Elements, source: Elements, down: Words, depth: int, across: Words, count: int, width: int, spacing: int
) -> None:
    """Copy `source[down[k] + across[j]]` into panels of `width` values of j, which start `spacing` apart.

    A width of less than one vector spills that far past its panel.
    """
    lanes = lane_count(out)
    if _is_run(across, count):
        _copy_lines(out, source + across[0], down, depth, count, width, spacing)
        return
    squares = depth // lanes * lanes if _is_run(down, depth) else 0
    for left in range(0, count, width):
        for j in range(0, width, lanes):
            panel, columns = out + (left // width * spacing + j), across + (left + j)
            filled = min(lanes, count - left - j)
            transposed = squares if filled == lanes else 0
            for k in range(0, transposed, lanes):
                transpose_square(panel + k * width, width, source + down[k], columns)
            for k in range(transposed, depth):
                store(panel + k * width, splat(out, 0), lanes)
            for i in range(filled):
                for k in range(transposed, depth):
                    panel[k * width + i] = source[down[k] + columns[i]]


@kernel
def pack(
    begin: int, end: int, scratch: Words,
    out: Elements, b: Elements, b_batch: Words, b_depth: Words, b_columns: Words,
    depth: int, columns: int, block_depth: int, block_columns: int, width: int, spacing: int,
) -> int:  # fmt: skip
    """Pack a whole operand, one block per item, in the order in which `multiply` reads it."""
    down, across = scratch, scratch + TABLE
    slabs, strips = -(-depth // block_depth), -(-columns // block_columns)
    for item in range(begin, end):
        top, left = item % slabs * block_depth, item // slabs % strips * block_columns
        height, count = min(block_depth, depth - top), min(block_columns, columns - left)
        _offsets(down, b_depth, top, height, 1)
        _offsets(across, b_columns, left, count, 1)
        source = b + _offset(b_batch, item // (slabs * strips))
        _pack(out + item * (block_columns // width) * spacing, source, down, height, across, count, width, spacing)
    return 0


@kernel
def multiply(
    begin: int, end: int, scratch: Words,
    c: Elements, a: Elements, b: Elements, bias: Elements, tile: int,
    c_batch: Words, a_batch: Words, b_batch: Words, bias_batch: Words,
    c_rows: Words, a_rows: Words, a_depth: Words, b_depth: Words, b_columns: Words,
    rows: int, columns: int, depth: int, block_rows: int, block_columns: int, block_depth: int,
    slabs_per_split: int, width: int, has_bias: int, b_is_packed: int,
) -> int:  # fmt: skip
    """c = a @ b + bias, one block of c per item.

    The depth is cut into slabs. If these fall into several splits, each has a `c` of its own along `c_batch`.
    """
    mode, size, spacing = swap_denormal_mode(FLUSH_DENORMALS), itemsize(c), block_depth * width
    a_table, c_table, steps = scratch, scratch + TABLE, scratch + 2 * TABLE
    down, across, panels = scratch + 3 * TABLE, scratch + 4 * TABLE, pointer_like(c, scratch + 5 * TABLE)
    bands, strips, slabs = -(-rows // block_rows), -(-columns // block_columns), -(-depth // block_depth)
    splits = -(-slabs // slabs_per_split)
    for item in range(begin, end):
        result, band, strip = item // (bands * strips), item // strips % bands, item % strips
        batch, first_slab = result // splits, result % splits * slabs_per_split
        top, left = band * block_rows, strip * block_columns
        height, count = min(block_rows, rows - top), min(block_columns, columns - left)
        a_start, b_start = a + _offset(a_batch, batch), b + _offset(b_batch, batch)
        c_start = c + (_offset(c_batch, result) + left)
        _offsets(c_table, c_rows, top, height, size)
        _offsets(a_table, a_rows, top, height, size)
        for slab in range(first_slab, min(slabs, first_slab + slabs_per_split)):
            first, adds = slab * block_depth, slab - first_slab
            deep = min(block_depth, depth - first)
            start = bias + (_offset(bias_batch, batch) + left) if has_bias and slab == 0 else pointer_like(c, 0)
            if b_is_packed:
                panels = b_start + (strip * slabs + slab) * block_depth * block_columns
            else:
                _offsets(down, b_depth, first, deep, 1)
                _offsets(across, b_columns, left, count, 1)
                _pack(panels, b_start, down, deep, across, count, width, spacing)
            _offsets(steps, a_depth, first, deep, size)
            call(tile, a_start, a_table, steps, deep, panels, block_depth, c_start, c_table, height, count, start, adds)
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
    rows: int, channels: int, depth: int, block_rows: int, block_depth: int, share: int, split_stride: int,
) -> int:  # fmt: skip
    """c[i, j] = sum(a[i, k, j] * b[k, j]) + bias[j], with j adjacent in all: a depthwise convolution.

    One item is a block of rows, for `share` of the depth. Each share has a `c` of its own. A null `bias` is zero.
    """
    mode, bands = swap_denormal_mode(FLUSH_DENORMALS), -(-rows // block_rows)
    a_table, c_table, a_steps, b_steps = scratch, scratch + TABLE, scratch + 2 * TABLE, scratch + 3 * TABLE
    for item in range(begin, end):
        start, top = item // bands * share, item % bands * block_rows
        height, stop, result = min(block_rows, rows - top), min(depth, start + share), c + item // bands * split_stride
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
