"""Weighted sums along the middle axis of contiguous (outer, size, inner) arrays, and their transpose.

`pixels` and `weights` have a row of `taps` for each of `count` results.
"""

from autoflow.kernels.lanes import Lanes
from autoflow.kernels.native.compilation import Elements, Words, kernel
from autoflow.kernels.native.simd import lane_count, lanewise, load, splat, store


@lanewise
def _plus_product(total: Lanes, value: Lanes, weight: Lanes) -> Lanes:
    return total + value * weight


@kernel
def blend(
    begin: int, end: int, scratch: Words,
    out: Elements, x: Elements, pixels: Words, weights: Elements, count: int, taps: int, size: int, inner: int,
) -> int:  # fmt: skip
    """out[o, i] = the sum over t of weights[i, t] * x[o, pixels[i, t]], for even `taps`. One item is a pair (o, i)."""
    outer, i = divmod(begin, count)
    for item in range(begin, end):
        image, target = x + outer * size * inner, out + item * inner
        for t in range(i * taps, (i + 1) * taps, 2):
            first, first_weight = image + pixels[t] * inner, splat(x, weights[t])
            second, second_weight = image + pixels[t + 1] * inner, splat(x, weights[t + 1])
            for j in range(0, inner, lane_count(x)):
                rest = inner - j
                total = load(target + j, rest) if t > i * taps else splat(x, 0)
                total = _plus_product(total, load(first + j, rest), first_weight)
                store(target + j, _plus_product(total, load(second + j, rest), second_weight), rest)
        outer, i = (outer, i + 1) if i + 1 < count else (outer + 1, 0)
    return 0


@kernel
def unblend(
    begin: int, end: int, scratch: Words,
    x: Elements, out: Elements, pixels: Words, weights: Elements, count: int, taps: int, size: int, inner: int,
    span: int,
) -> int:  # fmt: skip
    """x[o, p] = the sum of weights[i, t] * out[o, i] where pixels[i, t] is p. One item is `span` places of an o."""
    spans = -(-inner // span)
    for item in range(begin, end):
        outer, left = item // spans, item % spans * span
        image, width = x + (outer * size * inner + left), min(span, inner - left)
        for p in range(size):
            for j in range(0, width, lane_count(x)):
                store(image + (p * inner + j), splat(x, 0), width - j)
        for i in range(count):
            source = out + ((outer * count + i) * inner + left)
            for t in range(i * taps, (i + 1) * taps):
                target, weight = image + pixels[t] * inner, splat(x, weights[t])
                for j in range(0, width, lane_count(x)):
                    rest = width - j
                    store(target + j, _plus_product(load(target + j, rest), load(source + j, rest), weight), rest)
    return 0
