"""Pooling over the windows of an image."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.ir import View
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, as_size, derived, differ, known, replaced
from autoflow.core.spec import Spec, channels_last, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.batching import along_first_axis
from autoflow.ops.checks import require_floating
from autoflow.ops.convolution import Sizes, per_dimension
from autoflow.ops.creation import positions
from autoflow.ops.remembering import remembered
from autoflow.ops.transposed import least_size
from autoflow.ops.views import sliced, spread
from autoflow.ops.windows import along, read_at, repeated, require_pixels, window_sums

_ORDER = channels_last(4)
_FEW_TAPS = 9
"""Up to so many are added as strided views in one loop, which is quicker than a reduction over so few."""

OutputSize = int | Sequence[int | None]
"""None keeps a dimension's size."""


class Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Shape
    """What goes before each dimension. What goes after follows from the number of windows."""
    dilation: Shape

    @classmethod
    def of(cls, op: str, rank: int, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
        return cls(
            per_dimension(op, "kernel_size", kernel_size, rank),
            per_dimension(op, "stride", stride, rank),
            per_dimension(op, "padding", padding, rank, 0),
            per_dimension(op, "dilation", dilation, rank),
        )


def window_count(size: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> int:
    """How many windows fit. With `ceil_mode` the last may overhang, so long as it starts before the far padding."""
    room = size + 2 * padding - (taps - 1) * dilation - 1
    return min(-(-room // stride), (size + padding - 1) // stride) + 1 if ceil_mode else room // stride + 1


def _compared_as(dtype: DType) -> DType:
    return dtypes.computed_as(dtype) if dtype.is_floating_point else dtypes.float64


@contextlib.contextmanager
def _as_compared(builder: ir.Builder, out: View) -> Iterator[View]:
    """Where a kernel should leave the values of `out`."""
    dtype = _compared_as(out.dtype)
    result = out if dtype is out.dtype else builder.temporary(out.shape, dtype, _ORDER)
    yield result
    if result is not out:
        builder.copy(out, result)


def _launch(
    builder: ir.Builder, kernel: str, rows: int, written: list[View], read: list[View], image: Shape, *window: Shape
) -> None:
    """Run a pooling kernel on so many rows of each image."""
    dtype, pooled = written[0].dtype, [*written, *read][1]
    arrays = [builder.dense(view, _ORDER, dtype) for view in read]
    sizes = (*image[2:], image[1], *pooled.shape[2:], *itertools.chain(*window))
    time = pooled.numel * math.prod(window[0]) / 4
    builder.launch(f"pooling.{kernel}", dtype, image[0] * rows, time, written, *arrays, *sizes)


def _infer_max_pool(x: Spec, *, window: Window, counts: Shape) -> tuple[Spec, Spec]:
    if any(known(count) and count < 1 for count in (*counts, *x.shape[2:])):
        raise RuntimeError(f"max_pool: a window of {window.size} does not fit an image of {x.shape[2:]}: pad it more")
    shape = (*x.shape[:2], *counts)
    return dense(shape, x.dtype, _ORDER), dense(shape, _compared_as(x.dtype), _ORDER)


def _lower_max_pool(builder: ir.Builder, out: View, taps: View, x: View, *, window: Window, counts: Shape) -> None:
    with _as_compared(builder, out) as result:
        _launch(builder, "max_pool", counts[0], [result, taps], [x], x.shape, *window)


def _infer_unpool(values: Spec, taps: Spec, *, window: Window, shape: Shape) -> Spec:
    return dense(shape, values.dtype, _ORDER)


def _lower_unpool(builder: ir.Builder, x: View, values: View, taps: View, *, window: Window, shape: Shape) -> None:
    counts = taps.shape[2:]
    height, width = map(operator.mul, counts, window.size)
    with _as_compared(builder, x) as result:
        if window.dilation == (1, 1) and _is_tiling(window, counts, height > shape[2] or width > shape[3]):
            builder.copy(result.sliced(2, height, shape[2] - height), 0)
            builder.copy(result.sliced(3, width, shape[3] - width), 0)
            _launch(builder, "max_unpool_tiles", counts[0], [result], [values, taps], shape, window.size)
        else:
            _launch(builder, "max_unpool", shape[2], [result], [values, taps], shape, *window)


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


_unpool = Op("max_unpool", _infer_unpool, _lower_unpool, (_at_taps, None), batch=along_first_axis)
_max_pool = Op(
    "max_pool",
    _infer_max_pool,
    _lower_max_pool,
    lambda g, x_spec, out_1, window: [
        g[0] if g[0] is None else apply(_unpool, (g[0], out_1.detach()), (window, tuple(x_spec.shape)))
    ],
    batch=along_first_axis,
)


def max_pool(x: Tensor, window: Window, counts: Shape) -> tuple[Tensor, Tensor]:
    """The largest value of each of `counts` windows of (N, C, H, W), and which tap of its window that is."""
    return apply(_max_pool, (x,), (window, counts))


@remembered
def _window(
    op: str, rank: int, x: Spec, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Window, Shape]:  # fmt: skip
    """The checked window, and how many fit along each pooled dimension."""
    op = f"{op}{rank}d"
    require_pixels(op, x, rank)
    window = Window.of(op, rank, kernel_size, stride or kernel_size, padding, dilation)
    counts = tuple(derived(window_count, *sizes, ceil_mode) for sizes in zip(x.shape[-rank:], *window, strict=True))
    if any(2 * pad > size for pad, size in zip(window.padding, window.size, strict=True)):
        raise RuntimeError(f"{op}: got padding {padding} for a window of {window.size}: pad by half a window at most")
    if any(known(count) and count < 1 for count in counts):
        raise RuntimeError(f"{op}: a window of {window.size} does not fit {tuple(x.shape)}: pad it more")
    return window, counts


def _max_pool_plane(x: Tensor, window: Window, counts: Shape, with_indices: bool) -> Any:
    values, taps = max_pool(x, window, counts)
    if not with_indices:
        return values, None
    rows, columns = (
        positions(count) * step - pad for count, step, pad in zip(counts, window.stride, window.padding, strict=True)
    )
    down, across = taps.long() // window.size[1], taps.long() % window.size[1]
    return values, (rows[:, None] + down * window.dilation[0]) * x.shape[3] + columns + across * window.dilation[1]


def _max_pool_lines(x: Tensor, window: Window, counts: Shape, with_indices: bool) -> Any:
    """Pool (N, C, L, ...) along L, by the first dimension of `window`."""
    plane = x.reshape(*x.shape[:3], width := math.prod(x.shape[3:]))
    flat = Window((window.size[0], 1), (window.stride[0], 1), (window.padding[0], 0), (window.dilation[0], 1))
    values, indices = _max_pool_plane(plane, flat, (counts[0], width), with_indices)
    shape = replaced(x.shape, 2, counts[0])
    return values.reshape(shape), (indices // width).reshape(shape) if with_indices else None


def _max_pool_volume(x: Tensor, window: Window, counts: Shape, with_indices: bool) -> Any:
    """Pool each plane, and then along the depth."""
    (batch, channels, depth), area = x.shape[:3], x.shape[3] * x.shape[4]

    def restored(planes: Tensor) -> Tensor:
        return planes.reshape(batch, depth, channels, *counts[1:]).transpose(1, 2)

    planes, flat = x.transpose(1, 2).flatten(0, 1), Window(*(part[1:] for part in window))
    values, within = _max_pool_plane(planes, flat, counts[1:], with_indices)
    values, depths = _max_pool_lines(restored(values), window, counts, with_indices)
    return values, depths * area + restored(within).gather(2, depths) if with_indices else None


def _maximum(rank: int, input: Tensor, return_indices: bool, *settings: Any) -> Any:
    window, counts = _window("max_pool", rank, input._spec, *settings)
    pool, batched = (_max_pool_lines, _max_pool_plane, _max_pool_volume)[rank - 1], input._spec.ndim == rank + 2
    results = pool(input if batched else input[None], window, counts, return_indices)
    if not batched:
        results = tuple(part if part is None else part[0] for part in results)
    return results if return_indices else results[0]


def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of (N, C, L), and if asked its position in the flattened channel."""
    return _maximum(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of (N, C, H, W), and if asked its position in the flattened channel."""
    return _maximum(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of (N, C, D, H, W), and if asked its position in the flattened channel."""
    return _maximum(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _tile_sums(x: Tensor, counts: Shape, taps: Shape) -> Tensor:
    """The sums of windows that lie side by side from the start of the last dimensions."""
    first = x.ndim - len(counts)
    if known(*taps) and math.prod(taps) <= _FEW_TAPS:
        parts = [x]
        for axis, (count, size) in enumerate(zip(counts, taps, strict=True), first):
            parts = [sliced(part, axis, tap, count, size) for part in parts for tap in range(size)]
        return sum(parts[1:], parts[0])
    for axis, (count, size) in enumerate(zip(counts, taps, strict=True), first):
        x = x if x.shape[axis] == count * size else sliced(x, axis, 0, count * size)
    tiles = x.reshape(*x.shape[:first], *itertools.chain(*zip(counts, taps, strict=True)))
    return tiles.sum(tuple(range(first + 1, tiles.ndim, 2)), True).reshape(*x.shape[:first], *counts)


def _widened(op: str, x: Tensor) -> Tensor:
    require_floating(op, x._spec)
    return x.to(dtypes.computed_as(x.dtype))


def _is_tiling(window: Window, counts: Shape, overhangs: bool) -> bool:
    side_by_side = all(count == 1 or taps == stride for count, taps, stride, *_ in zip(counts, *window, strict=True))
    return side_by_side and not any(window.padding) and not overhangs


def _shifted_sum(x: Tensor, axis: int, first: int, taps: int, count: int, stride: int) -> Tensor:
    parts = [sliced(x, axis, first + tap, count, stride) for tap in range(taps)]
    return sum(parts[1:], parts[0])


def _shared_out(x: Tensor, sizes: Shape, window: Window, with_padding: bool, divisor: int | None) -> Tensor:
    """Each window's value, divided by how many elements it counts of an image of `sizes`."""
    if divisor:
        return x / divisor
    count: Any = 1
    for axis, (size, taps, stride, padding, _) in enumerate(zip(sizes, *window, strict=True), x.ndim - len(sizes)):
        starts, margin = positions(x.shape[axis]) * stride - padding, padding if with_padding else 0
        count = count * along((starts + taps).clamp(max=size + margin) - starts.clamp(min=-margin), axis, x.ndim)
    return x / count.to(x.dtype)


def _avg_pool_gradient(
    g: Tensor, x_spec: Spec, window: Window, counts: Shape, overhangs: bool, with_padding: bool, divisor: int | None
) -> Tensor:
    g, sizes = _widened("avg_pool", g), x_spec.shape[-len(counts) :]
    tiling = _is_tiling(window, counts, overhangs)
    if tiling:
        g = repeated(g / (divisor or math.prod(window.size)), window.size)
    else:
        g = _shared_out(g, sizes, window, with_padding, divisor)
    for axis, (size, taps, stride, padding, _) in enumerate(zip(sizes, *window, strict=True), g.ndim - len(sizes)):
        if not tiling:
            g = _shifted_sum(
                spread(g, axis, taps - 1, stride, size + 2 * padding + taps + stride), axis, padding, taps, size, 1
            )
        elif not g.shape[axis] == size:  # noqa: SIM201 (an unknown size may differ)
            g = spread(g, axis, 0, 1, size)
    return g


@composite(_avg_pool_gradient)
def _avg_pool(
    x: Tensor, *, window: Window, counts: Shape, overhangs: bool, with_padding: bool, divisor: int | None
) -> Tensor:
    total = _widened("avg_pool", x)
    if _is_tiling(window, counts, overhangs):
        return (_tile_sums(total, counts, window.size) / (divisor or math.prod(window.size))).to(x.dtype)
    for axis, (count, taps, stride, padding, _) in enumerate(zip(counts, *window, strict=True), x.ndim - len(counts)):
        if padding or overhangs:
            total = spread(total, axis, padding, 1, x.shape[axis] + 2 * padding + stride)
        total = _shifted_sum(total, axis, 0, taps, count, stride)
    return _shared_out(total, x.shape[-len(counts) :], window, with_padding, divisor).to(x.dtype)


def _average(
    rank: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool,
    count_include_pad: bool, divisor: int | None = None,
) -> Tensor:  # fmt: skip
    if divisor == 0:
        raise RuntimeError(f"avg_pool{rank}d: divisor_override is 0: give another number, or None")
    window, counts = _window("avg_pool", rank, input._spec, kernel_size, stride, padding, 1, ceil_mode)
    return apply(_avg_pool, (input,), (window, counts, bool(ceil_mode), bool(count_include_pad), divisor))


def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """The mean of each window of (N, C, L)."""
    return _average(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of (N, C, H, W)."""
    return _average(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of (N, C, D, H, W)."""
    return _average(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _adaptive_bounds(size: int, count: int) -> tuple[Tensor, Tensor, int]:
    """Where each of `count` windows that cover `size` positions starts and ends, and a length that none exceeds."""
    steps = positions(count)
    return steps * size // count, ((steps + 1) * size + (count - 1)) // count, (size + count - 2) // count + 1


@composite()
def _adaptive_avg_pool(x: Tensor, *, counts: Shape) -> Tensor:
    total = _widened("adaptive_avg_pool", x)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        starts, ends, longest = _adaptive_bounds(x.shape[axis], count)
        total = window_sums(total, axis, starts, ends, longest) / along(ends - starts, axis, x.ndim)
    return total.to(x.dtype)


@remembered
def _adaptive_counts(op: str, rank: int, x: Spec, output_size: OutputSize) -> Shape:
    op = f"{op}{rank}d"
    require_pixels(op, x, rank)
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if len(wanted) != rank or any(count is not None and known(count) and count < 1 for count in wanted):
        raise RuntimeError(f"{op}: got output_size={output_size}: give one size or {rank}, each at least 1")
    return tuple(size if count is None else as_size(count) for size, count in zip(x.shape[-rank:], wanted, strict=True))


def adaptive_average(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    counts = _adaptive_counts("adaptive_avg_pool", rank, input._spec, output_size)
    if counts == (1,) * rank:
        return input.mean(tuple(range(-rank, 0)), True)
    if all(size % count == 0 for size, count in zip(input.shape[-rank:], counts, strict=True)):
        return _average(rank, input, tuple(map(operator.floordiv, input.shape[-rank:], counts)), None, 0, False, True)
    return apply(_adaptive_avg_pool, (input,), (counts,))


@composite()
def _adaptive_max_pool(x: Tensor, *, counts: Shape, with_indices: bool) -> Any:
    """The last dimension goes first, so that of equal values the first in row-major order wins."""
    indices, step = None, 1
    for axis, count in reversed(list(enumerate(counts, x.ndim - len(counts)))):
        starts, ends, longest = _adaptive_bounds(size := x.shape[axis], count)
        x, taps = read_at(x, axis, (starts[:, None] + positions(longest)).minimum(ends[:, None] - 1)).max(axis + 1)
        if with_indices:
            chosen = along(starts, axis, x.ndim) + taps
            indices, step = chosen if indices is None else chosen * step + indices.gather(axis, chosen), step * size
    return (x, indices) if with_indices else x


def _adaptive_maximum(rank: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    counts = _adaptive_counts("adaptive_max_pool", rank, input._spec, output_size)
    if counts == (1,) * rank:
        values, indices = (part.unflatten(-1, counts) for part in input.flatten(-rank).max(-1, True))
        return (values, indices) if return_indices else values.clone()  # max() has saved its own for the gradient
    return apply(_adaptive_max_pool, (input,), (counts, bool(return_indices)))


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, L)."""
    return adaptive_average(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W)."""
    return adaptive_average(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover (N, C, D, H, W)."""
    return adaptive_average(3, input, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest values of `output_size` windows that cover (N, C, L), and if asked their positions."""
    return _adaptive_maximum(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest values of `output_size` windows that cover (N, C, H, W), and if asked their positions."""
    return _adaptive_maximum(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest values of `output_size` windows that cover (N, C, D, H, W), and if asked their positions."""
    return _adaptive_maximum(3, input, output_size, return_indices)


def max_unpool2d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Zeros, with each value back at the position that `max_pool2d` gave for it."""
    op = "max_unpool2d"
    require_pixels(op, input._spec, 2)
    if differ(input.shape, indices.shape):
        raise RuntimeError(f"{op}: got {tuple(input.shape)} with indices of {tuple(indices.shape)}: give one each")
    window = Window.of(op, 2, kernel_size, stride or kernel_size, padding, 1)
    image = tuple(map(least_size, input.shape[-2:], *window) if output_size is None else output_size[-2:])
    blank = input.new_zeros(*input.shape[:-2], math.prod(image))
    return blank.scatter(-1, indices.flatten(-2), input.flatten(-2)).unflatten(-1, image)
