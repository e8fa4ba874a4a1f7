"""Assertions about tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from autoflow.core import dtypes
from autoflow.core.tensor import Tensor
from autoflow.ops.creation import tensor
from autoflow.ops.logic import require

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
"""The relative and the absolute one."""


def _difference(
    actual: Tensor, expected: Tensor, rtol: float | None, atol: float | None, equal_nan: bool, check_dtype: bool
) -> str | None:
    if actual.shape != expected.shape or (check_dtype and actual.dtype is not expected.dtype):
        return f"got a {actual._spec}, expected a {expected._spec}"
    if rtol is None or atol is None:
        rtol, atol = max(_TOLERANCES.get(x.dtype, (0, 0)) for x in (actual, expected))
    far = ~actual.isclose(expected, rtol, atol, equal_nan) if rtol or atol or equal_nan else actual != expected
    if not far.any():
        return None
    first = tuple(far.nonzero()[0].tolist())
    return (
        f"{far.sum().item()} of {far.numel()} elements differ by more than rtol={rtol} and atol={atol}: "
        f"the first, at {first}, is {actual[first].item()} for {expected[first].item()}"
    )


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False,
    check_dtype: bool = True, msg: str | None = None,
) -> None:  # fmt: skip
    """Raise AssertionError unless tensors, arrays or numbers, or sequences or mappings of them, are close.

    The tolerances default by dtype: for float32, `rtol` is 1.3e-6 and `atol` 1e-5.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    if isinstance(expected, Mapping | list | tuple):
        ours, theirs = (dict(x if isinstance(x, Mapping) else enumerate(x)) for x in (actual, expected))
        if ours.keys() != theirs.keys():
            raise AssertionError(msg or f"assert_close: got the entries {list(ours)}, expected {list(theirs)}")
        for key, value in theirs.items():
            assert_close(ours[key], value, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=check_dtype, msg=msg)
        return
    got, wanted = (tensor(x, dtypes.float64 if type(x) is float else None) for x in (actual, expected))
    if difference := _difference(got, wanted, rtol, atol, equal_nan, check_dtype):
        raise AssertionError(msg or f"assert_close: {difference}")


def assert_all(condition: Tensor, msg: str, error: type[Exception] = AssertionError) -> None:
    """Raise `error(msg)` unless every element is true.

    Unlike `assert`, it reads no value, so a compiled step stays one plan. Under `jit` it raises at the next read or
    at the call's end, and no later op has then written anything.
    """
    require(condition, error, msg.replace("{", "{{").replace("}", "}}"))


__all__ = ["assert_all", "assert_close"]
