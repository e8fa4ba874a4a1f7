"""Gathers and scatters with an index for every element, over any strides.

`axes` holds four words for each of `rank` axes, innermost first: its size, and its stride in the indexed
array, in the indices and in the values.
"""

from typing import Any

from autoflow.kernels.native.compilation import Elements, Words, helper, kernel

_SET, _SUM, _PRODUCT, _MAX = range(4)


@helper
def _offsets(axes: Words, rank: int, row: int) -> tuple[int, int, int]:
    """Where a row of the innermost axis starts in each array."""
    indexed = index = value = 0
    for axis in range(4, 4 * rank, 4):
        place = row
        if axis + 4 < 4 * rank:
            row, place = divmod(row, axes[axis])
        indexed += place * axes[axis + 1]
        index += place * axes[axis + 2]
        value += place * axes[axis + 3]
    return indexed, index, value


@kernel
def gather(
    begin: int, end: int, scratch: Words, out: Elements, x: Elements, indices: Words, axes: Words, rank: int, step: int
) -> int:
    """Each element of the contiguous `out` is `step * index` past its own place in `x`. One item is an element."""
    size, x_stride, index_stride = axes[0], axes[1], axes[2]
    row, left = divmod(begin, size)
    while begin < end:
        x_start, index_start, _ = _offsets(axes, rank, row)
        source, chosen = x + (x_start + left * x_stride), indices + (index_start + left * index_stride)
        target, count = out + begin, min(size - left, end - begin)
        if index_stride:
            for j in range(count):
                target[j] = source[j * x_stride + chosen[j * index_stride] * step]
        else:
            source = source + chosen[0] * step
            for j in range(count):
                target[j] = source[j * x_stride]
        begin, row, left = begin + count, row + 1, 0
    return 0


@helper
def _combine(mode: int, target: Elements, value: Any) -> None:
    if mode == _SET:
        target[0] = value
    elif mode == _SUM:
        target[0] += value
    elif mode == _PRODUCT:
        target[0] *= value
    elif value != value or (value > target[0] if mode == _MAX else value < target[0]):
        target[0] = value


@kernel
def scatter(
    begin: int, end: int, scratch: Words,
    x: Elements, values: Elements, indices: Words, axes: Words, rank: int, span: int, mode: int,
    count: int, x_step: int, index_step: int, value_step: int,
) -> int:  # fmt: skip
    """Combine values with the places in `x` that their indices name, in order along the scattered axis.

    That axis, of `count` places, is not among `axes`. One item is `span` places of the innermost of
    those, so no two items meet. The modes from 0 are set, sum, product, maximum and minimum.
    """
    size, x_stride, index_stride, value_stride = axes[0], axes[1], axes[2], axes[3]
    spans = -(-size // span)
    row, left = begin // spans, begin % spans * span
    for _ in range(begin, end):
        x_start, index_start, value_start = _offsets(axes, rank, row)
        target, chosen = x + (x_start + left * x_stride), indices + (index_start + left * index_stride)
        source, width = values + (value_start + left * value_stride), min(span, size - left)
        if width == 1:
            for i in range(count):
                _combine(mode, target + chosen[i * index_step] * x_step, source[i * value_step])
        elif mode == _SUM and not index_stride:  # whole rows, as in message passing: this one vectorises
            for i in range(count):
                line, terms = target + chosen[i * index_step] * x_step, source + i * value_step
                for j in range(width):
                    line[j * x_stride] += terms[j * value_stride]
        else:
            for i in range(count):
                for j in range(width):
                    place = j * x_stride + chosen[i * index_step + j * index_stride] * x_step
                    _combine(mode, target + place, source[i * value_step + j * value_stride])
        row, left = (row, left + span) if left + span < size else (row + 1, 0)
    return 0
