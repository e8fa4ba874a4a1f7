"""How tensors print."""

from __future__ import annotations

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.errors import ClosedError
from autoflow.core.tensor import Tensor


def _represent(self: Tensor) -> str:
    try:
        values = arrays.peek(self)
    except ClosedError:
        return f"tensor(<closed>, size={tuple(self.shape)}, dtype={self.dtype})"
    values = values.astype(np.float32) if self.dtype is dtypes.bfloat16 else values
    parts = [np.array2string(values, precision=4, separator=", ", prefix="tensor(", floatmode="maxprec_equal")]
    if not values.size and self.ndim > 1:
        parts.append(f"size={tuple(self.shape)}")
    if self.dtype is not dtypes.default_of(self.dtype.kind):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


def _format(self: Tensor, format_spec: str) -> str:
    return format(self.item(), format_spec) if format_spec or (not self.ndim and self._data is not None) else repr(self)


MEMBERS = {"__repr__": _represent, "__format__": _format}
