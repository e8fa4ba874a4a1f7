"""The loop nest around a fused body."""

from autoflow.kernels.native.compilation import Remaining, Words, helper, kernel
from autoflow.kernels.native.simd import call, swap_denormal_mode

_OWN_SCRATCH = 1024
_FLUSH_RESULTS = 0x8000
"""Denormal operands are not read as zero, as they are in products: decoding float16 needs them."""


@helper
def unravel(position: Words, index: int, sizes: Words, rank: int) -> None:
    for axis in range(rank - 1, -1, -1):
        position[axis] = 0
        if index:
            index, position[axis] = index // sizes[axis], index % sizes[axis]


@helper
def advance(position: Words, sizes: Words, rank: int) -> None:
    for axis in range(rank - 1, -1, -1):
        position[axis] += 1
        if position[axis] < sizes[axis]:
            return
        position[axis] = 0


@kernel
def blocks(
    begin: int, end: int, scratch: Words,
    body: int, flushes: int, operands: int, rank: int, sizes: Words, strides: Words,
    rows: int, columns: int, block_rows: int, block_columns: int, bases: Remaining,
) -> int:  # fmt: skip
    """Call `body` on each block of a grid whose last two axes count blocks of rows and of columns.

    `strides` has one line of `operands` byte strides per axis of the grid, then one for rows and one for columns.
    """
    addresses, position = scratch, scratch + operands
    row_strides = strides + rank * operands
    mode = swap_denormal_mode(_FLUSH_RESULTS) if flushes else 0
    unravel(position, begin, sizes, rank)
    for _ in range(begin, end):
        for i in range(operands):
            address = bases[i]
            for axis in range(rank):
                address += position[axis] * strides[axis * operands + i]
            addresses[i] = address
        height = min(block_rows, rows - position[rank - 2] * block_rows)
        width = min(block_columns, columns - position[rank - 1] * block_columns)
        call(body, addresses, row_strides, row_strides + operands, height, width, scratch + _OWN_SCRATCH)
        advance(position, sizes, rank)
    if flushes:
        swap_denormal_mode(mode)
    return 0
