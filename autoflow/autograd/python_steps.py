"""Steps of history whose gradient is any Python, as those of a `Function` and of a checkpoint are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autoflow.autograd import anomaly
from autoflow.autograd.batching import record_everywhere
from autoflow.autograd.rules import Custom
from autoflow.autograd.walk import PYTHON
from autoflow.core.op import Call
from autoflow.core.tensor import Tensor

Backward = Callable[[Sequence[Tensor | None], Mapping[int, Tensor], Sequence[bool]], Sequence[Tensor | None]]
"""Given the results' gradients, the kept tensors by position, and which operands need one: their gradients."""


class _Step(Custom):
    def __init__(self, name: str, backward: Backward, kept: Sequence[int]) -> None:
        super().__init__(name, gradient=PYTHON)
        self.backward, self.kept = backward, tuple(sorted(set(kept)))

    def saved_positions(self, call: Call, edges: Sequence[object]) -> tuple[int, ...]:
        return self.kept

    def differentiate(self, call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]) -> Any:
        return self.backward(gradient, saved, needed)


def with_backward(
    name: str, operands: Sequence[Tensor | None], results: Sequence[Tensor], backward: Backward,
    kept: Sequence[int] = (), *, everywhere: bool = True,
) -> Sequence[Tensor]:  # fmt: skip
    """`results`, with a history in which `backward` leads to `operands`.

    `kept` lists the positions, among the operands and then the results, of the tensors that `backward` reads.
    """
    taken, own = {x._data.root for x in operands if x is not None}, []
    for result in results:
        # A write to a result that shared its memory would change another tensor behind its history's back.
        root = result._data.root
        own.append(result.detach().clone() if root in taken or root.shared else result.detach())
        taken.add(root)
    recorded = record_everywhere(_Step(name, backward, kept), operands, own if everywhere else results, everywhere)
    anomaly.watch(recorded)
    return recorded
