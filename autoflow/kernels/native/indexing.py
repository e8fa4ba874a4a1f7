"""Gathers and scatters along the middle axis of strided (outer, size, inner) arrays, and the check before them."""

from autoflow.kernels.native.compilation import Elements, Words, helper, kernel


@helper
def _is_outside(index: int, low: int, high: int, exempts: int, exempt: int) -> bool:
    return ((index < low) | (index >= high)) & ((exempts == 0) | (index != exempt))


@kernel
def check(
    begin: int, end: int, scratch: Words, out: Words, indices: Words, low: int, high: int, exempts: int, exempt: int
) -> int:
    """Copy indices that lie in [low, high) or are exempt. Any other is left in scratch, as a fault."""
    faults = 0
    for i in range(begin, end):  # a loop that can stop early would not be vectorised
        out[i] = index = indices[i]
        faults += _is_outside(index, low, high, exempts, exempt)
    for i in range(begin, end if faults else begin):
        if _is_outside(out[i], low, high, exempts, exempt):
            scratch[0] = out[i]
            return 1
    return 0


@kernel
def take(
    begin: int, end: int, scratch: Words,
    out: Elements, x: Elements, indices: Words, count: int, inner: int,
    outer_stride: int, index_stride: int, inner_stride: int,
) -> int:  # fmt: skip
    """out[o, i] = x[o, indices[i]], into contiguous memory. One item is a pair (o, i)."""
    outer, first = divmod(begin, count)
    while begin < end:
        line, target, stop = x + outer * outer_stride, out + outer * count * inner, min(count, first + end - begin)
        if inner == 1:
            for i in range(first, stop):
                target[i] = line[indices[i] * index_stride]
        else:
            for i in range(first, stop):
                source = line + indices[i] * index_stride
                for j in range(inner):
                    target[i * inner + j] = source[j * inner_stride]
        begin, outer, first = begin + stop - first, outer + 1, 0
    return 0


@kernel
def put(
    begin: int, end: int, scratch: Words,
    x: Elements, values: Elements, indices: Words, count: int, inner: int, bands: int, height: int, adds: int,
    outer_stride: int, index_stride: int, inner_stride: int,
) -> int:  # fmt: skip
    """x[o, indices[i]] = values[o, i], or += with `adds`, from contiguous memory and in order of i.

    One item is the indices within one of `bands` ranges of `height` for one o, so no two items meet.
    """
    outer, band = divmod(begin, bands)
    while begin < end:
        line, source = x + outer * outer_stride, values + outer * count * inner
        stop = min(bands, band + end - begin)
        for i in range(count):
            if not band * height <= indices[i] < stop * height:
                continue
            target = line + indices[i] * index_stride
            if inner == 1:
                target[0] = target[0] + source[i] if adds else source[i]
            elif adds:
                for j in range(inner):
                    target[j * inner_stride] += source[i * inner + j]
            else:
                for j in range(inner):
                    target[j * inner_stride] = source[i * inner + j]
        begin, outer, band = begin + stop - band, outer + 1, 0
    return 0
