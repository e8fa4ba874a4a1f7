"""Find the op, and the user's line, that first makes a NaN."""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.autograd.interception import Interceptor
from autoflow.autograd.modes import Immediate, Switch
from autoflow.autograd.node import PICK, GraphNode
from autoflow.autograd.walk import Boxed, Inspected, differentiate
from autoflow.core import arrays
from autoflow.core.op import Op
from autoflow.core.spec import Role
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _has_nan(value: object) -> bool:
    while isinstance(value, Tensor) and isinstance(value._data, Boxed):
        value = value._data.stack
    if isinstance(value, Tensor):
        if isinstance(value, Proxy) or not value.is_floating_point():
            return False
        value = value.item() if value._spec.role == Role.NUMBER else arrays.peek(value)
    return isinstance(value, float | np.floating | np.ndarray) and bool(np.any(value != value))


def _frames() -> Iterable[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_in_gradient_rule() -> bool:
    return any(frame.f_code is differentiate.__code__ for frame in _frames())


def _users_line() -> str:
    frame = next(frame for frame in _frames() if not frame.f_code.co_filename.startswith(_PACKAGE))
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f"{path}, line {number}: {linecache.getline(path, number).strip()}".rstrip(": ")


class _Site(Inspected):
    """Where a node was made."""

    def __init__(self, line: str) -> None:
        self.line = line

    def inspect(self, node: GraphNode, gradients: Sequence[Tensor | None]) -> None:
        for index, gradient in enumerate(gradients):
            if _has_nan(gradient):
                raise RuntimeError(
                    f"{node.op}: its gradient for operand {index} has nan values. The op was called at {self.line}"
                )


def watch(results: Iterable[Tensor]) -> None:
    """While detection is on, have the backward pass check the node that made some results."""
    if not is_anomaly_enabled():
        return
    for node in filter(None, (result._node for result in results)):
        maker = node.edges[0] if node.call.op is PICK else node
        if maker is not None and not isinstance(maker.hooks, _Site):
            maker.hooks = _Site(_users_line())


class _Detector(Interceptor):
    checks = True

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        if op.offset is not None or not self.checks:
            return super().intercept(op, operands, params)
        was_clean = not any(map(_has_nan, operands))
        returned = self.aside(apply, op, operands, params)
        results = [returned] if isinstance(returned, Tensor) else list(returned)
        watch(results)
        written = [*results, *(operands[index] for index in op.writes)]
        # A gradient rule may make a NaN only to discard it, so there it is the rule's result that counts.
        if was_clean and any(map(_has_nan, written)) and not _is_in_gradient_rule():
            raise RuntimeError(f"{op}: made nan values from operands that have none, at {_users_line()}")
        return returned


def _detector() -> _Detector | None:
    interceptor = local.state.interceptor
    while isinstance(interceptor, Interceptor) and not isinstance(interceptor, _Detector):
        interceptor = interceptor.outer
    return interceptor if isinstance(interceptor, _Detector) else None


def is_anomaly_enabled() -> bool:
    """Whether this thread checks its ops for NaN."""
    detector = _detector()
    return detector is not None and detector.checks


class detect_anomaly(Switch):
    """A context, or a decorator, in which the first op or gradient that makes a NaN raises.

    The error names the op and the line that called it. Every result is read at once, so this is slow.
    With `check_nan=False` nothing is checked.
    """

    def __init__(self, check_nan: bool = True) -> None:
        super().__init__(bool(check_nan))

    @staticmethod
    def exchange(enabled: bool) -> bool:
        before, detector = is_anomaly_enabled(), _detector()
        if detector is None and enabled:
            _Detector().__enter__()
        elif detector is not None and detector is local.state.interceptor and not enabled:
            detector.__exit__()
        elif detector is not None:
            detector.checks = enabled
        return before


class set_detect_anomaly(Immediate, detect_anomaly):
    """Turn `detect_anomaly` on or off now. Used in a `with` statement, it is restored afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__(bool(mode and check_nan))
