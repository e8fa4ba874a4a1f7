"""`x[...]`, to read and to write. Integers and slices make views; tensors, arrays and lists gather."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import arrays, dtypes, sizes
from autoflow.core.op import composite
from autoflow.core.sizes import Shape, Unknown, axis_of, derived, replaced
from autoflow.core.spec import NUMBERS, Spec
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops import checks, creation, gathering, views
from autoflow.ops.arithmetic import masked_fill, where
from autoflow.ops.joining import unbind
from autoflow.ops.writing import in_place, is_plain, write

_BASIC_PARTS = frozenset([int, slice, type(None), type(Ellipsis), Unknown])


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the nonzero elements: a row for each, or with `as_tuple` a vector per dimension."""
    found = arrays.peek(input != 0)
    return (
        tuple(map(arrays.copy_of, np.nonzero(np.atleast_1d(found)))) if as_tuple else arrays.copy_of(np.argwhere(found))
    )


def _linear(shape: Shape, indices: Sequence[Tensor]) -> Tensor:
    """Positions in the flattened `shape`, from checked indices along each of its dimensions."""
    total: Any = None
    for size, index in zip(shape, indices, strict=True):
        valid = checks.within(
            index, 0 - size, size, IndexError, "index: {value} is out of range for a dimension of size {high}"
        )
        position = where(valid < 0, valid + size, valid)
        total = position if total is None else total * size + position
    return total


class _Selection(NamedTuple):
    """Index tensors for consecutive dimensions of a tensor, from `axis` on."""

    axis: int
    indices: Sequence[Tensor]

    def merged(self, shape: Shape) -> Shape:
        return self._with(shape, math.prod(shape[self.axis : self.axis + len(self.indices)]))

    def selected(self, shape: Shape) -> Shape:
        return self._with(shape, *sizes.broadcast("index", *(index.shape for index in self.indices)))

    def _with(self, shape: Shape, *middle: int) -> Shape:
        return (*shape[: self.axis], *middle, *shape[self.axis + len(self.indices) :])

    def linear(self, shape: Shape) -> Tensor:
        return _linear(shape[self.axis : self.axis + len(self.indices)], self.indices).reshape(-1)

    def put(self, x: Tensor, values: Tensor, *, adds: bool) -> Tensor:
        linear = self.linear(x.shape)
        flat = values.reshape(self._with(x.shape, linear.shape[0]))
        return gathering.put(x.reshape(self.merged(x.shape)), linear, flat, self.axis, adds=adds).reshape(x.shape)


def _index_gradient(g: Tensor, x_spec: Spec, indices: Sequence[Tensor], axis: int) -> Tensor:
    return _Selection(axis, indices).put(gathering.zeros_view(g, x_spec.shape), g, adds=True)


@composite(_index_gradient)
def _index(x: Tensor, *indices: Tensor, axis: int) -> Tensor:
    selection = _Selection(axis, indices)
    shape = selection.selected(x.shape)
    return gathering.take(x.reshape(selection.merged(x.shape)), selection.linear(x.shape), axis).reshape(shape)


def _as_part(part: Any) -> Any:
    """One part of a subscript as None, an ellipsis, a slice, an integer or a tensor."""
    if type(part) in _BASIC_PARTS:
        return part
    if not isinstance(part, Tensor):
        if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
            return int(part)
        if not isinstance(part, (bool, np.bool_, list, tuple, range, np.ndarray)):
            raise _refusal(type(part).__name__)
        is_empty = isinstance(part, (list, tuple, range)) and not part
        part = creation.tensor(part, dtypes.int64 if is_empty else None)
    dtype = part._spec.dtype
    if dtype.kind > dtypes.Kind.INTEGER:
        raise _refusal(dtype)
    if dtype is dtypes.uint8:
        return part.bool()
    # A 0-d integer makes a view, as the integer would, unless its value is yet to be computed.
    return part if part._spec.ndim or dtype is dtypes.bool or isinstance(part, Proxy) else part.item()


def _refusal(kind: object) -> IndexError:
    return IndexError(f"index: cannot index with {kind}: use integers, slices, None, ... or integer or boolean tensors")


def _is_mask(part: Any) -> bool:
    return isinstance(part, Tensor) and part._spec.dtype is dtypes.bool


def _slice_start(start: int, size: int) -> int:
    return slice(start, None).indices(size)[0]


def _slice_length(start: int | None, stop: int | None, step: int | None, size: int) -> int:
    return len(range(size)[start:stop:step])


def _sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    if part.start is part.stop is part.step is None:
        return x
    size = x._spec.shape[axis]
    if part.step is None and type(size) is int and Unknown is not type(part.start) and Unknown is not type(part.stop):
        first, end, _ = part.indices(size)  # the usual slice, in a quarter of the time of the general one
        return views.sliced(x, axis, first, end - first if end > first else 0)
    start, stop, step = (None if n is None else sizes.as_size(n) for n in (part.start, part.stop, part.step))
    if step is not None and step < 1:
        raise ValueError(f"index: a slice's step must be positive, got {step}: use flip() to reverse")
    first = 0 if start is None else derived(_slice_start, start, size)
    return views.sliced(x, axis, first, derived(_slice_length, start, stop, step, size), step or 1)


def _parts(subscript: Any) -> Sequence[Any]:
    """A tuple has several. As in PyTorch, so has a short list that holds more than plain numbers."""
    if isinstance(subscript, tuple):
        return subscript if _BASIC_PARTS.issuperset(map(type, subscript)) else [*map(_as_part, subscript)]
    if type(subscript) is list and len(subscript) < sizes.MOST_DIMENSIONS and not all(map(np.isscalar, subscript)):
        return [*map(_as_part, subscript)]
    return (_as_part(subscript),)


def _skipped(x: Tensor, parts: Sequence[Any]) -> int:
    """How many dimensions the parts of a subscript leave to an ellipsis."""
    skipped, ellipses = x._spec.ndim, 0
    for part in parts:
        if part is Ellipsis:
            ellipses += 1
        elif part is not None:
            skipped -= 1 if type(part) in _BASIC_PARTS or not _is_mask(part) else part.ndim
    if skipped < 0 or ellipses > 1:
        raise IndexError(f"index: too many indices for {tuple(x.shape)}: give one per dimension at most, and one ...")
    return skipped


def _basic(x: Tensor, subscript: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that a subscript's integers and slices make, and its index tensors and masks by axis of that view."""
    if type(subscript) is int and x._spec.ndim:
        return views.selected(x, 0, subscript), {}
    parts = _parts(subscript)
    axis, skipped, advanced = 0, _skipped(x, parts), {}
    for part in parts:
        if type(part) is slice:
            x, axis = _sliced(x, axis, part), axis + 1
        elif part is None:
            x, axis = views.unsqueeze(x, axis), axis + 1
        elif part is Ellipsis:
            axis += skipped
        elif not isinstance(part, Tensor):
            x = views.selected(x, axis, part)
        elif part._spec.dtype is dtypes.bool:
            x, mask = (x, part) if part.ndim else (views.unsqueeze(x, axis), part.reshape(1))
            if sizes.differ(mask.shape, covered := x.shape[axis : axis + mask.ndim]):
                raise IndexError(f"index: a mask of {tuple(mask.shape)} does not match the {covered} that it covers")
            advanced[axis], axis = mask, axis + mask.ndim
        else:
            advanced[axis], axis = part, axis + 1
    return x, advanced


def _selection(x: Tensor, advanced: dict[int, Tensor]) -> tuple[Tensor, _Selection]:
    """A view of `x` whose indexed dimensions are consecutive. Where they were not, they come first."""
    indices: dict[int, Tensor] = {}
    for axis, part in advanced.items():
        indices.update(enumerate(nonzero(part, as_tuple=True) if _is_mask(part) else (part,), axis))
    axes = list(indices)
    if axes[-1] - axes[0] >= len(axes):
        return views.movedim(x, axes, list(range(len(axes)))), _Selection(0, list(indices.values()))
    return x, _Selection(axes[0], list(indices.values()))


def _get(self: Tensor, subscript: Any) -> Tensor:
    x, advanced = _basic(self, subscript)
    if not advanced:
        return views.reshape(x, x.shape) if x is self else x
    if len(advanced) == 1:
        axis, index = advanced.popitem()
        if index._spec.dtype is not dtypes.bool:
            return apply(_index, (x, index), (axis,))
        (chosen,) = arrays.peek(index).ravel().nonzero()
        return gathering.take(views.flatten(x, axis, axis + index.ndim - 1), arrays.copy_of(chosen), axis)
    x, selection = _selection(x, advanced)
    return apply(_index, (x, *selection.indices), (selection.axis,))


def _fitted(source: Tensor, rank: int) -> Tensor:
    """A value to assign, without the leading sizes of 1 that broadcasting would not allow."""
    while source._spec.ndim > rank and source.shape[0] == 1:
        source = source.squeeze(0)
    return source


def _spread_over(source: Tensor, x: Tensor, selection: _Selection) -> Tensor:
    """A copy of the values to assign, with one for each selected element."""
    shape = selection.selected(x.shape)
    return _fitted(source, len(shape)).to(x.dtype, copy=True).expand(shape)


@composite(writes=[0])
def _index_into(x: Tensor, source: Tensor, *indices: Tensor, axis: int, adds: bool) -> None:
    """Assign without history, and in place where the strides allow: a few writes to a large buffer are cheap."""
    selection = _Selection(axis, indices)
    values, merged = _spread_over(source, x, selection), x.reshape(selection.merged(x.shape))
    if isinstance(x, Proxy) or merged._data.root is not x._data.root:
        write(x, selection.put(x, values, adds=adds), "index")
    else:
        linear = selection.linear(x.shape)
        gathering.put_into(
            merged, linear, values.reshape(replaced(merged.shape, axis, linear.shape[0])), axis, adds=adds
        )


def assign(x: Tensor, subscript: Any, value: Any, *, adds: bool = False) -> None:
    """`x[subscript] = value`, or with `adds` a `+=` in which repeated indices all count."""
    x, advanced = _basic(x, subscript)
    if not advanced and not adds and type(value) in NUMBERS:
        write(x, value, "index")
        return
    source = creation.tensor(value, x.dtype) if isinstance(value, (list, tuple)) else as_operand(value, "index")
    if not advanced:
        source = _fitted(source, x.ndim)
        write(x, x + source if adds else source, "index")
        return
    (axis, mask), *others = advanced.items()
    if _is_mask(mask) and not others and not adds and not _fitted(source, 0).ndim:
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - axis - mask.ndim))
        write(x, masked_fill(x, mask.clone(), _fitted(source, 0)), "index", replaces=False)
        return
    x, selection = _selection(x, advanced)
    if is_plain(x, (source, *selection.indices), local.state.grad_enabled):
        apply(_index_into, (x, source, *selection.indices), (selection.axis, adds))
    else:
        write(x, selection.put(x, _spread_over(source, x, selection), adds=adds), "index", replaces=False)


def _iterate(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iter: a 0-d tensor has no elements to go through: use item() for its value")
    if self._node is not None:
        return iter(unbind(self))
    return (views.selected(self, 0, index) for index in range(operator.index(self.shape[0])))


def _chosen(x: Tensor | Spec, index: Tensor, axis: int) -> Tensor:
    if index.ndim > 1 or index.dtype.kind != dtypes.Kind.INTEGER:
        raise IndexError(f"index_select: expected a vector of integers as the index, got a {index._spec}")
    if not x.ndim:
        raise IndexError("index_select: a 0-d tensor has no dimension to select along: reshape(1) it first")
    return checks.indices("index_select", index.reshape(-1), x.shape[axis], IndexError)


@composite((lambda g, x_spec, index, axis: gathering.added(g, _chosen(x_spec, index, axis), axis, x_spec.shape), None))
def _index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return gathering.take(x, _chosen(x, index, axis), axis)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices at a vector of indices along a dimension."""
    return apply(_index_select, (input, index), (axis_of("index_select", dim, input._spec.ndim),))


def index_put_(self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`self[indices] = values`, or with `accumulate` a `+=` in which repeated indices all count."""
    assign(self, tuple(indices), values, adds=accumulate)
    return self


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


def argwhere(input: Tensor) -> Tensor:
    """The positions of the nonzero elements, a row for each."""
    return nonzero(input)


def _broadcast_mask(op: str, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if not _is_mask(mask):
        raise RuntimeError(f"{op}: the mask is a {mask._spec}: make it boolean")
    shape = sizes.broadcast(op, x.shape, mask.shape)
    return x.expand(shape), mask.expand(shape)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is set."""
    return _get(*_broadcast_mask("masked_select", input, mask))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the first elements of `source`, in order, in the places where the mask is set."""
    x, mask = _broadcast_mask("masked_scatter", input, mask)
    turns = where(mask, mask.reshape(-1).cumsum(0).reshape(mask.shape), 0)
    message = "masked_scatter: the mask has more places set than the source has elements"
    padded = views.spread(source.reshape(-1).to(x.dtype), 0, 1, 1, source.numel() + 1)
    taken = gathering.take(padded, checks.within(turns.reshape(-1), 0, padded.shape[0], RuntimeError, message), 0)
    return where(mask, taken.reshape(x.shape), x)


MEMBERS = {
    "__getitem__": _get,
    "__setitem__": assign,
    "__iter__": _iterate,
    "index_put_": index_put_,
    "masked_scatter_": in_place(masked_scatter),
}

__all__ = ["argwhere", "index_put", "index_select", "masked_scatter", "masked_select", "nonzero"]
