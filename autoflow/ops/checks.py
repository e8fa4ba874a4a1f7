"""Checks on values. Kernels trust their indices, so an index passes through one of these first."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, ir
from autoflow.core.op import Op
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.batching import with_leading_axis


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

    wide = builder.dense(values, dtype=dtypes.int64)
    builder.launch(
        "indexing.check",
        None,
        out.numel,
        out.numel,
        [out],
        wide,
        low,
        high,
        exempt is not None,
        exempt or 0,
        error=fault,
    )


_within = Op("check", _infer, _lower, batch=with_leading_axis)


def within(
    values: Tensor, low: int, high: int, error: type[Exception], message: str, exempt: int | None = None
) -> Tensor:
    """`values` as contiguous int64, once each is known to lie in [low, high) or to equal `exempt`.

    Any other raises `error`, with `{value}` and `{high}` filled into the message. Under `jit` that happens
    when the check runs, and no later op has then written anything.
    """
    return apply(_within, (values,), (low, high, exempt, error, message))


def require_floating(op: str, *specs: Spec | None) -> None:
    """All that are given must have one floating dtype."""
    found = dict.fromkeys(spec.dtype for spec in specs if spec is not None)
    if len(found) > 1 or not next(iter(found)).is_floating_point:
        listed = " and ".join(dtype.name for dtype in found)
        error = TypeError if dtypes.string in found else RuntimeError
        raise error(f"{op}: expected one floating dtype, got {listed}: convert with float() or double()")
