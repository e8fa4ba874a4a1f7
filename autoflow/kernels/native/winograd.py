"""3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products per patch of 2 x 2 outputs, in place of 36.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). A block of patches is transformed
into 16 planes in scratch, each plane is multiplied on the register tile, and the results are transformed back.
`kernels.patches` has the transforms, and says what `grid` and the descriptions of images hold.
"""

from autoflow.kernels.layout import TABLE
from autoflow.kernels.native.compilation import Elements, Words, kernel
from autoflow.kernels.native.simd import FLUSH_DENORMALS, address, call, pointer_like, swap_denormal_mode


@kernel
def convolve(
    begin: int, end: int, scratch: Words,
    y: Elements, x: Elements, weights: Elements, bias: Elements, tile: int, from_input: int, to_output: int,
    zeros: Words, y_image: Words, x_image: Words, grid: Words, x_rows: Words, y_rows: Words, steps: Words,
    block: int, x_pitch: int, y_pitch: int, x_plane: int, y_plane: int, weight_plane: int, panel_depth: int,
) -> int:  # fmt: skip
    """One item is `block` patches. `weights` holds each plane's matrix in panels; a null `bias` is zero."""
    mode, ins, outs = swap_denormal_mode(FLUSH_DENORMALS), x_image[2], y_image[2]
    inputs = pointer_like(x, scratch + TABLE)
    outputs, added = inputs + 16 * x_plane, address(bias) if address(bias) else address(zeros)
    for first in range(begin * block, end * block, block):
        count = min(block, grid[0] * grid[1] * grid[2] - first)
        call(from_input, x, x_image, grid, first, count, ins, inputs, x_plane, x_pitch, x_pitch, 0, zeros, 0)
        for k in range(16):
            a, b, c = inputs + k * x_plane, weights + k * weight_plane, outputs + k * y_plane
            call(tile, a, x_rows, steps, ins, b, panel_depth, c, y_rows, count, outs, 0, 0)
        call(to_output, y, y_image, grid, first, count, outs, outputs, y_plane, y_pitch, y_pitch, 0, scratch, added)
    swap_denormal_mode(mode)
    return 0


@kernel
def weight_gradient(
    begin: int, end: int, scratch: Words,
    totals: Elements, x: Elements, y: Elements, tile: int, from_input: int, from_output: int,
    zeros: Words, y_image: Words, x_image: Words, grid: Words, x_rows: Words, total_rows: Words, steps: Words,
    block: int, x_pitch: int, x_plane: int, y_plane: int, width: int, share: int, strip: int, total_plane: int,
) -> int:  # fmt: skip
    """The gradient of the transformed weights, as (split, 16, in channel, out channel).

    One item is a split of `share` patches, for `strip` output channels.
    """
    mode, ins, outs = swap_denormal_mode(FLUSH_DENORMALS), x_image[2], y_image[2]
    inputs = pointer_like(x, scratch + TABLE)
    gradients, strips, panel = inputs + 16 * x_plane, -(-outs // strip), block * width
    for item in range(begin, end):
        start, left = item // strips * share, item % strips * strip
        columns, stop, part = min(strip, outs - left), min(grid[0] * grid[1] * grid[2], start + share), y + left
        for first in range(start, stop, block):
            count = min(block, stop - first)
            call(from_input, x, x_image, grid, first, count, ins, inputs, x_plane, x_pitch, x_pitch, 0, zeros, 0)
            call(
                from_output,
                part,
                y_image,
                grid,
                first,
                count,
                columns,
                gradients,
                y_plane,
                width,
                width,
                panel,
                zeros,
                0,
            )
            for k in range(16):
                a, b = inputs + k * x_plane, gradients + k * y_plane
                total = totals + ((item // strips * 16 + k) * total_plane + left)
                call(tile, a, x_rows, steps, count, b, block, total, total_rows, ins, columns, 0, first - start)
    swap_denormal_mode(mode)
    return 0


@kernel
def transform(
    begin: int, end: int, scratch: Words,
    written: Elements, images: Elements, planes: Elements, bias: Elements, code: int, zeros: Words,
    image: Words, grid: Words, plane: int, pitch: int, width: int, spacing: int,
) -> int:  # fmt: skip
    """Transform to or from planes that hold every patch. One item is a patch, and a null `bias` is zero."""
    mode, is_output = swap_denormal_mode(FLUSH_DENORMALS), address(written) == address(images)
    spare, added = address(scratch if is_output else zeros), address(bias) if address(bias) else address(zeros)
    start = planes + begin * pitch
    call(code, images, image, grid, begin, end - begin, image[2], start, plane, pitch, width, spacing, spare, added)
    swap_denormal_mode(mode)
    return 0
