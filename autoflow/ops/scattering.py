"""`gather`, `scatter` and their relatives, which read or write along one dimension by indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import dtypes, ir, sizes
from autoflow.core.ir import View
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, axis_of, known, replaced
from autoflow.core.spec import Spec, dense
from autoflow.core.state import local
from autoflow.core.tensor import Tensor
from autoflow.kernels import reducers
from autoflow.ops import checks, gathering, views
from autoflow.ops.arithmetic import where
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.creation import positions_along
from autoflow.ops.elementwise import Operand
from autoflow.ops.gathering import SAME_SIZE, zeros_view
from autoflow.ops.writing import in_place, is_plain

_MODES = ("set", "sum", "prod", "amax", "amin")
"""In the kernel's order."""
_REDUCERS = {
    "sum": reducers.SUM, "mean": reducers.SUM, "prod": reducers.PRODUCT, "amax": reducers.MAX, "amin": reducers.MIN,
}  # fmt: skip
_SPAN = 64


def _axes_table(shape: Shape, *strides: Shape) -> Shape:
    """The kernels' `axes`: sizes and strides from the innermost, with axes merged where every array allows it."""
    rows: list[list[int]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if rows and steps == [rows[-1][0] * step for step in rows[-1][1:]]:
            rows[-1][0] *= size
        elif size > 1:
            rows.append([size, *steps])
    return tuple(word for row in rows for word in row) or (1, 0, 0, 0)


def _require_index(op: str, x: Spec, index: Spec, axis: int) -> None:
    pairs = zip(replaced(index.shape, axis), replaced(x.shape, axis), strict=False)
    if index.ndim != x.ndim or any(known(used, size) and used > size for used, size in pairs):
        raise RuntimeError(
            f"{op}: an index of {tuple(index.shape)} does not suit {tuple(x.shape)}: "
            f"give it as many dimensions, none larger but for dimension {axis}"
        )


def _infer_gather(x: Spec, index: Spec, *, axis: int) -> Spec:
    _require_index("gather", x, index, axis)
    return dense(index.shape, x.dtype)


def _lower_gather(builder: ir.Builder, out: View, x: View, index: View, *, axis: int) -> None:
    axes = _axes_table(out.shape, replaced(x.strides, axis, 0), index.strides, out.strides)
    arguments = (x, index, axes, len(axes) // 4, x.strides[axis])
    builder.launch("scattering.gather", SAME_SIZE[x.dtype.itemsize], out.numel, out.numel, [out], *arguments)


def _infer_scatter(x: Spec, index: Spec, values: Spec, *, axis: int, mode: str) -> Spec:
    _require_index("scatter", x, index, axis)
    return dense(x.shape, x.dtype)


def _infer_scatter_into(x: Spec, index: Spec, values: Spec, *, axis: int, mode: str) -> tuple[()]:
    _require_index("scatter", x, index, axis)
    return ()


def _lower_scatter_into(builder: ir.Builder, x: View, index: View, values: View, *, axis: int, mode: str) -> None:
    dtype = x.dtype if mode == "set" else dtypes.int64 if x.dtype is dtypes.bool else dtypes.computed_as(x.dtype)
    target = x
    if dtype is not x.dtype:
        target, values = builder.temporary(x.shape, dtype), builder.dense(values, dtype=dtype)
        builder.copy(target, x)
    others = replaced(index.shape, axis)
    axes = _axes_table(others, *(replaced(view.strides, axis) for view in (target, index, values)))
    span = _SPAN if math.prod(index.shape[axis + 1 :]) > 1 else 1
    items = index.numel and math.prod(others) // axes[0] * -(-axes[0] // span)
    along = (index.shape[axis], *(view.strides[axis] for view in (target, index, values)))
    arguments: Sequence[ir.Argument] = (values, index, axes, len(axes) // 4, span, _MODES.index(mode), *along)
    kernel_dtype = SAME_SIZE[dtype.itemsize] if mode == "set" else dtype
    builder.launch("scattering.scatter", kernel_dtype, items, index.numel, [target], *arguments)
    if target is not x:
        builder.copy(x, target)


def _lower_scatter(builder: ir.Builder, out: View, x: View, *operands: View, **settings: Any) -> None:
    builder.copy(out, x)
    _lower_scatter_into(builder, out, *operands, **settings)


def _target_gradient(g: Tensor, index: Tensor, axis: int, mode: str) -> Tensor:
    return g if mode == "sum" else scattered(g, index, zeros_view(g, index.shape), axis)


def _values_gradient(g: Tensor, index: Tensor, axis: int, mode: str) -> Tensor:
    taken = gathered(g, index, axis)
    if mode == "sum":
        return taken
    turns = positions_along(index, axis).expand(index.shape)
    last = gathered(scattered(zeros_view(turns, g.shape), index, turns, axis), index, axis)
    return where(last == turns, taken, 0.0)


def _product_gradient(g: Tensor, x: Tensor, index: Tensor, values: Tensor, axis: int) -> list[Tensor | None]:
    """Each factor gets the product of the others, in a form that is right, and differentiable, with zeros."""

    def total(part: Callable[[Tensor], Tensor], mode: str) -> Tensor:
        return scattered(part(x), index, part(values), axis, mode)

    def share(factor: Tensor, scaled: Tensor, count: Tensor, zeros: Tensor) -> Tensor:
        zero = factor == 0
        others = count - zero.long()
        rest = where(others == 0, 1.0, where(others == 1, zeros - where(zero, factor, 0.0), 0.0))
        return scaled / where(zero, 1.0, factor) * rest

    totals = (
        g * total(lambda factor: where(factor == 0, 1.0, factor), "prod"),
        total(lambda factor: (factor == 0).long(), "sum"),
        total(lambda factor: where(factor == 0, factor, 0.0), "sum"),
    )
    return [share(x, *totals), None, share(values, *(gathered(each, index, axis) for each in totals))]


def _reduction_gradient(
    g: Tensor, x: Tensor, index: Tensor, values: Tensor, out: Tensor, axis: int, mode: str
) -> list[Tensor | None]:
    if mode == "prod":
        return _product_gradient(g, x, index, values, axis)
    kept, chosen = x == out, values == gathered(out, index, axis)
    share = g / scattered(kept.to(g.dtype), index, chosen.to(g.dtype), axis, "sum")
    return [where(kept, share, 0.0), None, where(chosen, gathered(share, index, axis), 0.0)]


def gather_gradient(g: Tensor, index: Tensor, x_spec: Spec, axis: int) -> Tensor:
    """The transpose of `gathered`, laid out as `x` is."""
    order = x_spec.fresh().order

    def scatter_ordered(g: Tensor, index: Tensor) -> Tensor:
        return scattered(zeros_view(g, [x_spec.shape[each] for each in order]), index, g, order.index(axis), "sum")

    return views.in_order(order, scatter_ordered, g, index)


_gather = Op("gather", _infer_gather, _lower_gather, (gather_gradient, None), batch=with_leading_axis)
_scatter = Op(
    "scatter", _infer_scatter, _lower_scatter, (_target_gradient, None, _values_gradient), batch=with_leading_axis
)
_scatter_reduce = Op("scatter_reduce", _infer_scatter, _lower_scatter, _reduction_gradient, batch=with_leading_axis)
_scatter_into = Op("scatter_", _infer_scatter_into, _lower_scatter_into, writes=[0])


def gathered(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`gather` by int64 indices that the caller has checked."""
    return apply(_gather, (x, index), (axis,))


def scattered(x: Tensor, index: Tensor, values: Tensor, axis: int, mode: str = "set") -> Tensor:
    """`scatter` by checked int64 indices, of values with their shape and `x`'s dtype."""
    return apply(_scatter if mode in ("set", "sum") else _scatter_reduce, (x, index, values), (axis, mode))


def _with_a_dimension(x: Tensor) -> Tensor:
    return x if x._spec.ndim else x.reshape(1)


def _checked_gather_gradient(g: Tensor, x_spec: Spec, index: Tensor, axis: int) -> Tensor:
    shape = x_spec.shape or (1,)
    checked = checks.indices("gather", _with_a_dimension(index), shape[axis])
    return gather_gradient(_with_a_dimension(g), checked, x_spec if x_spec.ndim else dense(shape, g.dtype), axis)


@composite((_checked_gather_gradient, None))
def _checked_gather(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    x = _with_a_dimension(x)
    return _shaped_like(gathered(x, checks.indices("gather", _with_a_dimension(index), x.shape[axis]), axis), index)


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Pick one element for each index: along dimension 1, `out[i, j] = input[i, index[i, j]]`."""
    if sparse_grad:
        raise NotImplementedError("gather: there are no sparse tensors: leave sparse_grad out")
    return apply(_checked_gather, (input, index), (axis_of("gather", dim, input._spec.ndim),))


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcast over the other dimensions; or from the flattened tensor. Negative indices count back."""
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: {tuple(indices.shape)} indices need the rank of {tuple(input.shape)}")
    axis = axis_of("take_along_dim", dim, input.ndim)
    shape = sizes.broadcast("take_along_dim", *(replaced(each.shape, axis, 1) for each in (input, indices)))
    indices = checks.indices(
        "take_along_dim", where(indices < 0, indices + input.shape[axis], indices), input.shape[axis]
    )
    x, index = (each.expand(replaced(shape, axis, -1)) for each in (input, indices))
    return gathered(x, index, axis)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements of the flattened tensor at some positions."""
    if index.dtype not in (dtypes.int32, dtypes.int64):  # a subscript would take booleans and uint8 for a mask
        raise RuntimeError(f"take: expected integers as the index, got a {index._spec}: convert it with long()")
    return input.reshape(-1)[index.reshape(-1)].reshape(index.shape)


def _require_same_dtype(op: str, x: Tensor, values: Tensor) -> None:
    if values.dtype is not x.dtype:
        raise RuntimeError(f"{op}: cannot put a {values._spec} into a {x._spec}: convert it with to()")


def _scatter_operands(op: str, x: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Tensor, Tensor, Tensor, int]:
    """The target, the checked indices, a value for each of those, and the axis."""
    x, index = _with_a_dimension(x), _with_a_dimension(index)
    axis = axis_of(op, dim, x.ndim)
    if isinstance(src, Tensor):
        _require_same_dtype(op, x, src)
        values = _with_a_dimension(src) if src.ndim or index.ndim == 1 else src.expand(index.shape)
        pairs = list(zip(index.shape, values.shape, strict=False))
        if values.ndim != index.ndim or any(known(used, size) and used > size for used, size in pairs):
            raise RuntimeError(f"{op}: {tuple(src.shape)} values are too few for an index of {tuple(index.shape)}")
        for number, (used, size) in enumerate(pairs):
            values = values if used == size else views.sliced(values, number, 0, used)
    else:
        values = as_operand(src, op).to(x.dtype).expand(index.shape)
    return x, checks.indices(op, index, x.shape[axis]), values, axis


def _shaped_like(result: Tensor, input: Tensor) -> Tensor:
    return result if input.ndim else result.reshape(())


def _mode_of(reduce: str | None) -> str:
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: unknown reduce={reduce!r}: use 'add' or 'multiply', or scatter_reduce()")
    return "set" if reduce is None else "sum" if reduce == "add" else "prod"


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None,
    reduce: str | None = None,
) -> Tensor:  # fmt: skip
    """The inverse of `gather`: along dimension 1, `out[i, index[i, j]] = src[i, j]`. The last write wins."""
    operands = _scatter_operands("scatter", input, dim, index, value if src is None else src)
    return _shaped_like(scattered(*operands, _mode_of(reduce)), input)


def scatter_(
    self: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None,
    reduce: str | None = None,
) -> Tensor:  # fmt: skip
    """`scatter`, in place."""
    if not is_plain(self, (index, src, value), local.state.grad_enabled):
        return in_place(scatter)(self, dim, index, src, value=value, reduce=reduce)
    *operands, axis = _scatter_operands("scatter_", self, dim, index, value if src is None else src)
    apply(_scatter_into, operands, (axis, _mode_of(reduce)))
    return self


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter` that adds, so that repeated indices all count."""
    return scatter(input, dim, index, src, reduce="add")


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return scatter_(self, dim, index, src, reduce="add")


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that combines by "sum", "prod", "mean", "amax" or "amin", with `input`'s own value if asked."""
    if reduce not in _REDUCERS:
        raise RuntimeError(f"scatter_reduce: unknown reduce={reduce!r}: use one of {', '.join(_REDUCERS)}")
    x, index, values, axis = _scatter_operands("scatter_reduce", input, dim, index, src)
    if not include_self:
        identity = _REDUCERS[reduce].identity(dtypes.computed_as(x.dtype).numpy)
        x = scattered(x, index, x.new_full((), identity).expand(index.shape), axis)
    result = scattered(x, index, values, axis, "sum" if reduce == "mean" else reduce)
    if reduce == "mean":
        ones = index.new_ones(()).expand(index.shape)
        counts = scattered(index.new_full(x.shape, int(include_self)), index, ones, axis, "sum").clamp(min=1)
        result = result / counts if x.is_floating_point() else (result // counts).to(x.dtype)
    return _shaped_like(result, input)


def _slice_operands(op: str, x: Tensor, dim: int, index: Tensor, source: Any) -> tuple[Tensor, Tensor, Tensor, int]:
    """The target, a checked vector of indices, a slice for each of those, and the axis."""
    if index.ndim > 1:
        raise IndexError(f"{op}: expected a vector as the index, got {tuple(index.shape)}")
    x, index = _with_a_dimension(x), _with_a_dimension(index)
    axis = axis_of(op, dim, x.ndim)
    shape = replaced(x.shape, axis, index.shape[0])
    if op.startswith("index_fill"):
        values, index = as_operand(source, op).to(x.dtype).expand(shape), where(index < 0, index + x.shape[axis], index)
    else:
        values = _with_a_dimension(source)
        _require_same_dtype(op, x, values)
    if sizes.differ(values.shape, shape):
        raise RuntimeError(f"{op}: expected a source of {shape}, one slice per index, got {tuple(values.shape)}")
    return x, checks.indices(op, index, x.shape[axis], IndexError), values, axis


def _put(op: str, x: Tensor, *arguments: Any) -> Tensor:
    return _shaped_like(gathering.put(*_slice_operands(op, x, *arguments), adds=op == "index_add"), x)


def _put_in_place(function: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    if not is_plain(x, arguments, local.state.grad_enabled):
        return in_place(function)(x, *arguments)
    gathering.put_into(*_slice_operands(f"{function.__name__}_", x, *arguments), adds=function is index_add)
    return x


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """`input` with `alpha` times each slice of `source` added at its index. Repeated indices all count."""
    return _put("index_add", input, dim, index, source if alpha == 1 else source * alpha)


def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """`index_add`, in place."""
    return _put_in_place(index_add, self, dim, index, source if alpha == 1 else source * alpha)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input` with each slice of `source` at its index. The last write wins."""
    return _put("index_copy", input, dim, index, source)


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    return _put_in_place(index_copy, self, dim, index, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`input` with one value throughout the slices at some indices."""
    return _put("index_fill", input, dim, index, value)


def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill`, in place."""
    return _put_in_place(index_fill, self, dim, index, value)


_IN_PLACE: Sequence[Callable[..., Tensor]] = (
    index_add_, index_copy_, index_fill_, scatter_, scatter_add_, in_place(scatter_reduce),
)  # fmt: skip
MEMBERS = {method.__name__: method for method in _IN_PLACE}

__all__ = [
    "gather", "index_add", "index_copy", "index_fill", "scatter", "scatter_add", "scatter_reduce", "take",
    "take_along_dim",
]  # fmt: skip
