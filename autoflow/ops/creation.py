"""New tensors: from data, constant, and evenly spaced."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from autoflow.autograd.batching import Batch, Batched
from autoflow.autograd.dispatch import apply, as_operand
from autoflow.core import arrays, dtypes, ir
from autoflow.core.arrays import from_numpy
from autoflow.core.devices import Device, require_cpu
from autoflow.core.dtypes import DType
from autoflow.core.op import Op, composite
from autoflow.core.sizes import Shape, Size, as_shape, derived, replaced
from autoflow.core.spec import NUMBERS, Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.conversion import MemoryFormat, TensorLayout
from autoflow.ops.elementwise import Operand


class Options(TypedDict, total=False):
    """The keywords that every function that makes a tensor takes."""

    dtype: DType | None
    device: Device | str | None
    requires_grad: bool
    pin_memory: bool
    layout: TensorLayout


def chosen_dtype(op: str, options: Options, default: DType) -> DType:
    """Check the options, and return the dtype that they ask for."""
    if not options:
        return default
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{op}: unexpected keyword {unknown.pop()!r}")
    require_cpu(op, options.get("device"))
    if options.get("layout") not in (None, TensorLayout.strided):
        raise TypeError(f"{op}: unknown layout {options['layout']!r}: there is only autoflow.strided")
    dtype = options.get("dtype")
    return default if dtype is None else dtypes.checked(dtype, op)


def finished(tensor: Tensor, options: Options) -> Tensor:
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


@functools.cache
def _writable_range(dtype: DType) -> range:
    """As in PyTorch, a negative number may stand for the unsigned one that it wraps to."""
    limits = dtypes.iinfo(dtype)
    return range(limits.min or -limits.max, limits.max + 1)


def _require_fit(op: str, dtype: DType, *values: int) -> None:
    for value in values if dtype.kind == dtypes.Kind.INTEGER else ():
        if value not in _writable_range(dtype):
            raise RuntimeError(f"{op}: {value} does not fit {dtype.name}: choose a wider dtype")


def _plain(data: Any) -> Any:
    """Nested lists with arrays in place of tensors."""
    if isinstance(data, Tensor):
        return arrays.peek(data)
    if isinstance(data, (list, tuple)) and data and not isinstance(data[0], (int, float)):
        return [_plain(part) for part in data]
    return data


def _first_leaf(data: Any) -> Any:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return data


def _dtypes_in(data: Any) -> set[DType]:
    """The dtypes of the numbers, arrays and tensors in nested lists. A Python float has the default one."""
    if type(data) in NUMBERS:
        return {dtypes.default_of(NUMBERS[type(data)].dtype.kind)}
    if not isinstance(data, (list, tuple)):
        return {data.dtype if isinstance(data, Tensor) else _dtype_of(np.asarray(data).dtype)}
    samples = dict(zip(map(type, data), data, strict=True))  # for numbers, one of each type says it all
    parts = samples.values() if all(map(np.isscalar, samples.values())) else data
    return set().union(*map(_dtypes_in, parts))


@functools.cache
def _dtype_of(kind: np.dtype) -> DType:
    """Remembered, since NumPy takes microseconds to name a dtype."""
    return dtypes.named(kind.name)


def _is_text(data: Any) -> bool:
    return data.dtype.kind in "OSTU" if isinstance(data, np.ndarray) else isinstance(_first_leaf(data), (str, bytes))


def tensor(data: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor, without history."""
    settings: Any = options if dtype is None else {"dtype": dtype, **options}
    if isinstance(data, Tensor):
        return finished(data.detach().to(chosen_dtype("tensor", settings, data.dtype), copy=True), settings)
    if dtype is dtypes.string or _is_text(data):
        return finished(arrays.of_strings(data, chosen_dtype("tensor", settings, dtypes.string)), settings)
    try:
        array = np.asarray(_plain(data))
    except ValueError:
        raise ValueError("tensor: the rows differ in length: pad them to one shape") from None
    if array.dtype.kind not in "biufV":
        raise TypeError(f"tensor: expected numbers, got {data!r:.80}")
    natural = dtype or functools.reduce(dtypes.promote_types, _dtypes_in(data) or [dtypes.default])
    dtype = chosen_dtype("tensor", settings, natural)
    if array.dtype.kind in "iu" and array.dtype != dtype.numpy and array.size and type(_first_leaf(data)) is int:
        _require_fit("tensor", dtype, int(array.min()), int(array.max()))
    return finished(arrays.copy_of(array, dtype), settings)


def as_tensor(data: Any, dtype: DType | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor of `data` that shares its memory and history where it can."""
    if isinstance(data, np.ndarray) and arrays.is_shareable(data):
        data = from_numpy(data)
    return data.to(device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype, device=device)


def _infer_full(value: Spec, *, shape: Shape, dtype: DType, order: Shape | None) -> Spec:
    if value.ndim:
        raise TypeError(f"full: expected one value to fill with, got a {value}")
    return dense(shape, dtype, order)


def _lower_full(builder: ir.Builder, out: ir.View, value: ir.View, **_: Any) -> None:
    builder.copy(out, value)


def _batch_full(batch: Batch, value: Tensor, *, shape: Shape, dtype: DType, order: Shape | None) -> Tensor:
    return batch.stacked(value.detach().to(dtype).expand(shape)).clone()


_full = Op("full", _infer_full, _lower_full, batch=_batch_full)


def filled_like(x: Tensor, shape: Shape, value: Operand) -> Tensor:
    """A tensor of one value, with the dtype of `x` and its order in memory."""
    return _filled("full", shape, value, x.dtype, {}, x._spec.fresh().order)


def _filled(
    op: str, shape: Shape, value: Operand, default: DType, options: Options, order: Shape | None = None
) -> Tensor:
    dtype = chosen_dtype(op, options, default) if options else default
    if type(value) is int:
        _require_fit(op, dtype, value)
    result = apply(_full, (value,), (shape, dtype, order))
    return finished(result, options) if options else result


def full(size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor of one value."""
    default = dtypes.default_of(as_operand(fill_value, "full").dtype.kind)
    return _filled("full", as_shape((size,)), fill_value, default, options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return _filled("zeros", as_shape(sizes if size is None else size), 0.0, dtypes.default, options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return _filled("ones", as_shape(sizes if size is None else size), 1.0, dtypes.default, options)


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    memory_format: MemoryFormat = MemoryFormat.preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of one value, with another's shape and dtype."""
    if isinstance(input, Batched):  # each sample of a vmap needs memory of its own, to write to
        return input.new_full(input.shape, fill_value, **options)
    return _filled("full_like", tuple(input.shape), fill_value, input.dtype, options, memory_format.order(input._spec))


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """A tensor of zeros, with another's shape and dtype."""
    return full_like(input, 0.0, **options)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """A tensor of ones, with another's shape and dtype."""
    return full_like(input, 1.0, **options)


asarray = as_tensor
empty, empty_like = zeros, zeros_like


def _infer_positions(*, count: int) -> Spec:
    return dense((count,), dtypes.int64)


def _lower_positions(builder: ir.Builder, out: ir.View, *, count: int) -> None:
    builder.copy(out, out.positions())


_positions = Op("arange", _infer_positions, _lower_positions)


def positions(count: int) -> Tensor:
    """0 to count - 1, as int64."""
    return apply(_positions, (), (count,))


def positions_along(x: Tensor | Spec, axis: int) -> Tensor:
    """Each element's position along an axis, ready to broadcast."""
    return positions(x.shape[axis]).reshape(replaced([1] * x.ndim, axis, x.shape[axis]))


@composite(differentiable=False)
def _spaced(start: Tensor, step: Tensor, *, count: int, dtype: DType) -> Tensor:
    exact = dtypes.promote_types(start.dtype, step.dtype)
    return (positions(count).to(exact) * step + start).to(dtype)


def _steps(start: float, end: float, step: float) -> int:
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange: steps of {step} do not lead from {start} to {end}")
    return int(-((start - end) // step)) if isinstance(end - start + step, int) else math.ceil((end - start) / step)


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """The values from `start` up to but not including `end`. `arange(n)` counts from 0."""
    bounds = [0, start, step] if end is None else [start, end, step]
    bounds = [n.item() if isinstance(n, (Tensor, np.generic)) else n for n in bounds]
    default = dtypes.default if float in map(type, bounds) else dtypes.int64
    settings = (derived(_steps, *bounds), chosen_dtype("arange", options, default))
    return finished(apply(_spaced, (bounds[0], bounds[2]), settings), options)


def _evenly_spaced(op: str, start: float, end: float, steps: int) -> np.ndarray:
    if steps < 0:
        raise RuntimeError(f"{op}: cannot make {steps} values: give 0 or more steps")
    return np.linspace(float(start), float(end), steps)


def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    values = _evenly_spaced("linspace", start, end, steps)
    return finished(arrays.copy_of(values, chosen_dtype("linspace", options, dtypes.default)), options)


def logspace(start: float, end: float, steps: int, base: float = 10.0, **options: Unpack[Options]) -> Tensor:
    """`base` raised to each value of `linspace`."""
    values = float(base) ** _evenly_spaced("logspace", start, end, steps)
    return finished(arrays.copy_of(values, chosen_dtype("logspace", options, dtypes.default)), options)


def identity_like(matrices: Tensor | Spec) -> Tensor:
    """The mask of the main diagonal of the last two dimensions."""
    return positions(matrices.shape[-2]).unsqueeze(1) == positions(matrices.shape[-1])


@composite(differentiable=False)
def _eye(*, shape: Shape, dtype: DType) -> Tensor:
    return identity_like(dense(shape, dtype)).to(dtype)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on its diagonal."""
    shape = as_shape((n, n if m is None else m))
    return finished(apply(_eye, (), (shape, chosen_dtype("eye", options, dtypes.default))), options)


def new_full(self: Tensor, size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor of one value, in this tensor's dtype."""
    return _filled("new_full", as_shape((size,)), fill_value, self.dtype, options)


def new_zeros(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros, in this tensor's dtype."""
    return self.new_full(as_shape(sizes if size is None else size), 0.0, **options)


def new_ones(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones, in this tensor's dtype."""
    return self.new_full(as_shape(sizes if size is None else size), 1.0, **options)


def new_tensor(self: Tensor, data: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A copy of `data`, in this tensor's dtype."""
    return tensor(data, dtype or self.dtype, **options)


def legacy_tensor(dtype: DType, *data: Any, device: Device | str | None = None) -> Tensor:
    """Zeros if `data` are sizes, and otherwise a tensor of its values. A tensor keeps its history."""
    if len(data) == 1 and isinstance(data[0], Tensor):
        return data[0].to(device, dtype)
    if all(isinstance(size, int | np.integer | Size) for size in data):
        return zeros(*data or [0], dtype=dtype, device=device)
    (values,) = data
    return tensor(values, dtype, device=device)


def new(self: Tensor, *data: Any) -> Tensor:
    """`Tensor(*data)`, in this tensor's dtype."""
    return legacy_tensor(self.dtype, *data)


def _initialise(self: Tensor, *data: Any) -> None:
    """`Tensor(2, 3)` has that shape, and `Tensor(data)` those values. Both have the default dtype."""
    source = legacy_tensor(dtypes.default, *data)
    source = source.view_as(source) if data and source is data[0] else source
    self._spec, self._data, self._origin, self._grad = source._spec, source._data, source._origin, None
    self._node = source._node


MEMBERS = {
    "__init__": _initialise,
    "new_empty": new_zeros,
    **{method.__name__: method for method in (new, new_full, new_ones, new_tensor, new_zeros)},
}

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_numpy", "full", "full_like", "linspace",
    "logspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip
