"""Checks on values. Kernels trust their indices, so an index passes through one of these first."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.op import Op
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Proxy, Tensor
from autoflow.ops.batching import with_leading_axis
from autoflow.ops.views import sliced


def _infer(values: Spec, *, low: int, high: int, exempt: int | None, error: type[Exception], message: str) -> Spec:
    return dense(values.shape, dtypes.int64)


def _lower(
    builder: ir.Builder,
    out: ir.View,
    values: ir.View,
    *,
    low: int,
    high: int,
    exempt: int | None,
    error: type[Exception],
    message: str,
) -> None:
    def fault(value: int) -> Exception:
        return error(message.format(value=value, high=high))

    arguments = (builder.dense(values, dtype=dtypes.int64), low, high, exempt is not None, exempt or 0)
    builder.launch("indexing.check", None, out.numel, out.numel / 4, [out], *arguments, error=fault)


_within = Op("check", _infer, _lower, batch=with_leading_axis)


def within(
    values: Tensor, low: int, high: int, error: type[Exception], message: str, exempt: int | None = None
) -> Tensor:
    """`values` as contiguous int64, once each is known to lie in [low, high) or to equal `exempt`.

    Any other raises `error`, with `{value}` and `{high}` filled into the message. Under `jit` that happens
    when the check runs, and no later op has then written anything.
    """
    return apply(_within, (values,), (low, high, exempt, error, message))


def indices(op: str, index: Tensor, size: int, error: type[Exception] = RuntimeError) -> Tensor:
    """`index`, known to lie within `size`. An expanded one stays so, and each of its values is checked once."""
    spec, message = index._spec, f"{op}: the index {{value}} is out of range: use 0 to {{high}} - 1"
    if spec.dtype.kind != dtypes.Kind.INTEGER:
        raise RuntimeError(f"{op}: expected integers as the index, got a {spec}: convert it with long()")
    if isinstance(index, Proxy) or 0 not in spec.strides or not spec.nbytes:
        return within(index, 0, size, error, message)
    for axis, stride in enumerate(spec.strides):
        index = index if stride else sliced(index, axis, 0, 1)
    return within(index, 0, size, error, message).expand(spec.shape)


def require_floating(op: str, *specs: Spec | None) -> None:
    """All that are given must have one floating dtype."""
    found = dict.fromkeys(spec.dtype for spec in specs if spec is not None)
    if len(found) > 1 or not next(iter(found)).is_floating_point:
        listed = " and ".join(dtype.name for dtype in found)
        error = TypeError if dtypes.string in found else RuntimeError
        raise error(f"{op}: expected one floating dtype, got {listed}: convert with float() or double()")
