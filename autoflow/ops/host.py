"""Primitives whose work NumPy does. A plan calls back into Python for them, so they suit `jit` and Graphs too."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoflow.core import ir
from autoflow.core.op import Op, Rule
from autoflow.ops.batching import from_the_end

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_size_t), *[ctypes.c_int64] * 3)
"""A kernel's signature: its arguments, the range of items, and scratch memory."""


class _Callback:
    """A kernel that passes its contiguous operands to a function as arrays, and stores what that returns."""

    def __init__(self, function: Callable[..., Any], views: Sequence[ir.View], results: int, settings: Any) -> None:
        self._function, self._results, self._settings = function, results, settings
        self._layouts: list[Any] = [
            (ctypes.c_char * (v.numel * v.dtype.itemsize), v.shape, v.dtype.numpy) for v in views
        ]
        self._errors: dict[int, Any] = {}
        self.entry = _Entry(self._run)

    def _run(self, addresses: Any, *_: int) -> int:
        try:
            arrays = [
                np.ndarray(shape, dtype, memory.from_address(addresses[i]))
                for i, (memory, shape, dtype) in enumerate(self._layouts)
            ]
            values = self._function(*arrays[self._results :], **self._settings)
            for array, value in zip(arrays, values if isinstance(values, tuple) else [values], strict=False):
                array[...] = value
        except BaseException as error:  # ctypes would print it and carry on
            self._errors[threading.get_ident()] = error
            return 1
        return 0

    def fault(self, _: int) -> Exception:
        return self._errors.pop(threading.get_ident())


def _in_memory(builder: ir.Builder, view: ir.View) -> ir.View:
    """A contiguous array for an operand. A Python number has no address of its own."""
    if view.buffer.contents == ir.Contents.MEMORY:
        return builder.dense(view)
    stored = builder.temporary(view.shape, view.dtype)
    builder.copy(stored, view)
    return stored


def launch_numpy(
    builder: ir.Builder, function: Callable[..., Any], results: Sequence[ir.View], *operands: ir.View, **settings: Any
) -> None:
    """Fill contiguous results with `function(*arrays, **settings)`, which must neither keep nor change its arrays."""
    if any(result.numel for result in results):
        views = [*results, *(_in_memory(builder, view) for view in operands)]
        callback = _Callback(function, views, len(results), settings)
        address, buffers = ctypes.cast(callback.entry, ctypes.c_void_p).value or 0, [view.buffer for view in views]
        reads, writes = buffers[len(results) :], buffers[: len(results)]
        # The fault keeps the callback alive, and keeps the launch on the thread that runs the plan.
        builder.add(ir.Launch(address, 1, views, reads, writes, 0, builder.label, (builder.position,), callback.fault))


def numpy_op(
    name: str,
    infer: Callable[..., Any],
    function: Callable[..., Any],
    gradient: Rule | Sequence[Rule | None] | None = None,
) -> Op:
    """The op of a function for `launch_numpy`. Its operands share any leading dimensions, which are a batch."""

    def lower(builder: ir.Builder, *views: ir.View, **settings: Any) -> None:
        count = len(views) - len(builder.specs)
        launch_numpy(builder, function, views[:count], *views[count:], **settings)

    return Op(name, infer, lower, gradient, batch=from_the_end)
