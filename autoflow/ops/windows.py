"""Reading an image at computed positions along one axis: what padding, resizing and average pooling are made of."""

from __future__ import annotations

import itertools

from autoflow.core.sizes import Shape, replaced
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.views import in_order


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """`values`, with dimensions of size 1 around it so that its first is `axis` of `rank`."""
    return values.reshape(*[1] * axis, *values.shape, *[1] * (rank - axis - values.ndim))


def repeated(x: Tensor, factors: Shape) -> Tensor:
    """Each element as a tile of `factors` along the last dimensions."""
    order = x._spec.fresh().order
    pairs = [(x.shape[axis], factors[axis - x.ndim] if axis >= x.ndim - len(factors) else 1) for axis in order]

    def tile(ordered: Tensor) -> Tensor:
        spaced = ordered.reshape([n for size, _ in pairs for n in (size, 1)])
        return spaced.expand(*itertools.chain(*pairs)).reshape([size * factor for size, factor in pairs])

    return in_order(order, tile, x)


def _within_edges(indices: Tensor, size: int) -> Tensor:
    return indices.clamp(0, size - 1).reshape(indices.numel())


def read_at(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The slices at some indices, whose dimensions replace `axis`. An index outside reads the nearest edge.

    A channels-last image stays so.
    """
    order, flat = x._spec.fresh().order, _within_edges(indices, x.shape[axis])
    taken = in_order(order, lambda ordered: gathering.take(ordered, flat, order.index(axis)), x)
    return taken.reshape(replaced(x.shape, axis, *indices.shape))


def added_at(y: Tensor, axis: int, indices: Tensor, size: int) -> Tensor:
    """The transpose of `read_at`, for an `x` of this size along the axis."""
    slices = y.flatten(axis, axis + indices.ndim - 1)
    order, flat = slices._spec.fresh().order, _within_edges(indices, size)
    place = order.index(axis)
    return in_order(order, lambda each: gathering.added(each, flat, place, replaced(each.shape, place, size)), slices)


def require_pixels(op: str, x: Spec, rank: int) -> None:
    """The last `rank` dimensions must follow (C,) or (N, C), and hold something to read."""
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise RuntimeError(
            f"{op}: got {tuple(x.shape)}: expected (N, C) or (C,), and then {rank} dimension(s) that are not empty"
        )


def window_sums(x: Tensor, axis: int, starts: Tensor, ends: Tensor, taps: int) -> Tensor:
    """The sums along an axis from each start up to its end, which lie within `x` and at most `taps` apart."""
    indices = starts[:, None] + positions(taps)
    return where(along(indices < ends[:, None], axis, x.ndim + 1), read_at(x, axis, indices), 0.0).sum(axis + 1)
