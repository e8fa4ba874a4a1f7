"""Gathers and scatters along the middle axis of strided (outer, size, inner) arrays, and the check before them."""

from autoflow.kernels.native.compilation import Elements, Words, kernel


@kernel
def check(
    begin: int, end: int, scratch: Words, out: Words, indices: Words, low: int, high: int, exempts: int, exempt: int
) -> int:
    """Copy indices that lie in [low, high) or are exempt. Any other is left in scratch, as a fault."""
    for i in range(begin, end):
        out[i] = indices[i]
        if not (low <= out[i] < high or (exempts and out[i] == exempt)):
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
    outer, i = divmod(begin, count)
    for item in range(begin, end):
        source, target = x + (outer * outer_stride + indices[i] * index_stride), out + item * inner
        for j in range(inner):
            target[j] = source[j * inner_stride]
        outer, i = (outer, i + 1) if i + 1 < count else (outer + 1, 0)
    return 0


@kernel
def put(
    begin: int, end: int, scratch: Words,
    x: Elements, values: Elements, indices: Words, count: int, inner: int, span: int, adds: int,
    outer_stride: int, index_stride: int, inner_stride: int,
) -> int:  # fmt: skip
    """x[o, indices[i]] = values[o, i], or += with `adds`, from contiguous memory and in order of i.

    One item is `span` places of the inner axis for one o, so no two items meet.
    """
    spans = -(-inner // span)
    for item in range(begin, end):
        outer, left = item // spans, item % spans * span
        for i in range(count):
            target = x + (outer * outer_stride + indices[i] * index_stride + left * inner_stride)
            source = values + ((outer * count + i) * inner + left)
            if adds:
                for j in range(min(span, inner - left)):
                    target[j * inner_stride] += source[j]
            else:
                for j in range(min(span, inner - left)):
                    target[j * inner_stride] = source[j]
    return 0
