"""3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products per patch of 2 x 2 outputs, in place of 36.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). A block of patches is transformed
into 16 planes in scratch, each plane is multiplied on the register tile, and the results are transformed back.
Images are contiguous and channels-last, and described as `[height, width, channels, top, left]`, where the last
two say how far before the image the first patch starts. `grid` counts the patches: samples, rows and columns.
"""

from typing import Any

from autoflow.kernels.layout import TABLE
from autoflow.kernels.native.compilation import Elements, Words, helper, kernel
from autoflow.kernels.native.loops import advance, unravel
from autoflow.kernels.native.simd import (
    FLUSH_DENORMALS,
    address,
    call,
    itemsize,
    lane_count,
    load,
    pointer_like,
    prefetch,
    splat,
    store,
    swap_denormal_mode,
)

_PIXELS_AHEAD = 64
"""Images are prefetched this far past a patch: its pixels are too scattered for the processor to foresee."""


@helper
def _locate(pixels: Words, images: Elements, image: Words, patch: Words, side: int, spare: Elements) -> None:
    """The addresses of the pixels of the patch at (sample, row, column), with `spare` for those outside the image."""
    height, width, channels = image[0], image[1], image[2]
    top, left = 2 * patch[1] - image[3], 2 * patch[2] - image[4]
    corner = images + ((patch[0] * height + top) * width + left) * channels
    is_whole = top >= 0 and left >= 0 and top + side <= height and left + side <= width
    for i in range(side):
        for j in range(side):
            inside = is_whole or (0 <= top + i < height and 0 <= left + j < width)
            pixels[i * side + j] = address(corner + (i * width + j) * channels if inside else spare)


@helper
def _from_inputs(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a - c, b + c, c - b, b - d


@helper
def _input_row(model: Elements, pixels: Words, c: int, rest: int) -> Any:
    first, second = load(pointer_like(model, pixels[0]) + c, rest), load(pointer_like(model, pixels[1]) + c, rest)
    third, fourth = load(pointer_like(model, pixels[2]) + c, rest), load(pointer_like(model, pixels[3]) + c, rest)
    return _from_inputs(first, second, third, fourth)


@helper
def _store_column(planes: Elements, plane: int, values: Any) -> None:
    for i in range(4):
        store(planes + 4 * i * plane, values[i], lane_count(planes))


@helper
def _transform_input(planes: Elements, plane: int, pixels: Words, channels: int) -> None:
    for c in range(0, channels, lane_count(planes)):
        rest = channels - c
        for i in (10, 11, 14, 15):  # the corner that no earlier patch covers
            prefetch(pixels[i] + (_PIXELS_AHEAD * channels + c) * itemsize(planes))
        first, second = _input_row(planes, pixels, c, rest), _input_row(planes, pixels + 4, c, rest)
        third, fourth = _input_row(planes, pixels + 8, c, rest), _input_row(planes, pixels + 12, c, rest)
        for j in range(4):
            _store_column(planes + (j * plane + c), plane, _from_inputs(first[j], second[j], third[j], fourth[j]))


@helper
def _to_outputs(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a + b + c, b - c - d


@helper
def _output_row(planes: Elements, plane: int) -> Any:
    lanes = lane_count(planes)
    first, second = load(planes, lanes), load(planes + plane, lanes)
    return _to_outputs(first, second, load(planes + 2 * plane, lanes), load(planes + 3 * plane, lanes))


@helper
def _transform_output(pixels: Words, planes: Elements, plane: int, bias: Elements, channels: int) -> None:
    for c in range(0, channels, lane_count(planes)):
        first, second = _output_row(planes + c, plane), _output_row(planes + (4 * plane + c), plane)
        third, fourth = _output_row(planes + (8 * plane + c), plane), _output_row(planes + (12 * plane + c), plane)
        for i in range(4):
            prefetch(pixels[i] + (_PIXELS_AHEAD * channels + c) * itemsize(planes))
        offset = load(bias + c, channels - c)
        for j in range(2):
            upper, lower = _to_outputs(first[j], second[j], third[j], fourth[j])
            store(pointer_like(planes, pixels[j]) + c, upper + offset, channels - c)
            store(pointer_like(planes, pixels[2 + j]) + c, lower + offset, channels - c)


@helper
def _from_outputs(a: Any, b: Any) -> Any:
    """The transpose of `_to_outputs`, but for the sign of the last, which the weight's transform restores."""
    return a, a + b, a - b, b


@helper
def _gradient_row(model: Elements, pixels: Words, c: int, rest: int) -> Any:
    return _from_outputs(load(pointer_like(model, pixels[0]) + c, rest), load(pointer_like(model, pixels[1]) + c, rest))


@helper
def _count_up(table: Words, count: int, step: int) -> None:
    for i in range(count):
        table[i] = i * step


@helper
def _zeros(place: Elements, count: int) -> Elements:
    for c in range(0, count, lane_count(place)):
        store(place + c, splat(place, 0), lane_count(place))
    return place


@kernel
def convolve(
    begin: int, end: int, scratch: Words,
    y: Elements, x: Elements, weights: Elements, bias: Elements, tile: int, y_image: Words, x_image: Words,
    grid: Words, block: int, x_pitch: int, y_pitch: int, x_plane: int, y_plane: int, weight_plane: int,
) -> int:  # fmt: skip
    """One item is `block` patches. `weights` holds each plane's matrix in panels; a null `bias` is zero."""
    mode, size = swap_denormal_mode(FLUSH_DENORMALS), itemsize(x)
    x_rows, y_rows, steps, pixels = scratch, scratch + TABLE, scratch + 2 * TABLE, scratch + 3 * TABLE
    zeros = _zeros(pointer_like(x, scratch + 4 * TABLE), max(x_pitch, y_pitch))
    unused = zeros + max(x_pitch, y_pitch)
    inputs = unused + y_pitch
    outputs = inputs + 16 * x_plane
    patch, channels, patches = pixels + 16, x_image[2], grid[0] * grid[1] * grid[2]
    _count_up(x_rows, block, x_pitch * size)
    _count_up(y_rows, block, y_pitch * size)
    _count_up(steps, channels, size)
    for first in range(begin * block, end * block, block):
        count = min(block, patches - first)
        unravel(patch, first, grid, 3)
        for i in range(count):
            _locate(pixels, x, x_image, patch, 4, zeros)
            _transform_input(inputs + i * x_pitch, x_plane, pixels, channels)
            advance(patch, grid, 3)
        for k in range(16):
            a, b, c = inputs + k * x_plane, weights + k * weight_plane, outputs + k * y_plane
            call(tile, a, x_rows, steps, channels, b, channels, c, y_rows, count, y_image[2], 0, 0)
        unravel(patch, first, grid, 3)
        for i in range(count):
            _locate(pixels, y, y_image, patch, 2, unused)
            _transform_output(pixels, outputs + i * y_pitch, y_plane, bias if address(bias) else zeros, y_image[2])
            advance(patch, grid, 3)
    swap_denormal_mode(mode)
    return 0


@kernel
def weight_gradient(
    begin: int, end: int, scratch: Words,
    totals: Elements, x: Elements, y: Elements, tile: int, y_image: Words, x_image: Words,
    grid: Words, block: int, x_pitch: int, x_plane: int, y_plane: int, width: int, share: int, strip: int,
) -> int:  # fmt: skip
    """The gradient of the transformed weights, as (split, 16, in channel, out channel).

    One item is a split of `share` patches, for `strip` output channels.
    """
    mode, size, lanes = swap_denormal_mode(FLUSH_DENORMALS), itemsize(x), lane_count(x)
    x_rows, total_rows, steps, pixels = scratch, scratch + TABLE, scratch + 2 * TABLE, scratch + 3 * TABLE
    patch, channels, outs, patches = pixels + 16, x_image[2], y_image[2], grid[0] * grid[1] * grid[2]
    zeros = _zeros(pointer_like(x, scratch + 4 * TABLE), TABLE)
    inputs = zeros + TABLE
    gradients, strips = inputs + 16 * x_plane, -(-outs // strip)
    _count_up(x_rows, channels, size)
    _count_up(total_rows, channels, outs * size)
    _count_up(steps, block, x_pitch * size)
    for item in range(begin, end):
        start, left = item // strips * share, item % strips * strip
        columns, stop = min(strip, outs - left), min(patches, start + share)
        unravel(patch, start, grid, 3)
        for first in range(start, stop, block):
            count = min(block, stop - first)
            for i in range(count):
                _locate(pixels, x, x_image, patch, 4, zeros)
                _transform_input(inputs + i * x_pitch, x_plane, pixels, channels)
                _locate(pixels, y, y_image, patch, 2, zeros)
                advance(patch, grid, 3)
                for panel in range(0, columns, width):
                    for c in range(panel, panel + width, lanes):
                        upper = _gradient_row(y, pixels, left + c, columns - c)
                        lower = _gradient_row(y, pixels + 2, left + c, columns - c)
                        place = gradients + (panel * block + i * width + c - panel)
                        for j in range(4):
                            _store_column(place + j * y_plane, y_plane, _from_outputs(upper[j], lower[j]))
            for k in range(16):
                a, b = inputs + k * x_plane, gradients + k * y_plane
                total = totals + ((item // strips * 16 + k) * channels * outs + left)
                call(tile, a, x_rows, steps, count, b, block, total, total_rows, channels, columns, 0, first - start)
    swap_denormal_mode(mode)
    return 0
