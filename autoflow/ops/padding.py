"""Padding: with a value, or with the tensor's own elements."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, as_shape, derived, known
from autoflow.core.spec import Spec
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.convolution import Padding
from autoflow.ops.creation import filled_like, positions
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
        start = derived(max, -before, 0)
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
    size, cut = shape[axis], derived(max, -before, 0)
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
        opposite = tuple((-before, -after) for before, after in sides)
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
