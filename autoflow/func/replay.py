"""Run some code a second time with the random numbers that it drew the first time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from autoflow.autograd.interception import Interceptor
from autoflow.core.op import Op
from autoflow.core.tensor import Tensor, wrap
from autoflow.ops.random import GeneratorState


def _counter(state: Tensor) -> Tensor:
    """A generator's state as a plain tensor, so that to copy it does not count as a draw."""
    return wrap(state._spec, state._data)


class RandomReplay(Interceptor):
    """Notes where each generator stood when its `with` block first drew from it. No value is read, so `jit` goes on."""

    def __init__(self) -> None:
        self._starts: dict[Tensor, Tensor] = {}

    def intercept(self, op: Op, operands: Sequence[Any], params: tuple[Any, ...]) -> Any:
        for operand in operands:
            if type(operand) is GeneratorState and operand not in self._starts:
                self._starts[operand] = _counter(operand).clone()
        return super().intercept(op, operands, params)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Inside, the same numbers are drawn again. Afterwards the generators go on from where they were."""
        now = {state: _counter(state).clone() for state in self._starts}
        try:
            _move(self._starts)
            yield
        finally:
            _move(now)


def _move(positions: dict[Tensor, Tensor]) -> None:
    for state, position in positions.items():
        _counter(state).copy_(position)
