"""Blocking and packing around the register tile.

A product's indices fall into four groups: batch, rows, columns and depth. Each group may span several
axes, and is described to a kernel as `[rank, *sizes, *strides]`, once per operand that it indexes.
"""

from autoflow.kernels.layout import TABLE
from autoflow.kernels.native.compilation import Elements, Words, helper, kernel
from autoflow.kernels.native.loops import advance, unravel
from autoflow.kernels.native.simd import (
    FLUSH_DENORMALS,
    call,
    itemsize,
    lane_count,
    load,
    pointer_like,
    splat,
    store,
    swap_denormal_mode,
    transpose_square,
)

_TABLES = 6
"""Scratch holds this many tables of offsets, and then the packed blocks."""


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
def _pack(out: Elements, source: Elements, down: Words, depth: int, across: Words, count: int, width: int) -> None:
    """Copy `source[down[k] + across[j]]` into panels of `width` values of j, each line padded to whole vectors."""
    lanes = lane_count(out)
    pitch = -(-width // lanes) * lanes
    if _is_run(across, count):
        for k in range(depth):
            line, panel = source + (down[k] + across[0]), out + k * pitch
            for left in range(0, count, width):
                for j in range(0, pitch, lanes):
                    store(panel + j, load(line + (left + j), count - left - j), lanes)
                panel = panel + depth * pitch
        return
    squares = depth // lanes * lanes if _is_run(down, depth) else 0
    for left in range(0, count, width):
        for j in range(0, pitch, lanes):
            panel, columns = out + (left // width * depth * pitch + j), across + (left + j)
            filled = min(lanes, count - left - j)
            transposed = squares if filled == lanes else 0
            for k in range(0, transposed, lanes):
                transpose_square(panel + k * pitch, pitch, source + down[k], columns)
            for k in range(transposed, depth):
                store(panel + k * pitch, splat(out, 0), lanes)
                for i in range(filled):
                    panel[k * pitch + i] = source[down[k] + columns[i]]


@kernel
def pack(
    begin: int, end: int, scratch: Words,
    out: Elements, b: Elements, b_batch: Words, b_depth: Words, b_columns: Words,
    depth: int, columns: int, block_depth: int, block_columns: int, width: int,
) -> int:  # fmt: skip
    """Pack all of `b`, one block per item, in the order in which `multiply` reads it."""
    down, across = scratch, scratch + TABLE
    slabs, strips = -(-depth // block_depth), -(-columns // block_columns)
    for item in range(begin, end):
        top, left = item % slabs * block_depth, item // slabs % strips * block_columns
        height, count = min(block_depth, depth - top), min(block_columns, columns - left)
        _offsets(down, b_depth, top, height, 1)
        _offsets(across, b_columns, left, count, 1)
        source = b + _offset(b_batch, item // (slabs * strips))
        _pack(out + item * block_depth * block_columns, source, down, height, across, count, width)
    return 0


@kernel
def multiply(
    begin: int, end: int, scratch: Words,
    c: Elements, a: Elements, b: Elements, bias: Elements, tile: int,
    c_batch: Words, a_batch: Words, b_batch: Words, bias_batch: Words,
    c_rows: Words, a_rows: Words, a_depth: Words, b_depth: Words, b_columns: Words,
    rows: int, columns: int, depth: int, block_rows: int, block_columns: int, block_depth: int,
    slabs_per_split: int, tile_rows: int, width: int, has_bias: int, b_is_packed: int, packs_a: int,
) -> int:  # fmt: skip
    """c = a @ b + bias, one block of c per item. With `packs_a`, rows of `a` are packed, that many at a time.

    The depth is cut into slabs. If these fall into several splits, each has a `c` of its own along `c_batch`.
    """
    mode, size = swap_denormal_mode(FLUSH_DENORMALS), itemsize(c)
    a_table, c_table, steps = scratch, scratch + TABLE, scratch + 2 * TABLE
    down, across, a_source = scratch + 3 * TABLE, scratch + 4 * TABLE, scratch + 5 * TABLE
    b_packed = pointer_like(c, scratch + _TABLES * TABLE)
    a_packed = b_packed + block_depth * block_columns
    a_pitch = -(-tile_rows // lane_count(c)) * lane_count(c)
    bands, strips, slabs = -(-rows // block_rows), -(-columns // block_columns), -(-depth // block_depth)
    splits = -(-slabs // slabs_per_split)
    for item in range(begin, end):
        result, strip = item // (bands * strips), item // bands % strips
        batch, first_slab = result // splits, result % splits * slabs_per_split
        top, left = item % bands * block_rows, strip * block_columns
        height, count = min(block_rows, rows - top), min(block_columns, columns - left)
        a_start, b_start = a + _offset(a_batch, batch), b + _offset(b_batch, batch)
        c_start = c + (_offset(c_batch, result) + left)
        _offsets(c_table, c_rows, top, height, size)
        _offsets(a_source if packs_a else a_table, a_rows, top, height, 1 if packs_a else size)
        for slab in range(first_slab, min(slabs, first_slab + slabs_per_split)):
            first, adds = slab * block_depth, slab - first_slab
            deep = min(block_depth, depth - first)
            start = bias + (_offset(bias_batch, batch) + left) if has_bias and slab == 0 else pointer_like(c, 0)
            panels = b_packed
            if b_is_packed:
                panels = b_start + (strip * slabs + slab) * block_depth * block_columns
            else:
                _offsets(down, b_depth, first, deep, 1)
                _offsets(across, b_columns, left, count, 1)
                _pack(panels, b_start, down, deep, across, count, width)
            if not packs_a:
                _offsets(steps, a_depth, first, deep, size)
                call(tile, a_start, a_table, steps, deep, panels, c_start, c_table, height, count, start, adds)
                continue
            _offsets(down, a_depth, first, deep, 1)
            for k in range(deep):
                steps[k] = k * a_pitch * size
            for i in range(packs_a):
                a_table[i] = (i // tile_rows * deep * a_pitch + i % tile_rows) * size
            for i in range(0, height, packs_a):
                some = min(packs_a, height - i)
                _pack(a_packed, a_start, down, deep, a_source + i, some, tile_rows)
                call(tile, a_packed, a_table, steps, deep, panels, c_start, c_table + i, some, count, start, adds)
    swap_denormal_mode(mode)
    return 0
