"""From primitive calls to IR nodes, without repeated or unused work."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Sequence

from autoflow.compiler.program import Place
from autoflow.core import ir
from autoflow.core.op import Call
from autoflow.core.spec import Spec

Primitive = tuple[int, Call, list[Place]]


def _without_repeats(primitives: Sequence[Primitive], overwritten: set[ir.Buffer]) -> list[Primitive]:
    """Drop each call that repeats an earlier one on unchanged operands, and redirect its readers."""
    revisions: dict[ir.Buffer, int] = {}
    replacements: dict[ir.Buffer, ir.Buffer] = {}
    seen: dict[Hashable, list[ir.Buffer]] = {}
    kept: list[Primitive] = []
    for position, call, original in primitives:
        places = [(replacements.get(buffer, buffer), offset) for buffer, offset in original]
        operands, results = places[: len(call.inputs)], [buffer for buffer, _ in places[len(call.inputs) :]]
        if results and not call.writes and overwritten.isdisjoint(results):
            key = (call, *((place, revisions.get(place[0])) for place in operands))
            earlier = seen.setdefault(key, results)
            if earlier is not results and all(buffer.slot is None for buffer in results):
                replacements.update(zip(results, earlier, strict=True))
                continue
        kept.append((position, call, places))
        revisions.update((places[i][0], len(kept)) for i in call.writes)
    return kept


def _without_unused(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    wanted: set[ir.Buffer] = set()
    kept = []
    for node in reversed(nodes):
        can_fail = isinstance(node, ir.Launch) and node.fault
        if can_fail or any(buffer.slot is not None or buffer in wanted for buffer in node.writes):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def _view(place: Place, spec: Spec | None) -> ir.View | None:
    buffer, offset = place
    if spec is None:
        return None
    return ir.View(buffer, offset // spec.dtype.itemsize, tuple(spec.shape), spec.strides, spec.dtype)


def lower(primitives: Iterable[Primitive], flushing: Container[int]) -> list[ir.Node]:
    """`flushing` has the positions of the instructions whose denormal results become zero."""
    primitives = list(primitives)
    overwritten = {places[i][0] for _, call, places in primitives for i in call.writes}
    builder = ir.Builder(overwritten)
    for position, call, places in _without_repeats(primitives, overwritten):
        assert call.op.lower is not None
        views = [_view(place, spec) for place, spec in zip(places, call.inputs + call.outputs, strict=True)]
        operands = len(call.inputs)
        for (buffer, _), spec in zip(places[operands:], call.outputs, strict=True):
            buffer.nbytes = spec.nbytes
        builder.label, builder.specs, builder.position = call.op.name, call.inputs, position
        builder.flushes_denormals = position in flushing
        call.op.lower(builder, *views[operands:], *views[:operands], **call.op.settings(call.params))
    return _without_unused(builder.nodes)
