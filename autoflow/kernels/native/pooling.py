"""Max pooling over contiguous channels-last images, a vector of channels at a time.

`taps` records which position of its window each result came from, as a number of the images' dtype.
"""

import math

from autoflow.kernels.lanes import Lanes, isnan, where
from autoflow.kernels.native.compilation import Elements, Words, helper, kernel
from autoflow.kernels.native.simd import lane_count, lanewise, load, splat, store


@lanewise
def _if_better(chosen: Lanes, otherwise: Lanes, value: Lanes, best: Lanes) -> Lanes:
    return where((value > best) | isnan(value), chosen, otherwise)


@lanewise
def _if_chosen(gradient: Lanes, chosen: Lanes, tap: Lanes) -> Lanes:
    return where(chosen == tap, gradient, 0)


@helper
def _inside(origin: int, size: int, window: int, dilation: int) -> tuple[int, int]:
    """The taps of a window at `origin` that miss the padding."""
    if origin >= 0 and origin + (window - 1) * dilation < size:
        return 0, window
    return max(0, -(origin // dilation)), min(window, -((origin - size) // dilation))


@kernel
def max_pool(
    begin: int, end: int, scratch: Words,
    out: Elements, taps: Elements, x: Elements,
    height: int, width: int, channels: int, out_height: int, out_width: int,
    window_y: int, window_x: int, stride_y: int, stride_x: int,
    padding_y: int, padding_x: int, dilation_y: int, dilation_x: int,
) -> int:  # fmt: skip
    """One item is a row of one output image."""
    lanes = lane_count(x)
    for item in range(begin, end):
        image, top = x + item // out_height * height * width * channels, item % out_height * stride_y - padding_y
        first_y, stop_y = _inside(top, height, window_y, dilation_y)
        for column in range(out_width):
            left, result = column * stride_x - padding_x, (item * out_width + column) * channels
            first_x, stop_x = _inside(left, width, window_x, dilation_x)
            for c in range(0, channels, 2 * lanes):  # two vectors share the cost of the loops over the window
                rest, far_rest = channels - c, channels - c - lanes
                best = far_best = splat(x, -math.inf)
                chosen = far_chosen = first_tap = splat(x, first_y * window_x + first_x)
                line = image + (((top + first_y * dilation_y) * width + left + first_x * dilation_x) * channels + c)
                for _ in range(first_y, stop_y):
                    pixel, tap = line, first_tap
                    for _ in range(first_x, stop_x):
                        value, far = load(pixel, rest), load(pixel + lanes, far_rest)
                        chosen, best = _if_better(tap, chosen, value, best), _if_better(value, best, value, best)
                        far_chosen = _if_better(tap, far_chosen, far, far_best)
                        far_best = _if_better(far, far_best, far, far_best)
                        pixel, tap = pixel + dilation_x * channels, tap + splat(x, 1)
                    line, first_tap = line + dilation_y * width * channels, first_tap + splat(x, window_x)
                store(out + (result + c), best, rest)
                store(taps + (result + c), chosen, rest)
                store(out + (result + c + lanes), far_best, far_rest)
                store(taps + (result + c + lanes), far_chosen, far_rest)
    return 0


@kernel
def max_unpool(
    begin: int, end: int, scratch: Words,
    x: Elements, out: Elements, taps: Elements,
    height: int, width: int, channels: int, out_height: int, out_width: int,
    window_y: int, window_x: int, stride_y: int, stride_x: int,
    padding_y: int, padding_x: int, dilation_y: int, dilation_x: int,
) -> int:  # fmt: skip
    """Add each value of `out` to the place in `x` that its tap names. One item is a row of one image of `x`."""
    for item in range(begin, end):
        line = x + item * width * channels
        for c in range(0, width * channels, lane_count(x)):
            store(line + c, splat(x, 0), width * channels - c)
        for i in range(window_y):
            row, missed = divmod(item % height + padding_y - i * dilation_y, stride_y)
            if missed or not 0 <= row < out_height:
                continue
            for column in range(out_width):
                left = column * stride_x - padding_x
                result = ((item // height * out_height + row) * out_width + column) * channels
                first_x, stop_x = _inside(left, width, window_x, dilation_x)
                for j in range(first_x, stop_x):
                    pixel, tap = line + (left + j * dilation_x) * channels, splat(x, i * window_x + j)
                    for c in range(0, channels, lane_count(x)):
                        rest = channels - c
                        value, chosen = load(out + (result + c), rest), load(taps + (result + c), rest)
                        store(pixel + c, load(pixel + c, rest) + _if_chosen(value, chosen, tap), rest)
    return 0


@kernel
def max_unpool_tiles(
    begin: int, end: int, scratch: Words,
    x: Elements, out: Elements, taps: Elements,
    height: int, width: int, channels: int, out_height: int, out_width: int, window_y: int, window_x: int,
) -> int:  # fmt: skip
    """`max_unpool` for windows that lie side by side. It writes only within them. One item is a row of `out`."""
    for item in range(begin, end):
        values, choices = out + item * out_width * channels, taps + item * out_width * channels
        pixel = x + (item // out_height * height + item % out_height * window_y) * width * channels
        for i in range(window_y):
            for column in range(0, out_width * channels, channels):
                for j in range(window_x):
                    tap = splat(x, i * window_x + j)
                    for c in range(0, channels, lane_count(x)):
                        rest = channels - c
                        value, chosen = load(values + (column + c), rest), load(choices + (column + c), rest)
                        store(pixel + c, _if_chosen(value, chosen, tap), rest)
                    pixel = pixel + channels
            pixel = pixel + (width - out_width * window_x) * channels
    return 0
