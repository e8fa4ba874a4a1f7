"""Weighted sums of a few slices along an axis, from which an image of another size is made.

The kernels have no gradient rules: they serve composites that have their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from autoflow.autograd.dispatch import apply
from autoflow.core import ir
from autoflow.core.ir import View
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops.windows import added_at, along, read_at

_WIDE = 16
_PIECES = 32
"""The transpose cuts its rows, which slows it, only to give the threads this many pieces."""


def _infer(x: Spec, pixels: Spec, weights: Spec, *, axis: int, size: int) -> Spec:
    return dense(replaced(x.shape, axis, size), x.dtype, x.fresh().order)


def _order_for(x: Spec, axis: int) -> Shape:
    """The order of `x` in memory, unless the axis is its fastest: the kernels' vectors run across the axis."""
    others = list(x.fresh().order)
    place = others.index(axis)
    others.remove(axis)
    if math.prod(x.shape[other] for other in others[place:]) == 1:
        while place and math.prod(x.shape[other] for other in others[place:]) < _WIDE:
            place -= 1
    return (*others[:place], axis, *others[place:])


def _lowering(*, transposed: bool) -> Callable[..., None]:
    def lower(builder: ir.Builder, out: View, x: View, pixels: View, weights: View, *, axis: int, size: int) -> None:
        order = _order_for(builder.specs[0], axis)
        result = out if out.is_laid_out(order) else builder.temporary(out.shape, out.dtype, order)
        (count, taps), place = pixels.shape, order.index(axis)
        outer, inner = (math.prod(x.shape[other] for other in part) for part in (order[:place], order[place + 1 :]))
        arguments = (builder.dense(x, order), builder.dense(pixels), builder.dense(weights), count, taps)
        time = outer * count * taps * (2 + inner / 8)
        if transposed:
            span = max(64, -(-inner * outer // _PIECES))
            items = outer * -(-inner // span)
            builder.launch("resampling.unblend", x.dtype, items, time, [result], *arguments, size, inner, span)
        else:
            builder.launch("resampling.blend", x.dtype, outer * count, time, [result], *arguments, x.shape[axis], inner)
        if result is not out:
            builder.copy(out, result)

    return lower


def blended(x: Tensor, axis: int, pixels: Tensor, weights: Tensor) -> Tensor:
    """For each row of `pixels`, of even length, the weighted sum of those slices. One outside is the nearest edge."""
    if isinstance(x, Proxy):  # which can be exported, and mapped
        terms = [read_at(x, axis, p) * along(w, axis, x.ndim) for p, w in zip(pixels.T, weights.T, strict=True)]
        return sum(terms[1:], terms[0])
    return apply(_blend, (x, pixels.clamp(0, x.shape[axis] - 1), weights), (axis, pixels.shape[0]))


def unblended(y: Tensor, axis: int, pixels: Tensor, weights: Tensor, size: int) -> Tensor:
    """The transpose of `blended`, for an `x` of this size along the axis."""
    if isinstance(y, Proxy):
        return added_at(y.unsqueeze(axis + 1) * along(weights, axis, y.ndim + 1), axis, pixels, size)
    return apply(_unblend, (y, pixels.clamp(0, size - 1), weights), (axis, size))


_blend = Op("blend", _infer, _lowering(transposed=False))
_unblend = Op("unblend", _infer, _lowering(transposed=True))
