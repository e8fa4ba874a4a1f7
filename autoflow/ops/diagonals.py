"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any, Unpack

import numpy as np

from autoflow.autograd.dispatch import apply, apply_view
from autoflow.core import arrays, dtypes
from autoflow.core.op import Op, composite
from autoflow.core.sizes import axis_of, derived
from autoflow.core.spec import Spec, strided
from autoflow.core.tensor import Tensor
from autoflow.ops import views
from autoflow.ops.arithmetic import where
from autoflow.ops.batching import from_the_end
from autoflow.ops.creation import Options, chosen_dtype, positions
from autoflow.ops.joining import cat
from autoflow.ops.writing import write


def _heights(rows: int, columns: int) -> Tensor:
    """How far above the main diagonal each element of a matrix lies."""
    return positions(columns) - positions(rows).unsqueeze(1)


def _or_zero(keep: Tensor, x: Tensor) -> Tensor:
    return where(keep, x, False)  # the weakest zero, which every dtype absorbs


@composite((lambda g, diagonal, upper: (triu if upper else tril)(g, diagonal), None))
def _triangle(x: Tensor, diagonal: Tensor, *, upper: bool) -> Tensor:
    if x.ndim < 2:
        raise RuntimeError(f"{'triu' if upper else 'tril'}: expected matrices, got {tuple(x.shape)}")
    heights = _heights(*x.shape[-2:])
    return _or_zero(heights >= diagonal if upper else heights <= diagonal, x).contiguous()


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above a diagonal, which counts upwards from the main one."""
    return apply(_triangle, (input, diagonal), (False,))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below a diagonal, which counts upwards from the main one."""
    return apply(_triangle, (input, diagonal), (True,))


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps."""
    found = np.array(np.tril_indices(row, offset, col))
    return arrays.copy_of(found, chosen_dtype("tril_indices", options, dtypes.int64))


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps."""
    found = np.array(np.triu_indices(row, offset, col))
    return arrays.copy_of(found, chosen_dtype("triu_indices", options, dtypes.int64))


def _infer_diagonal(x: Spec) -> Spec:
    return strided(x.shape[:-1], x.dtype, (*x.strides[:-2], x.strides[-2] + x.strides[-1]))


def _on_the_diagonal(x: Tensor) -> Tensor:
    return _or_zero(_heights(x.shape[-1], x.shape[-1]) == 0, x.unsqueeze(-2))


_diagonal = Op("diagonal", _infer_diagonal, gradient=_on_the_diagonal, batch=from_the_end, offset=lambda x: 0)
"""The main diagonals of square matrices."""


def _matrix_axes(op: str, dim1: int, dim2: int, rank: int) -> tuple[int, int]:
    first, second = axis_of(op, dim1, rank), axis_of(op, dim2, rank)
    if first == second:
        raise RuntimeError(f"{op}: dimensions {dim1} and {dim2} of {rank} are the same one")
    return first, second


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonals over two dimensions, as the last one. `offset` counts upwards from the main diagonal."""
    x = views.movedim(input, _matrix_axes("diagonal", dim1, dim2, input.ndim), (-2, -1))
    top, left = max(-operator.index(offset), 0), max(offset, 0)
    length = derived(lambda rows, columns: max(min(rows - top, columns - left), 0), *x.shape[-2:])
    square = views.sliced(views.sliced(x, x.ndim - 2, top, length), x.ndim - 1, left, length)
    return apply_view(_diagonal, square, ())


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices over two dimensions, with the last dimension of `input` on a diagonal and zeros elsewhere."""
    axes, result = _matrix_axes("diag_embed", dim1, dim2, input.ndim + 1), _on_the_diagonal(input)
    if offset:
        size = input.shape[-1] + abs(offset)
        for axis, start in ((input.ndim - 1, max(-offset, 0)), (input.ndim, max(offset, 0))):
            result = views.spread(result, axis, start, 1, size)
    return views.movedim(result, (-2, -1), axes).contiguous()


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix that has a vector as its diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got {tuple(input.shape)}: use diagonal() for batches")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got {tuple(input.shape)}: sum its diagonal() instead")
    return diagonal(input).sum()


def block_diag(*tensors: Any) -> Tensor:
    """One matrix with the given ones along its diagonal."""
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError(f"block_diag: expected matrices, got {[tuple(x.shape) for x in tensors]}")
    blocks = [x if x.ndim == 2 else x.reshape(1, -1) for x in tensors]
    widths = [block.shape[1] for block in blocks]
    return cat([views.spread(block, 1, sum(widths[:i]), 1, sum(widths)) for i, block in enumerate(blocks)])


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the main diagonal of a matrix to one value."""
    if self.ndim != 2:
        raise RuntimeError(
            f"fill_diagonal_: expected a matrix, got {tuple(self.shape)}: fill_() its diagonal() instead"
        )
    write(diagonal(self), fill_value, "fill_diagonal_")
    return self


MEMBERS = {"fill_diagonal_": fill_diagonal_}

__all__ = ["block_diag", "diag", "diag_embed", "diagonal", "trace", "tril", "tril_indices", "triu", "triu_indices"]
