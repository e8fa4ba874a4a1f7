"""Joining tensors along a dimension, and cutting them up again."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from autoflow.autograd.batching import Batched, is_symbolic
from autoflow.autograd.dispatch import apply, call_for
from autoflow.autograd.node import GraphNode, node_of, pick
from autoflow.core import dtypes, ir
from autoflow.core.op import Op
from autoflow.core.sizes import Shape, as_shape, axis_of, differ, known, replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.views import reshape, sliced, unsqueeze

Sizes = int | Sequence[int]


def _infer_cat(*pieces: Spec, axis: int) -> Spec:
    first = pieces[0]
    for piece in pieces:
        if piece.ndim != first.ndim or differ(replaced(piece.shape, axis), replaced(first.shape, axis)):
            raise RuntimeError(
                f"cat: cannot join {tuple(first.shape)} and {tuple(piece.shape)} along {axis}: "
                "the other sizes must agree"
            )
    dtype = functools.reduce(dtypes.promote_types, (piece.dtype for piece in pieces))
    order = first.fresh().order if first.ndim > 3 else None
    return dense(replaced(first.shape, axis, sum(piece.shape[axis] for piece in pieces)), dtype, order)


def _lower_cat(builder: ir.Builder, out: ir.View, *pieces: ir.View, axis: int) -> None:
    start = 0
    for piece in pieces:
        builder.copy(out.sliced(axis, start, piece.shape[axis]), piece)
        start += piece.shape[axis]


_cat = Op(
    "cat",
    _infer_cat,
    _lower_cat,
    lambda g, pieces_spec, axis: split(g, [p.shape[axis] for p in pieces_spec], axis),
    batch=with_leading_axis,
)


def _tensors(op: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {tensors!r:.80}")
    if not tensors:
        raise ValueError(f"{op}: expected at least one tensor")
    return tensors


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are passed over."""
    pieces = [tensor for tensor in _tensors("cat", tensors) if tensor.shape != (0,)] or tensors
    if not pieces[0].ndim:
        raise RuntimeError("cat: 0-d tensors have no dimension to join along: use stack()")
    return apply(_cat, pieces, (axis_of("cat", dim, pieces[0].ndim),))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    for tensor in _tensors("stack", tensors):
        if differ(tensor.shape, tensors[0].shape):
            raise RuntimeError(
                f"stack: got shapes {tuple(tensors[0].shape)} and {tuple(tensor.shape)}: they must be equal"
            )
    return cat([unsqueeze(tensor, dim) for tensor in tensors], dim)


def _infer_split(x: Spec, *, axis: int, lengths: Shape) -> list[Spec]:
    return [dense(replaced(x.shape, axis, length), x.dtype) for length in lengths]


def _split_gradient(g: Sequence[Tensor | None], out_spec: Sequence[Spec], axis: int) -> Tensor:
    some = next(piece for piece in g if piece is not None)
    return cat(
        [some.new_zeros(spec.shape) if piece is None else piece for piece, spec in zip(g, out_spec, strict=True)], axis
    )


_split = Op("split", _infer_split, gradient=_split_gradient)


def split(
    tensor: Tensor, split_size_or_sections: Sizes | None = None, dim: int = 0, *, split_size: Sizes | None = None
) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along a dimension: of one size, but for the last, or of the sizes listed."""
    axis, wanted = axis_of("split", dim, tensor.ndim), split_size_or_sections if split_size is None else split_size
    if wanted is None:
        raise TypeError("split: give the size of the pieces, or a list of their sizes")
    size = tensor.size(axis)
    if isinstance(wanted, Sequence):
        lengths = as_shape(wanted)
    elif (each := operator.index(wanted)) > 0:
        lengths = tuple(min(each, size - start) for start in range(0, max(size, 1), each))
    else:
        lengths = (each,)
    if sum(lengths) != size or any(known(length) and length < 0 for length in lengths):
        raise RuntimeError(f"split: pieces of {wanted} do not make up dimension {dim} of {tuple(tensor.shape)}")
    starts = itertools.accumulate(lengths, initial=0)
    pieces = tuple(sliced(tensor, axis, start, length) for start, length in zip(starts, lengths, strict=False))
    if pieces and not is_symbolic(tensor):
        _share_a_node(tensor, pieces, axis, lengths)
    return pieces


def _share_a_node(whole: Tensor, pieces: Sequence[Tensor], axis: int, lengths: Shape) -> None:
    """One node for all the pieces joins their gradients once, where a node each would pad each to the whole."""
    if pieces[0]._node is None:
        return
    maker = GraphNode(call_for(_split, (whole._spec,), (axis, lengths)), (node_of(whole),))
    for index, piece in enumerate(pieces):
        piece._node = pick(maker, index, piece)
    if isinstance(whole, Batched):
        maker.hooks = {}
        _share_a_node(whole._data.stack, [piece._data.stack for piece in pieces], axis + 1, lengths)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces along a dimension, all of one size but the last."""
    if chunks < 1:
        raise RuntimeError(f"chunk: cannot cut into {chunks} pieces")
    size = input.size(dim)
    return split(input, -(-size // chunks) or [0] * chunks, dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of each position along a dimension, without that dimension."""
    shape = replaced(input.shape, axis_of("unbind", dim, input.ndim))
    return tuple(reshape(piece, shape) for piece in split(input, [1] * input.size(dim), dim))


concat = concatenate = cat

__all__ = ["cat", "chunk", "concat", "concatenate", "split", "stack", "unbind"]
