"""Padding, and the sliding blocks of an image as columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, as_shape, derived, differ, known, replaced
from autoflow.core.spec import Spec
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops import gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Padding, Sizes, per_dimension
from autoflow.ops.creation import filled_like, positions
from autoflow.ops.pooling import Window, window_count
from autoflow.ops.remembering import remembered
from autoflow.ops.views import sliced, spread
from autoflow.ops.windows import added_at, read_at
from autoflow.ops.writing import write

PADDING_MODES = ("constant", "reflect", "replicate", "circular")


def _changed(rank: int, sides: Padding) -> Iterator[tuple[int, int, int]]:
    """Each axis that is padded or cut, and by how much before and after."""
    for axis, (before, after) in enumerate(sides, rank - len(sides)):
        if not before == after == 0:
            yield axis, before, after


def _cut(x: Tensor, sides: Padding) -> Tensor:
    """The view that the negative amounts leave."""
    for axis, before, after in _changed(x.ndim, sides):
        start = derived(max, -1 * before, 0)
        length = x.shape[axis] - start + derived(min, after, 0)
        if known(length) and length < 0:
            raise RuntimeError(f"pad: {before} and {after} cut more than all of dimension {axis} of {tuple(x.shape)}")
        x = x if length == x.shape[axis] else sliced(x, axis, start, length)
    return x


def _framed(x: Tensor, value: Tensor | None, sides: Padding) -> Tensor:
    margins = [
        (axis, derived(max, before, 0), derived(max, after, 0)) for axis, before, after in _changed(x.ndim, sides)
    ]
    x = _cut(x, sides)

    def among_zeros(inside: Tensor) -> Tensor:
        for axis, before, after in margins:
            inside = spread(inside, axis, before, 1, inside.shape[axis] + before + after)
        return inside

    if isinstance(x, Proxy):  # these ops can be exported, where a write could only be imitated
        padded = among_zeros(x)
        return padded if value is None else where(among_zeros(x.new_ones(x.shape)) != 0, padded, value.to(x.dtype))
    shape = list(x.shape)
    for axis, before, after in margins:
        shape[axis] += before + after
    inside = whole = filled_like(x, tuple(shape), 0.0 if value is None else value)
    for axis, before, _ in margins:
        inside = sliced(inside, axis, before, x.shape[axis])
    write(inside, x)
    return whole


def _sources(shape: Shape, axis: int, before: int, after: int, mode: str) -> Tensor:
    """The position that each of the result's comes from. One that lies outside stands for the nearest edge."""
    size, cut = shape[axis], derived(max, -1 * before, 0)
    period = size - cut + derived(min, after, 0)  # what is cut off does not come round again
    most = {"reflect": size - 1, "circular": period}.get(mode, math.inf)
    if known(size, before, after) and (not size or max(before, after) > most or size + before + after < 0):
        raise RuntimeError(f"pad: dimension {axis} of {tuple(shape)} is too short to {mode} by {before} and {after}")
    places = positions(size + before + after) - before
    if mode == "reflect":
        return (size - 1) - (places.abs() - (size - 1)).abs()
    return (places - cut) % period + cut if mode == "circular" else places


def _pad_gradient(g: Tensor, x_spec: Spec, sides: Padding, mode: str) -> Tensor:
    if mode == "constant":
        opposite = tuple((-1 * before, -1 * after) for before, after in sides)
        only_adds = all(known(amount) and amount >= 0 for pair in sides for amount in pair)
        return _cut(g, opposite) if only_adds else apply(_pad, (g, None), (opposite, mode))
    for axis, before, after in reversed(list(_changed(g.ndim, sides))):
        g = added_at(g, axis, _sources(x_spec.shape, axis, before, after, mode), x_spec.shape[axis])
    return g


@composite((_pad_gradient, None))
def _pad(x: Tensor, value: Tensor | None, *, sides: Padding, mode: str) -> Tensor:
    if mode == "constant":
        return _framed(x, value, sides)
    for axis, before, after in _changed(x.ndim, sides):
        x = read_at(x, axis, _sources(x.shape, axis, before, after, mode))
    return x


@remembered
def _sides(x: Spec, *amounts: int) -> Padding:
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise RuntimeError(f"pad: got {amounts} for {tuple(x.shape)}: give two numbers for each padded dimension")
    return tuple(zip(amounts[-2::-2], amounts[::-2], strict=True))


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add, or if negative cut, so many positions before and after the last dimension, then the one before it, ...

    The modes: "constant" fills with `value`, "reflect" mirrors about the edge, "replicate" repeats the edge,
    and "circular" wraps around.
    """
    if mode not in PADDING_MODES or (value and mode != "constant"):
        raise RuntimeError(
            f"pad: got mode={mode!r} and value={value}: use one of {PADDING_MODES}; only the first fills"
        )
    return apply(_pad, (input, value or None), (_sides(input._spec, *as_shape(pad)), mode))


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


@composite(lambda g, x_spec, window: apply(_fold, (g,), (tuple(x_spec.shape[-2:]), window)))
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
