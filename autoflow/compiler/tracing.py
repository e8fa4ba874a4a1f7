"""Run a function once on tensors without values, to get a Program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autoflow.compiler.program import Program
from autoflow.core.op import Call, Op
from autoflow.core.spec import Spec
from autoflow.core.state import local
from autoflow.core.storage import Holder, Storage
from autoflow.core.tensor import Tensor, wrap


class Trace:
    """Collects calls on tensors without values, so nothing that is deferred can conflict with them."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.entries: list[tuple[Call, list[Holder]]] = []

    def flush(self) -> None:
        if self.entries:
            raise RuntimeError(f"{self.op}: values cannot be read while it is traced")


def _own_memory(results: Sequence[Tensor], trace: Trace) -> list[Tensor]:
    """Each result as the whole of a memory that the trace made for it alone, by a copy if necessary."""
    sizes = {
        storage: spec.nbytes
        for call, holders in trace.entries
        for storage, spec in zip(holders[len(call.inputs) :], call.outputs, strict=True)
    }
    return [
        result if sizes.pop(result._data, None) == result._spec.nbytes and result._spec.is_dense else result.clone()
        for result in results
    ]


def trace(op: Op, params: tuple[Any, ...], specs: Sequence[Spec | None], function: Callable[..., Any]) -> Call:
    """A call whose program does what `function` does to tensors of these specs: return a tensor, several, or None."""
    state, recorded = local.state, Trace(op)
    given = [Storage() for _ in specs]
    saved = state.recording, state.grad_enabled, state.interceptor
    state.recording, state.grad_enabled, state.interceptor = recorded, False, None
    try:
        returned = function(*(spec and wrap(spec, storage) for spec, storage in zip(specs, given, strict=True)))
        results = _own_memory([returned] if isinstance(returned, Tensor) else returned or (), recorded)
    finally:
        state.recording, state.grad_enabled, state.interceptor = saved

    cells = {holder: cell for cell, holder in enumerate([*given, *(result._data for result in results)])}
    ports = range(len(cells))
    uses = [(cells.setdefault(h.root, len(cells)), h.offset) for _, holders in recorded.entries for h in holders]
    program = Program([call for call, _ in recorded.entries], uses)
    program.ports = ports
    program.constants = {cell: h for h, cell in cells.items() if cell not in ports and cell not in program.makers}
    call = Call(op, params, specs, results[0]._spec if isinstance(returned, Tensor) else [r._spec for r in results])
    call.program, call.writes = program, tuple(sorted(cell for cell in program.written if cell < len(given)))
    return call
