"""The base of the interceptors that nest: each passes what it does not handle to the one outside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from autoflow.autograd.dispatch import apply, apply_view
from autoflow.core.op import Op
from autoflow.core.state import local


class Interceptor:
    """Is offered every op that this thread applies inside its `with` block."""

    outer: Any = None

    def __enter__(self) -> Self:
        state = local.state
        self.outer, state.interceptor = state.interceptor, self
        return self

    def __exit__(self, *_: object) -> None:
        local.state.interceptor, self.outer = self.outer, None

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        """The op's result, or None to let it run as usual."""
        return None if self.outer is None else self.outer.intercept(op, operands, params)

    def aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function whose ops only the interceptors outside this one see."""
        state = local.state
        innermost, state.interceptor = state.interceptor, self.outer
        try:
            return function(*args)
        finally:
            state.interceptor = innermost


def apply_any(op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
    """Apply a primitive, a composite or a view."""
    return apply(op, operands, params) if op.offset is None else apply_view(op, operands[0], params)
