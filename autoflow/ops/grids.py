"""Reading an image at fractional positions, as spatial transformers and optical flow do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core.op import composite
from autoflow.core.sizes import differ
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.checks import require_floating
from autoflow.ops.creation import positions
from autoflow.ops.joining import stack
from autoflow.ops.windows import along, read_at


def _in_pixels(coordinate: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """A coordinate from -1 to 1 as a position among the pixels' centres."""
    if padding_mode == "reflection":
        coordinate = 1.0 - ((coordinate + 1.0) % 4.0 - 2.0).abs()
    place = (coordinate + 1.0) * ((size - 1) / 2) if align_corners else (coordinate + 1.0) * (size / 2) - 0.5
    return place if padding_mode == "zeros" else where(place <= 0.0, 0.0, where(place >= size - 1, size - 1, place))


def _neighbours(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels that are read along one dimension, with their weights."""
    if mode == "nearest":
        return [(place.detach().round(), place.new_ones(()))]
    low = place.detach().floor()
    return [(low, low + 1.0 - place), (low + 1.0, place - low)]


@composite()
def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    require_floating("grid_sample", x._spec, grid._spec)
    sizes, pixels = x.shape[2:], x.movedim(1, -1).flatten(0, -2)
    coordinates = zip(reversed(grid.unbind(-1)), sizes, strict=True)
    choices = [_neighbours(_in_pixels(*pair, padding_mode, align_corners), mode) for pair in coordinates]
    terms = []
    for corner in itertools.product(*choices):
        row, inside = along(positions(x.shape[0]), 0, grid.ndim - 1), grid.new_ones(()).bool()
        for (place, _), size in zip(corner, sizes, strict=True):
            row, inside = row * size + place.long(), inside & (place >= 0) & (place < size)
        weight = math.prod((share for _, share in corner), start=grid.new_ones(()))
        terms.append(where(inside[..., None], read_at(pixels, 0, row), 0.0) * weight[..., None])
    return sum(terms[1:], terms[0]).movedim(-1, 1)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """(N, C, H, W) at each (x, y) of a grid of (N, H', W', 2), where -1 and 1 are the edges. Likewise in 3 dimensions.

    `mode` is "bilinear" or "nearest". Outside, `padding_mode` reads "zeros", the "border" or a "reflection".
    """
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: got mode={mode!r} and padding_mode={padding_mode!r}: "
            "use 'bilinear' or 'nearest', and 'zeros', 'border' or 'reflection'"
        )
    rank = input.ndim - 2
    fits = rank in (2, 3) and grid.ndim == input.ndim and 0 not in input.shape[2:]
    if not fits or differ((grid.shape[0], grid.shape[-1]), (input.shape[0], rank)):
        raise RuntimeError(
            f"grid_sample: got {tuple(input.shape)} and a grid of {tuple(grid.shape)}: "
            "expected (N, C, H, W) and (N, H', W', 2), or their like in 3 dimensions"
        )
    return apply(_grid_sample, (input, grid), (mode, padding_mode, bool(align_corners)))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies matrices of (N, 2, 3), or (N, 3, 4), to give a result of `size`."""
    rank = len(size) - 2
    if rank not in (2, 3) or differ(theta.shape, (size[0], rank, rank + 1)):
        raise ValueError(f"affine_grid: matrices of {tuple(theta.shape)} do not suit a size of {tuple(size)}")
    columns = [theta.new_ones(size[2:])]
    for axis, count in enumerate(size[2:]):
        centred = (positions(count) * 2 - (count - 1)).to(theta.dtype)
        columns.insert(0, along(centred / (max(count - 1, 1) if align_corners else count), axis, rank).expand(size[2:]))
    return (stack(columns, -1).flatten(0, -2) @ theta.mT).unflatten(1, size[2:])
