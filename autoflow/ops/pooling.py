"""Pooling over the windows of an image."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.ir import View
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, derived, known
from autoflow.core.spec import Spec, channels_last, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Sizes, per_dimension
from autoflow.ops.creation import positions
from autoflow.ops.views import sliced, spread

_ORDER = channels_last(4)


class Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Shape
    """What goes before each dimension. What goes after follows from the number of windows."""
    dilation: Shape


def window_count(size: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> int:
    """How many windows fit. With `ceil_mode` the last may overhang, so long as it starts before the far padding."""
    room = size + 2 * padding - (taps - 1) * dilation - 1
    return min(-(-room // stride), (size + padding - 1) // stride) + 1 if ceil_mode else room // stride + 1


def _compared_as(dtype: DType) -> DType:
    return dtypes.computed_as(dtype) if dtype.is_floating_point else dtypes.float64


def _launch(
    builder: ir.Builder, kernel: str, out: View, others: list[View], *inputs: View, window: Window, image: Shape
) -> None:
    """Run a pooling kernel that fills `out` and `others`, one row of `out` per item."""
    dtype = _compared_as(out.dtype)
    result = out if dtype is out.dtype else builder.temporary(out.shape, dtype, _ORDER)
    views = [builder.dense(view, _ORDER, dtype) for view in inputs]
    pooled = [*others, *views][0]
    sizes = (*image[2:], image[1], *pooled.shape[2:], *itertools.chain(*window))
    time = pooled.numel * window.size[0] * window.size[1] / 4
    builder.launch(kernel, dtype, out.shape[0] * out.shape[2], time, [result, *others], *views, *sizes)
    if result is not out:
        builder.copy(out, result)


def _infer_max_pool(x: Spec, *, window: Window, counts: Shape) -> tuple[Spec, Spec]:
    if any(known(count) and count < 1 for count in (*counts, *x.shape[2:])):
        raise RuntimeError(f"max_pool2d: a window of {window.size} does not fit an image of {x.shape[2:]}: pad it more")
    shape = (*x.shape[:2], *counts)
    return dense(shape, x.dtype, _ORDER), dense(shape, _compared_as(x.dtype), _ORDER)


def _lower_max_pool(builder: ir.Builder, out: View, taps: View, x: View, *, window: Window, counts: Shape) -> None:
    _launch(builder, "pooling.max_pool", out, [taps], x, window=window, image=x.shape)


def _infer_unpool(values: Spec, taps: Spec, *, window: Window, shape: Shape) -> Spec:
    return dense(shape, values.dtype, _ORDER)


def _lower_unpool(builder: ir.Builder, x: View, values: View, taps: View, *, window: Window, shape: Shape) -> None:
    _launch(builder, "pooling.max_unpool", x, [], values, taps, window=window, image=shape)


def _at_taps(g: Tensor, taps: Tensor, window: Window) -> Tensor:
    """The element of each window that `taps` names."""
    for axis, (size, stride, padding, dilation) in enumerate(zip(*window, strict=True), 2):
        g = spread(g, axis, padding, 1, g.shape[axis] + padding + size * dilation + stride)
    picked: Any = 0.0
    for tap, offsets in enumerate(itertools.product(*map(range, window.size))):
        shifted = g
        for axis, (offset, stride, dilation) in enumerate(zip(offsets, window.stride, window.dilation, strict=True), 2):
            shifted = sliced(shifted, axis, offset * dilation, taps.shape[axis], stride)
        picked = where(taps == tap, shifted, picked)
    return picked


_unpool = Op("max_unpool", _infer_unpool, _lower_unpool, (_at_taps, None))
_max_pool = Op(
    "max_pool",
    _infer_max_pool,
    _lower_max_pool,
    lambda g, x_spec, out, window: [
        g[0] if g[0] is None else apply(_unpool, (g[0], out[1].detach()), (window, tuple(x_spec.shape)))
    ],
)


def max_pool(x: Tensor, window: Window, counts: Shape) -> tuple[Tensor, Tensor]:
    """The largest value of each of `counts` windows of (N, C, H, W), and which tap of its window that is."""
    return apply(_max_pool, (x,), (window, counts))


def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of (N, C, H, W), and if asked its position in the flattened image."""
    op = "max_pool2d"
    if input.ndim == 3:
        result = max_pool2d(input[None], kernel_size, stride, padding, dilation, ceil_mode, return_indices)
        return tuple(part[0] for part in result) if return_indices else result[0]
    window = Window(
        per_dimension(op, "kernel_size", kernel_size, 2),
        per_dimension(op, "stride", stride or kernel_size, 2),
        per_dimension(op, "padding", padding, 2, 0),
        per_dimension(op, "dilation", dilation, 2),
    )
    if input.ndim != 4 or any(2 * pad > size for pad, size in zip(window.padding, window.size, strict=True)):
        raise RuntimeError(
            f"{op}: got {tuple(input.shape)} with padding {padding}: give 3 or 4 dimensions, and pad by half a window at most"
        )
    counts = tuple(derived(window_count, *sizes, ceil_mode) for sizes in zip(input.shape[2:], *window, strict=True))
    values, taps = max_pool(input, window, counts)
    if not return_indices:
        return values
    rows, columns = (
        positions(count) * step - pad for count, step, pad in zip(counts, window.stride, window.padding, strict=True)
    )
    down, across = taps.long() // window.size[1], taps.long() % window.size[1]
    return values, (rows[:, None] + down * window.dilation[0]) * input.shape[3] + columns + across * window.dilation[1]
