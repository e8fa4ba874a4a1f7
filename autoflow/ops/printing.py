"""How tensors print."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.errors import ClosedError
from autoflow.core.tensor import Tensor

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"precision": 4, "threshold": sys.maxsize},
}
_options = dict(_PROFILES["default"])


def set_printoptions(
    precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None,
    linewidth: int | None = None, profile: str | None = None, sci_mode: bool | None = None,
) -> None:  # fmt: skip
    """Choose how tensors print. A `profile` of "default", "short" or "full" first resets every option."""
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(f"set_printoptions: unknown profile={profile!r}: use one of {', '.join(_PROFILES)}")
        _options.clear()
        _options.update(_PROFILES[profile])
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "max_line_width": linewidth}
    _options.update({name: value for name, value in given.items() if value is not None})
    if sci_mode is not None:
        style = "e" if sci_mode else "f"
        _options["formatter"] = {"float_kind": lambda value: f"{value:.{_options['precision']}{style}}"}


def _represent(self: Tensor) -> str:
    try:
        values = arrays.peek(self)
    except ClosedError:
        return f"tensor(<closed>, size={tuple(self.shape)}, dtype={self.dtype})"
    values = values.astype(np.float32) if self.dtype is dtypes.bfloat16 else values
    parts = [np.array2string(values, separator=", ", prefix="tensor(", floatmode="maxprec_equal", **_options)]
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

__all__ = ["set_printoptions"]
