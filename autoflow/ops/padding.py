"""Padding, and the sliding blocks of an image as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, as_shape, derived, differ, known, replaced
from autoflow.core.tensor import Tensor
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Padding, Sizes, per_dimension
from autoflow.ops.creation import positions
from autoflow.ops.pooling import Window, window_count
from autoflow.ops.views import sliced, spread
from autoflow.ops.windows import along, read_at

PADDING_MODES = ("constant", "reflect", "replicate", "circular")


def _filled(x: Tensor, axis: int, before: int, after: int, value: Tensor | None) -> Tensor:
    start, cut = derived(max, before, 0), derived(max, -1 * before, 0)
    size, total = derived(max, x.shape[axis] - cut + derived(min, after, 0), 0), x.shape[axis] + before + after
    padded = spread(sliced(x, axis, cut, size), axis, start, 1, total)
    if value is None:
        return padded
    places = along(positions(total), axis, x.ndim)
    return where((places >= start) & (places < start + size), padded, value.to(x.dtype))


def _continued(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size, cut = x.shape[axis], derived(max, -1 * before, 0)
    period = size - cut + derived(min, after, 0)  # what is cut off does not come round again
    most = {"reflect": size - 1, "circular": period}.get(mode, math.inf)
    if known(size, before, after) and (not size or max(before, after) > most):
        raise RuntimeError(f"pad: dimension {axis} of {tuple(x.shape)} is too short to {mode} by {before} and {after}")
    places = positions(size + before + after) - before
    if mode == "reflect":
        places = (size - 1) - (places.abs() - (size - 1)).abs()
    elif mode == "circular":
        places = (places - cut) % period + cut
    return read_at(x, axis, places)


@composite()
def _pad(x: Tensor, value: Tensor | None, *, sides: Padding, mode: str) -> Tensor:
    for axis, (before, after) in enumerate(sides, x.ndim - len(sides)):
        if known(total := x.shape[axis] + before + after) and total < 0:
            raise RuntimeError(f"pad: {before} and {after} cut more than all of dimension {axis} of {tuple(x.shape)}")
        if not before == after == 0:
            x = (
                _filled(x, axis, before, after, value)
                if mode == "constant"
                else _continued(x, axis, before, after, mode)
            )
    return x


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add, or if negative cut, so many positions before and after the last dimension, then the one before it, ...

    The modes: "constant" fills with `value`, "reflect" mirrors about the edge, "replicate" repeats the edge,
    and "circular" wraps around.
    """
    amounts = as_shape(pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: got {amounts} for {tuple(input.shape)}: give two numbers for each padded dimension")
    if mode not in PADDING_MODES or (value and mode != "constant"):
        raise RuntimeError(
            f"pad: got mode={mode!r} and value={value}: use one of {PADDING_MODES}; only the first fills"
        )
    return apply(_pad, (input, value or None), (tuple(zip(amounts[-2::-2], amounts[::-2], strict=True)), mode))


def _block_pixels(op: str, image: Shape, window: Window) -> tuple[Tensor, Shape]:
    """The position in the flattened, padded image of each tap of each block, and that image's size."""
    counts = [window_count(*sizes, False) for sizes in zip(image, *window, strict=True)]
    if any(known(count) and count < 1 for count in counts):
        raise RuntimeError(f"{op}: a block of {window.size} does not fit an image of {tuple(image)}: pad it more")
    padded = tuple(size + 2 * pad for size, pad in zip(image, window.padding, strict=True))
    rows, columns = (
        positions(taps)[:, None] * dilation + positions(count) * stride
        for count, taps, stride, _, dilation in zip(counts, *window, strict=True)
    )
    pixels = rows[:, None, :, None] * padded[1] + columns[None, :, None, :]
    return pixels.reshape(math.prod(window.size), math.prod(counts)), padded


@composite()
def _unfold(x: Tensor, *, window: Window) -> Tensor:
    if x.ndim not in (3, 4):
        raise RuntimeError(f"unfold: got {tuple(x.shape)}: expected (N, C, H, W) or (C, H, W)")
    pixels, _ = _block_pixels("unfold", x.shape[-2:], window)
    down, across = window.padding
    return read_at(pad(x, (across, across, down, down)).flatten(-2), x.ndim - 2, pixels).flatten(-3, -2)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each sliding block of (N, C, H, W) as a column of (N, C * taps, blocks)."""
    return apply(_unfold, (input,), (Window.of("unfold", 2, kernel_size, stride, padding, dilation),))


@composite()
def _fold(x: Tensor, *, image: Shape, window: Window) -> Tensor:
    pixels, padded = _block_pixels("fold", image, window)
    taps, blocks = pixels.shape
    if x.ndim not in (2, 3) or x.shape[-2] % taps != 0 or differ(x.shape[-1:], (blocks,)):
        raise RuntimeError(f"fold: got {tuple(x.shape)}: expected (N, C * {taps}, {blocks}), with or without N")
    values = x.reshape(*x.shape[:-2], x.shape[-2] // taps, taps * blocks)
    blank = x.new_zeros(replaced(values.shape, x.ndim - 1, math.prod(padded)))
    sums = gathering.put(blank, pixels.reshape(-1), values, x.ndim - 1, adds=True).unflatten(-1, padded)
    down, across = window.padding
    return pad(sums, (-across, -across, -down, -down))


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: add each column to its block of an image of `output_size`."""
    window = Window.of("fold", 2, kernel_size, stride, padding, dilation)
    return apply(_fold, (input,), (per_dimension("fold", "output_size", output_size, 2), window))
