"""Make one list of calls for each matrix of a batch. `compiler.routines` writes the list."""

from autoflow.kernels.layout import CALL_WORDS, TABLE
from autoflow.kernels.native.compilation import Remaining, Words, kernel
from autoflow.kernels.native.loops import unravel
from autoflow.kernels.native.simd import FLUSH_DENORMALS, address, call, swap_denormal_mode


@kernel
def run(
    begin: int, end: int, scratch: Words,
    calls: Words, starts: Words, tables: Words,
    rank: int, sizes: Words, operands: int, strides: Words, bases: Remaining,
) -> int:  # fmt: skip
    """A call is a function and its arguments, each as a slot and an offset from the address in that slot.

    The slots hold zero, the free scratch, `tables`, and then each operand's matrix for the item.
    The items form a grid of `sizes`. Its last axis counts the parts of the list, which begin at `starts`.
    `strides` has one line of `operands` byte strides for each other axis.
    """
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    w, slots = scratch, scratch + CALL_WORDS
    position = slots + (3 + operands)
    slots[0], slots[1], slots[2] = 0, address(scratch + TABLE), address(tables)
    for item in range(begin, end):
        unravel(position, item, sizes, rank)
        for i in range(operands):
            slots[3 + i] = bases[i]
            for axis in range(rank - 1):
                slots[3 + i] += position[axis] * strides[axis * operands + i]
        part = position[rank - 1]
        for number in range(starts[part], starts[part + 1]):
            pairs = calls + 2 * CALL_WORDS * number
            for i in range(CALL_WORDS):
                w[i] = slots[pairs[2 * i]] + pairs[2 * i + 1]
            call(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12])
    swap_denormal_mode(mode)
    return 0
