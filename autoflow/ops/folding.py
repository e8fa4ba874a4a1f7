"""The sliding blocks of an image as columns, and back."""

from __future__ import annotations

import math

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, differ, known, replaced
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops import gathering
from autoflow.ops.convolution import Sizes, per_dimension
from autoflow.ops.creation import positions
from autoflow.ops.padding import pad
from autoflow.ops.pooling import Window, window_count
from autoflow.ops.windows import read_at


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


def _unfold_gradient(g: Tensor, x_spec: Spec, window: Window) -> Tensor:
    return apply(_fold, (g,), (tuple(x_spec.shape[-2:]), window))


@composite(_unfold_gradient)
def _unfold(x: Tensor, *, window: Window) -> Tensor:
    if x.ndim not in (3, 4):
        raise RuntimeError(f"unfold: got {tuple(x.shape)}: expected (N, C, H, W) or (C, H, W)")
    pixels, _ = _block_pixels("unfold", x.shape[-2:], window)
    down, across = window.padding
    return read_at(pad(x, (across, across, down, down)).flatten(-2), x.ndim - 2, pixels).flatten(-3, -2)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each sliding block of (N, C, H, W) as a column of (N, C * taps, blocks)."""
    return apply(_unfold, (input,), (Window.of("unfold", 2, kernel_size, stride, padding, dilation),))


@composite(lambda g, window: apply(_unfold, (g,), (window,)))
def _fold(x: Tensor, *, image: Shape, window: Window) -> Tensor:
    pixels, padded = _block_pixels("fold", image, window)
    taps, blocks = pixels.shape
    if x.ndim not in (2, 3) or x.shape[-2] % taps != 0 or differ(x.shape[-1:], (blocks,)):
        raise RuntimeError(f"fold: got {tuple(x.shape)}: expected (N, C * {taps}, {blocks}), with or without N")
    values = x.reshape(*x.shape[:-2], x.shape[-2] // taps, taps * blocks)
    shape = replaced(values.shape, x.ndim - 1, math.prod(padded))
    sums = gathering.added(values, pixels.reshape(-1), x.ndim - 1, shape).unflatten(-1, padded)
    down, across = window.padding
    return pad(sums, (-across, -across, -down, -down))


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: add each column to its block of an image of `output_size`."""
    window = Window.of("fold", 2, kernel_size, stride, padding, dilation)
    return apply(_fold, (input,), (per_dimension("fold", "output_size", output_size, 2), window))
