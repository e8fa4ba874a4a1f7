"""Joining tensors along a dimension, and cutting them up again."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from autoflow.autograd.batching import Batched, is_symbolic
from autoflow.autograd.dispatch import apply, call_for
from autoflow.autograd.node import GraphNode, node_of, pick
from autoflow.core import dtypes, ir
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, as_shape, axis_of, differ, known, replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.remembering import remembered
from autoflow.ops.views import selected, sliced, unsqueeze

Sizes = int | Sequence[int]


def _common_dtype(pieces: Sequence[Tensor | Spec]) -> DType:
    return functools.reduce(dtypes.promote_types, (piece.dtype for piece in pieces))


def _infer_cat(*pieces: Spec, axis: int) -> Spec:
    first = pieces[0]
    for piece in pieces:
        if piece.ndim != first.ndim or differ(replaced(piece.shape, axis), replaced(first.shape, axis)):
            raise RuntimeError(
                f"cat: cannot join {tuple(first.shape)} and {tuple(piece.shape)} along {axis}: "
                "the other sizes must agree"
            )
    order = first.fresh().order if first.ndim > 3 else None
    return dense(replaced(first.shape, axis, sum(piece.shape[axis] for piece in pieces)), _common_dtype(pieces), order)


def _lower_cat(builder: ir.Builder, out: ir.View, *pieces: ir.View, axis: int) -> None:
    start = 0
    for piece in pieces:
        builder.move(out.sliced(axis, start, piece.shape[axis]), piece)
        start += piece.shape[axis]


_cat = Op(
    "cat",
    _infer_cat,
    _lower_cat,
    lambda g, pieces_spec, axis: split(g, [p.shape[axis] for p in pieces_spec], axis),
    batch=with_leading_axis,
)


def _require_tensors(op: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors if isinstance(tensors, (list, tuple)) else [None]:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: expected a list or tuple of tensors, got {tensors!r:.80}")
    if not tensors:
        raise ValueError(f"{op}: expected at least one tensor")


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are passed over."""
    _require_tensors("cat", tensors)
    pieces = [tensor for tensor in tensors if tensor._spec.shape != (0,)] or tensors
    if len(pieces) < len(tensors):  # those that are passed over still count in promotion
        pieces = [pieces[0].to(_common_dtype(tensors)), *pieces[1:]]
    if not (rank := pieces[0]._spec.ndim):
        raise RuntimeError("cat: 0-d tensors have no dimension to join along: use stack()")
    return apply(_cat, pieces, (axis_of("cat", dim, rank),))


@composite(lambda g, pieces_spec, axis: _positions(g, axis, len(pieces_spec)))
def _stack(*pieces: Tensor, axis: int) -> Tensor:
    for piece in pieces:
        if differ(piece.shape, pieces[0].shape):
            shapes = f"{tuple(pieces[0].shape)} and {tuple(piece.shape)}"
            raise RuntimeError(f"stack: got shapes {shapes}: they must be equal")
    return cat([unsqueeze(piece, axis) for piece in pieces], axis)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    _require_tensors("stack", tensors)
    return apply(_stack, tensors, (axis_of("stack", dim, tensors[0]._spec.ndim + 1),))


def _or_zeros(g: Sequence[Tensor | None], specs: Sequence[Spec]) -> list[Tensor]:
    some = next(piece for piece in g if piece is not None)
    return [some.new_zeros(spec.shape) if piece is None else piece for piece, spec in zip(g, specs, strict=True)]


def _infer_split(x: Spec, *, axis: int, lengths: Shape) -> list[Spec]:
    return [dense(replaced(x.shape, axis, length), x.dtype) for length in lengths]


def _infer_unbind(x: Spec, *, axis: int) -> list[Spec]:
    return [dense(replaced(x.shape, axis), x.dtype)] * x.shape[axis]


_split = Op("split", _infer_split, gradient=lambda g, out_spec, axis: cat(_or_zeros(g, out_spec), axis))
_unbind = Op("unbind", _infer_unbind, gradient=lambda g, out_spec, axis: stack(_or_zeros(g, out_spec), axis))


def _share_a_node(op: Op, whole: Tensor, pieces: Sequence[Tensor], axis: int, *settings: Any) -> None:
    """One node for all the pieces joins their gradients once, where a node each would pad each to the whole."""
    if not pieces or pieces[0]._node is None or is_symbolic(whole):
        return
    maker = GraphNode(call_for(op, (whole._spec,), (axis, *settings)), (node_of(whole),))
    for index, piece in enumerate(pieces):
        piece._node = pick(maker, index, piece)
    if isinstance(whole, Batched):
        maker.hooks = {}
        _share_a_node(op, whole._data.stack, [piece._data.stack for piece in pieces], axis + 1, *settings)


@remembered
def _cuts(x: Spec, wanted: Sizes | None, dim: int) -> tuple[int, Shape, Shape]:
    """The axis, and the start and the length of each piece."""
    if wanted is None:
        raise TypeError("split: give the size of the pieces, or a list of their sizes")
    if not x.ndim:
        raise RuntimeError("split: a 0-d tensor has no dimension to cut along")
    size = x.shape[axis := axis_of("split", dim, x.ndim)]
    if isinstance(wanted, Sequence):
        lengths = as_shape(wanted)
    elif (each := operator.index(wanted)) > 0:
        lengths = tuple(min(each, size - start) for start in range(0, max(size, 1), each))
    else:
        lengths = (each,)
    if sum(lengths) != size or any(known(length) and length < 0 for length in lengths):
        raise RuntimeError(f"split: pieces of {wanted} do not make up dimension {dim} of {tuple(x.shape)}")
    return axis, tuple(itertools.accumulate(lengths, initial=0)), lengths


def split(
    tensor: Tensor, split_size_or_sections: Sizes | None = None, dim: int = 0, *, split_size: Sizes | None = None
) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along a dimension: of one size, but for the last, or of the sizes listed."""
    wanted = split_size_or_sections if split_size is None else split_size
    axis, starts, lengths = _cuts(tensor._spec, tuple(wanted) if type(wanted) is list else wanted, dim)
    pieces = [sliced(tensor, axis, start, length) for start, length in zip(starts, lengths)]  # noqa: B905
    _share_a_node(_split, tensor, pieces, axis, lengths)
    return tuple(pieces)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces along a dimension, all of one size but the last."""
    if chunks < 1 or not input._spec.ndim:
        raise RuntimeError(f"chunk: cannot cut {tuple(input.shape)} into {chunks} pieces")
    size = input.size(dim)
    return split(input, -(-size // chunks) or [0] * chunks, dim)


def _positions(x: Tensor, axis: int, count: int) -> tuple[Tensor, ...]:
    pieces = [selected(x, axis, index) for index in range(count)]
    _share_a_node(_unbind, x, pieces, axis)
    return tuple(pieces)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of each position along a dimension, without that dimension."""
    if not input._spec.ndim:
        raise IndexError("unbind: a 0-d tensor has no dimension to take apart: use item() for its value")
    axis = axis_of("unbind", dim, input._spec.ndim)
    return _positions(input, axis, input._spec.shape[axis])


concat = concatenate = cat

__all__ = ["cat", "chunk", "concat", "concatenate", "split", "stack", "unbind"]
