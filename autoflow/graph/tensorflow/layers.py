"""TensorFlow's ops on images, and its losses. Their images become views with the channels second."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.dispatch import apply
from autoflow.core.sizes import Shape, derived, differ, known, replaced
from autoflow.core.tensor import Tensor
from autoflow.graph.tensorflow.arrays import padded
from autoflow.graph.tensorflow.table import Ints, Pairs, op_type, require
from autoflow.nn import functional
from autoflow.ops import convolution, pooling
from autoflow.ops.creation import positions
from autoflow.ops.gathering import zeros_view
from autoflow.ops.reductions import var_mean
from autoflow.ops.windows import along, read_at

_ONES = (1, 1, 1, 1)
_MOST_SPAN = 1 << 20
"""Bounds windows, strides and padding, so that no product of them overflows in a kernel."""


class _Format:
    """Where a `data_format` keeps the channels."""

    def __init__(self, name: str, rank: int = 4) -> None:
        spatial = "DHW"[5 - rank :]
        require(name in (f"N{spatial}C", f"NC{spatial}"), f"the data_format {name!r} is not for {rank} dimensions")
        self.order = [name.index(letter) for letter in f"NC{spatial}"]

    def ordered(self, values: Sequence[Any]) -> tuple[Any, ...]:
        require(len(values) == len(self.order), f"expected {len(self.order)} dimensions, got {tuple(values)}")
        return tuple(values[axis] for axis in self.order)

    def spatial(self, name: str, values: Ints, neutral: int = 1) -> Shape:
        batch, channel, *rest = self.ordered(values)
        fits = batch == channel == neutral and all(neutral <= value <= _MOST_SPAN for value in rest)
        require(
            fits, f"got {name} of {values}: use {neutral} for the batch and the channels, and {neutral} to {_MOST_SPAN}"
        )
        return tuple(rest)

    def enter(self, x: Tensor) -> Tensor:
        self.ordered(x.shape)
        return x.permute(self.order)

    def leave(self, x: Tensor) -> Tensor:
        return x.permute([self.order.index(axis) for axis in range(x.ndim)])

    def padding(self, mode: str, explicit: Ints, sizes: Ints, spans: Ints, strides: Ints) -> convolution.Padding:
        require(mode in ("SAME", "VALID", "EXPLICIT"), f"the padding {mode!r} is not SAME, VALID or EXPLICIT")
        if mode == "EXPLICIT":
            return tuple(zip(*(self.spatial("paddings", explicit[side::2], 0) for side in (0, 1)), strict=True))
        totals = [
            0 if mode == "VALID" else span - 1 if stride == 1 else derived(max, span - 1 - (size - 1) % stride, 0)
            for size, span, stride in zip(sizes, spans, strides, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)


class _Convolution:
    """One convolution, as its three ops see it: by the shapes of its input and its filter."""

    def __init__(
        self, image: Ints, filter: Ints, depthwise: bool,
        strides: Ints, padding: str, explicit: Ints, data_format: str, dilations: Ints,
    ) -> None:  # fmt: skip
        rank = len(data_format)
        self.format = format = _Format(data_format, 4 if depthwise else min(max(rank, 4), 5))
        require(len(filter) == rank, f"expected a filter of {rank} dimensions, got {tuple(filter)}")
        self.image, self.filter = format.ordered(image), tuple(filter)
        *taps, inner, outer = filter
        self.grouped = (*taps, 1, inner * outer) if depthwise else self.filter
        steps, gaps = format.spatial("strides", strides), format.spatial("dilations", dilations)
        spans = [(count - 1) * gap + 1 for count, gap in zip(taps, gaps, strict=True)]
        groups = inner if depthwise else operator.index(self.image[1]) // inner
        self.geometry = convolution.Geometry(
            steps, format.padding(padding, explicit, self.image[2:], spans, steps), gaps, groups
        )

    def weight(self, filter: Tensor) -> Tensor:
        return filter.reshape(self.grouped).permute(-1, -2, *range(filter.ndim - 2))

    def forward(self, x: Tensor, filter: Tensor) -> Tensor:
        return self.format.leave(convolution.convolve(self.format.enter(x), self.weight(filter), None, self.geometry))

    def _checked(self, gradient: Tensor) -> Tensor:
        """The transposes trust their shapes, so the forward op, whose result goes unused, checks them."""
        image, weight = zeros_view(gradient, self.image), self.weight(zeros_view(gradient, self.filter))
        expected = self.format.leave(convolution.convolve(image, weight, None, self.geometry)).shape
        require(not differ(gradient.shape, expected), f"expected a gradient of {expected}, got {gradient.shape}")
        return self.format.enter(gradient)

    def input_gradient(self, gradient: Tensor, filter: Tensor) -> Tensor:
        return self.format.leave(
            convolution.input_gradient(self._checked(gradient), self.weight(filter), self.image, self.geometry)
        )

    def filter_gradient(self, gradient: Tensor, x: Tensor) -> Tensor:
        shape = (self.grouped[-1], self.grouped[-2], *self.grouped[:-2])
        weight = convolution.weight_gradient(self.format.enter(x), self._checked(gradient), shape, self.geometry)
        return weight.permute(*range(2, len(shape)), 1, 0).reshape(self.filter)


def _enter_convolution(name: str, depthwise: bool) -> None:
    @op_type(name, "T T -> T")
    def forward(
        x: Tensor, filter: Tensor, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = _ONES,
    ) -> Tensor:  # fmt: skip
        settings = (strides, padding, explicit_paddings, data_format, dilations)
        return _Convolution(x.shape, filter.shape, depthwise, *settings).forward(x, filter)

    @op_type(f"{name}BackpropInput", "int32 T T -> T")
    def input_gradient(
        sizes: Ints, filter: Tensor, gradient: Tensor, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = _ONES,
    ) -> Tensor:  # fmt: skip
        if len(sizes) == 2:
            named = dict(zip("NCHW", (gradient.size(0), filter.size(2), *sizes), strict=True))
            sizes = [named[letter] for letter in data_format]
        settings = (strides, padding, explicit_paddings, data_format, dilations)
        return _Convolution(sizes, filter.shape, depthwise, *settings).input_gradient(gradient, filter)

    @op_type(f"{name}BackpropFilter", "T int32 T -> T")
    def filter_gradient(
        x: Tensor, sizes: Ints, gradient: Tensor, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = _ONES,
    ) -> Tensor:  # fmt: skip
        settings = (strides, padding, explicit_paddings, data_format, dilations)
        return _Convolution(x.shape, sizes, depthwise, *settings).filter_gradient(gradient, x)


_enter_convolution("Conv2D", depthwise=False)
_enter_convolution("DepthwiseConv2dNative", depthwise=True)


@op_type("Conv3D", "T T -> T")
def _conv3d(
    x: Tensor, filter: Tensor, *, strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (*_ONES, 1)
) -> Tensor:
    return _Convolution(x.shape, filter.shape, False, strides, padding, (), data_format, dilations).forward(x, filter)


def _windows(
    x: Tensor, format: _Format, ksize: Ints, strides: Ints, mode: str, explicit: Ints = ()
) -> tuple[pooling.Window, Shape, convolution.Padding]:
    """The window, how many fit along each dimension, and the padding."""
    taps, steps, sizes = format.spatial("ksize", ksize), format.spatial("strides", strides), format.ordered(x.shape)[2:]
    padding = format.padding(mode, explicit, sizes, taps, steps)
    for count, sides in zip(taps, padding, strict=True):
        require(not known(*sides) or max(sides) < count, f"the padding {padding} must be less than the window {taps}")
    counts = [
        (n + sum(sides) - count) // step + 1 for n, sides, count, step in zip(sizes, padding, taps, steps, strict=True)
    ]
    return pooling.Window(taps, steps, tuple(before for before, _ in padding), (1, 1)), tuple(counts), padding


@op_type("MaxPool", "T -> T")
def _max_pool(
    x: Tensor, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Tensor:
    format = _Format(data_format)
    window, counts, _ = _windows(x, format, ksize, strides, padding, explicit_paddings)
    return format.leave(pooling.max_pool(format.enter(x), window, counts)[0])


@op_type("MaxPoolGrad", "T T T -> T")
def _max_pool_gradient(
    x: Tensor, pooled: Tensor, gradient: Tensor, *,
    ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC",
) -> Tensor:  # fmt: skip
    format = _Format(data_format)
    window, counts, _ = _windows(x, format, ksize, strides, padding, explicit_paddings)
    image, gradient = format.enter(x), format.enter(gradient)
    taps = pooling.max_pool(image.detach(), window, counts)[1]
    require(
        not differ(gradient.shape, taps.shape), f"a gradient of {gradient.shape} does not suit {taps.shape} windows"
    )
    return format.leave(apply(pooling._unpool, (gradient, taps), (window, tuple(image.shape))))


@op_type("AvgPool", "T -> T")
def _avg_pool(x: Tensor, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Tensor:
    format = _Format(data_format)
    window, _, sides = _windows(x, format, ksize, strides, padding)

    def means(image: Tensor) -> Tensor:
        return functional.avg_pool2d(padded(image, [(0, 0), (0, 0), *sides]), window.size, window.stride)

    image = format.enter(x)
    return format.leave(
        means(image) if padding == "VALID" else means(image) / means(x.new_ones(1, 1, *image.shape[2:]))
    )


@op_type("FusedBatchNorm", "T T T T T -> T T T T T")
def _fused_batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-4, exponential_avg_factor: float = 1.0, data_format: str = "NHWC", is_training: bool = True,
) -> list[Tensor]:  # fmt: skip
    """The result, the next running statistics, and the statistics that were applied."""
    format = _Format(data_format, min(max(x.ndim, 4), 5))
    image = format.enter(x).to(scale.dtype)
    applied = [mean, variance]
    if is_training:
        applied = list(reversed(var_mean(image, (0, *range(2, x.ndim)), correction=0)))
        count = math.prod(replaced(image.shape, 1))
        batch = applied[0], applied[1] * (count / derived(max, count - 1, 1))
        mean, variance = (
            new if exponential_avg_factor == 1 else old.lerp(new, exponential_avg_factor)
            for old, new in zip((mean, variance), batch, strict=True)
        )
    for vector in (scale, offset, *applied):
        require(
            not differ(vector.shape, image.shape[1:2]), f"{vector.shape} values do not suit the channels of {x.shape}"
        )
    centre, gain, shift = (along(v, 1, x.ndim) for v in (applied[0], (applied[1] + epsilon).rsqrt() * scale, offset))
    return [format.leave((image - centre) * gain + shift), mean, variance, *applied]


@op_type("FusedBatchNormV3", "T U U U U -> T U U U U U")
@functools.wraps(_fused_batch_norm)
def _fused_batch_norm_v3(*inputs: Tensor, **attributes: Any) -> list[Tensor]:
    return [*_fused_batch_norm(*inputs, **attributes), inputs[1].new_zeros(())]


def _resized(
    x: Tensor, sizes: Ints, corners: bool, halves: bool, read: Callable[[Tensor, int, Tensor], Tensor]
) -> Tensor:
    """`read` gets each new pixel's coordinate in the old image, in float32 as TensorFlow works it out."""
    require(x.ndim == 4 and len(sizes) == 2, f"cannot resize {x.shape} to {sizes}: give an NHWC image and two sizes")
    require(not (corners and halves), "align_corners and half_pixel_centers exclude each other")
    for axis, count in enumerate(sizes, 1):
        require(not any(known(n) and n < 1 for n in (count, x.shape[axis])), f"cannot resize {x.shape} to {sizes}")
        scale = (x.shape[axis] - 1) / derived(max, count - 1, 1) if corners else x.shape[axis] / count
        x = read(x, axis, (positions(count).float() + 0.5 * halves) * scale)
    return x


@op_type("ResizeBilinear", "T int32 -> float32")
def _resize_bilinear(
    x: Tensor, sizes: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    def read(image: Tensor, axis: int, coordinates: Tensor) -> Tensor:
        exact = coordinates - 0.5 * half_pixel_centers
        low, high = (read_at(image, axis, whole.long()) for whole in (exact.floor(), exact.ceil()))
        return low.lerp(high, along(exact - exact.floor(), axis, 4))

    return _resized(x.float(), sizes, align_corners, half_pixel_centers, read)


@op_type("ResizeNearestNeighbor", "T int32 -> T")
def _resize_nearest(x: Tensor, sizes: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    def read(image: Tensor, axis: int, coordinates: Tensor) -> Tensor:
        return read_at(image, axis, (coordinates + 0.5 * align_corners).long())

    return _resized(x, sizes, align_corners, half_pixel_centers, read)


def _interleaved(first: Ints, second: Ints) -> list[int]:
    return list(itertools.chain(*zip(first, second, strict=True)))


def _blocked(x: Tensor, blocks: Ints) -> Tensor:
    """The dimensions after the first, each as whole blocks and a position in the block."""
    require(len(blocks) < x.ndim and min(blocks, default=0) > 0, f"cannot cut {x.shape} into blocks of {blocks}")
    counts = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    return x.reshape((x.shape[0], *_interleaved(counts, blocks), *x.shape[len(blocks) + 1 :]))


def _unblocked(x: Tensor, count: int) -> Tensor:
    sizes = [x.shape[1 + 2 * i] * x.shape[2 + 2 * i] for i in range(count)]
    return x.reshape((x.shape[0], *sizes, *x.shape[2 * count + 1 :]))


@op_type("SpaceToBatchND", "T Tblock_shape Tpaddings -> T")
def _space_to_batch(x: Tensor, blocks: Ints, paddings: Pairs) -> Tensor:
    count = len(blocks)
    tiles = _blocked(padded(x, [(0, 0), *paddings, *[(0, 0)] * (x.ndim - count - 1)]), blocks)
    return tiles.movedim(list(range(2, 2 * count + 1, 2)), list(range(count))).flatten(0, count)


@op_type("BatchToSpaceND", "T Tblock_shape Tcrops -> T")
def _batch_to_space(x: Tensor, blocks: Ints, crops: Pairs) -> Tensor:
    count = len(blocks)
    require(len(crops) == count and min(blocks, default=0) > 0, f"the blocks {blocks} do not suit the crops {crops}")
    tiles = x.reshape((*blocks, x.size(0) // math.prod(blocks), *x.shape[1:]))
    x = _unblocked(tiles.movedim(list(range(count)), list(range(2, 2 * count + 1, 2))), count)
    for axis, (before, after) in enumerate(crops, 1):
        require(not known(before, after) or min(before, after) >= 0, f"the crops {crops} must not be negative")
        x = x.narrow(axis, before, x.shape[axis] - before - after)
    return x


@op_type("SpaceToDepth", "T -> T")
def _space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    format = _Format(data_format)
    tiles = _blocked(format.enter(x).movedim(1, 3), [block_size] * 2)
    return format.leave(tiles.transpose(2, 3).flatten(3).movedim(3, 1))


@op_type("DepthToSpace", "T -> T")
def _depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    format = _Format(data_format)
    require(block_size > 0, f"the block_size {block_size} must be positive")
    image = format.enter(x).movedim(1, 3)
    tiles = image.unflatten(3, (block_size, block_size, image.shape[3] // block_size**2))
    return format.leave(_unblocked(tiles.transpose(2, 3), 2).movedim(3, 1))


@op_type("SoftmaxCrossEntropyWithLogits", "T T -> T T")
def _cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The losses, and their gradient at the logits."""
    logs = logits.log_softmax(-1)
    return [-(labels * logs).sum(-1), logs.exp() - labels]


@op_type("SparseSoftmaxCrossEntropyWithLogits", "T Tlabels -> T T")
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    hits = functional.one_hot(labels, operator.index(logits.size(1)))
    return [functional.cross_entropy(logits, labels, reduction="none"), logits.softmax(1) - hits]
