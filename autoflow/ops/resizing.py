"""Resizing images, one dimension at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.dtypes import DType
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, as_size, derived, known
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.blending import blended, unblended
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.pooling import adaptive_average
from autoflow.ops.remembering import remembered
from autoflow.ops.windows import read_at, repeated

_SMOOTH_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
"""With how many dimensions each resizes."""
_BLOCKY_MODES = ("nearest", "nearest-exact", "area")
_SMALL_IMAGE = 128
"""Up to this sum of its sides, PyTorch makes a nearest image of once or twice the size without the scale factor."""


class _Resizing(NamedTuple):
    counts: Shape
    factors: tuple[float | None, ...]
    mode: str
    align_corners: bool
    antialias: bool


def _step(size: int, count: int, factor: float | None, align_corners: bool) -> float:
    """The distance between neighbouring outputs, in input pixels."""
    if align_corners:
        return (size - 1) / (count - 1) if count > 1 else 0.0
    return 1 / factor if factor else size / count


def _nearest(count: int, step: float, mode: str) -> Tensor:
    places = positions(count).to(dtypes.float32) + (0.5 if mode == "nearest-exact" else 0.0)
    return (places * step).floor().long()[:, None]


def _kernel(distance: Tensor, mode: str, sharpness: float) -> Tensor:
    """The weight of a pixel at a distance: a triangle, or the cubic of Keys (1981) with a = `sharpness`."""
    d = distance.abs()
    if mode != "bicubic":
        return (1.0 - d).clamp(min=0.0)
    near, far = ((sharpness + 2) * d - (sharpness + 3)) * d * d + 1.0, (((d - 5.0) * d + 8.0) * d - 4.0) * sharpness
    return where(d < 1.0, near, where(d < 2.0, far, 0.0))


def _taps(count: int, step: float, mode: str, align_corners: bool, dtype: DType) -> tuple[Tensor, Tensor]:
    """The pixels that make each output, as (count, taps), and their weights. Beyond an edge, the edge repeats."""
    places = positions(count).to(dtype)[:, None]
    centres = places * step if align_corners else (places + 0.5) * step - 0.5
    reach = 2 if mode == "bicubic" else 1
    pixels = centres.floor() + (positions(2 * reach) + (1 - reach))
    return pixels.long(), _kernel(pixels - centres, mode, -0.75)


def _antialiased_taps(size: int, count: int, step: float, mode: str, dtype: DType) -> tuple[Tensor, Tensor]:
    """`_taps`, for a kernel that widens as the image shrinks, and that ends at the edges."""
    width, centres = max(step, 1.0), (positions(count).to(dtype)[:, None] + 0.5) * step - 0.5
    reach = math.ceil(width * (2 if mode == "bicubic" else 1))
    pixels = centres.floor() + (positions(2 * reach) + (1 - reach))
    weights = where((pixels >= 0) & (pixels < size), _kernel((pixels - centres) / width, mode, -0.5), 0.0)
    return pixels.long(), weights / weights.sum(1, True)


def _factors(sizes: Shape, resizing: _Resizing) -> Sequence[float | None]:
    counts, factors, mode, *_ = resizing
    if mode != "nearest" or len(counts) != 2 or not known(*sizes, *counts) or sum(counts) > _SMALL_IMAGE:
        return factors
    return [None if n in (size, 2 * size) else factor for size, n, factor in zip(sizes, counts, factors, strict=True)]


def _passes(sizes: Shape, resizing: _Resizing, dtype: DType) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each axis that changes, with its pixels and their weights.

    The last axis of a row-major image is the slowest to read, so it is read when the image is smallest.
    """
    counts, _, mode, align_corners, antialias = resizing
    dimensions = list(enumerate(zip(sizes, counts, _factors(sizes, resizing), strict=True), 2))
    shrinks = known(*sizes, *counts) and math.prod(counts) < math.prod(sizes)
    for axis, (size, count, factor) in dimensions if shrinks else reversed(dimensions):
        step = derived(_step, size, count, factor, align_corners)
        if count == size and (step == 1 or antialias or mode.endswith("linear")):
            continue
        if mode in _BLOCKY_MODES:
            pixels = _nearest(count, step, mode)
            yield axis, pixels, pixels.new_ones(pixels.shape, dtype=dtype)
        elif antialias:
            yield axis, *_antialiased_taps(size, count, step, mode, dtype)
        else:
            yield axis, *_taps(count, step, mode, align_corners, dtype)


def _interpolate_gradient(g: Tensor, x_spec: Spec, resizing: _Resizing) -> Tensor:
    return apply(_interpolate_backward, (g,), (tuple(x_spec.shape[2:]), resizing))


@composite(_interpolate_gradient)
def _interpolate(x: Tensor, *, resizing: _Resizing) -> Tensor:
    sizes, counts = x.shape[2:], resizing.counts
    if resizing.mode in _SMOOTH_MODES:
        require_floating("interpolate", x._spec)
        result = x.to(dtypes.computed_as(x.dtype))
        for axis, pixels, weights in _passes(sizes, resizing, result.dtype):
            result = blended(result, axis, pixels, weights)
        return result.to(x.dtype)
    if known(*sizes, *counts):
        whole = tuple(map(operator.floordiv, counts, sizes))
        if counts == tuple(map(operator.mul, whole, sizes)) and resizing.factors in (whole, (None,) * len(whole)):
            return repeated(x, whole)
    for axis, pixels, _ in _passes(sizes, resizing, dtypes.float32):
        x = read_at(x, axis, pixels[:, 0])
    return x


@composite(lambda g, resizing: apply(_interpolate, (g,), (resizing,)))
def _interpolate_backward(y: Tensor, *, sizes: Shape, resizing: _Resizing) -> Tensor:
    result = y.to(dtypes.computed_as(y.dtype))
    for axis, pixels, weights in reversed(list(_passes(sizes, resizing, result.dtype))):
        result = unblended(result, axis, pixels, weights, sizes[axis - 2])
    return result.to(y.dtype)


def _per_dimension(name: str, value: Any, x: Spec) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * (x.ndim - 2)
    if len(values) != x.ndim - 2:
        raise ValueError(f"interpolate: got {name}={value} for {tuple(x.shape)}: give one for each after (N, C)")
    return values


def _require_mode(x: Spec, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if x.ndim not in (3, 4, 5) or (mode not in _BLOCKY_MODES and _SMOOTH_MODES.get(mode) != x.ndim - 2):
        raise NotImplementedError(
            f"interpolate: mode={mode!r} does not resize {tuple(x.shape)}: give (N, C) and 1 to 3 dimensions "
            f"more, and use one of {_BLOCKY_MODES}, or by that number one of {_SMOOTH_MODES}"
        )
    if align_corners is not None and mode in _BLOCKY_MODES:
        raise ValueError(f"interpolate: align_corners has no meaning for mode={mode!r}: leave it out")
    if antialias and (_SMOOTH_MODES.get(mode) != 2 or align_corners):
        raise ValueError("interpolate: antialias needs mode 'bilinear' or 'bicubic', without align_corners")


@remembered
def _resizing(
    x: Spec, size: Any, scale_factor: Any, mode: str, align_corners: bool | None, recompute: bool | None,
    antialias: bool,
) -> _Resizing:  # fmt: skip
    _require_mode(x, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None) or (recompute and size is not None):
        raise ValueError(f"interpolate: got size={size} and scale_factor={scale_factor}: give exactly one")
    factors: tuple[Any, ...] = (None,) * (x.ndim - 2)
    if size is None:
        given = tuple(map(float, _per_dimension("scale_factor", scale_factor, x)))
        counts = tuple(derived(math.floor, n) for n in map(operator.mul, x.shape[2:], given))
        factors = factors if recompute else given
    else:
        counts = tuple(map(as_size, _per_dimension("size", size, x)))
    if any(known(count) and count < 1 for count in (*counts, *x.shape[2:])):
        raise RuntimeError(f"interpolate: cannot resize {tuple(x.shape)} to {counts}: every size must be positive")
    return _Resizing(counts, factors, mode, bool(align_corners), bool(antialias))


def interpolate(
    input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest", align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize what follows (N, C) to `size`, or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" and "trilinear". With
    `align_corners` the centres of the corner pixels stay in place, and otherwise the image's edges do.
    """
    resizing = _resizing(input._spec, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if mode == "area":
        return adaptive_average(len(resizing.counts), input, resizing.counts)
    return apply(_interpolate, (input,), (resizing,))


def _require_factor(op: str, input: Tensor, factor: int, divided: Sequence[int], by: int) -> None:
    if input.ndim < 3 or factor < 1 or any(size % by != 0 for size in divided):
        raise RuntimeError(
            f"{op}: got {tuple(input.shape)} and a factor of {factor}: {by} must divide {tuple(divided)}"
        )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    r = upscale_factor
    _require_factor("pixel_shuffle", input, r, input.shape[-3:-2], r * r)
    *batch, channels, height, width = input.shape
    tiles = input.unflatten(-3, (channels // (r * r), r, r)).movedim((-4, -3), (-3, -1))
    return tiles.reshape(*batch, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    _require_factor("pixel_unshuffle", input, r, input.shape[-2:], r)
    *batch, channels, height, width = input.shape
    tiles = input.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return tiles.reshape(*batch, channels * r * r, height // r, width // r)
