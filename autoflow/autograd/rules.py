"""Gradient rules ask for their arguments by name. This works out what to save for them, and calls them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autoflow.core.op import Call, Op, Rule
from autoflow.core.tensor import Tensor
from autoflow.hot import hot


class Custom(Op):
    """An op that decides for itself what its nodes keep and how they are differentiated."""

    def saved_positions(self, call: Call, edges: Sequence[object]) -> tuple[int, ...]:
        raise NotImplementedError

    def differentiate(self, call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]) -> Any:
        raise NotImplementedError


@functools.cache
def _wishes(rule: Rule) -> tuple[str, ...]:
    return tuple(inspect.signature(rule).parameters)[1:]


def _positions(call: Call, name: str) -> tuple[range, bool] | None:
    """Where an operand or `out` lies among a call's holders, and whether it stands for several."""
    op, count = call.op, len(call.inputs)
    if name == "out":
        return range(count, count + len(call.outputs)), call.single is None
    if name.startswith("out_") and name[4:].isdigit():
        return range(count + int(name[4:]), count + int(name[4:]) + 1), False
    if name not in op.operands:
        return None
    index = op.operands.index(name)
    several = op.variadic and index == len(op.operands) - 1
    return range(index, count if several else index + 1), several


def _rules(op: Op, needed: Iterable[object]) -> list[Rule]:
    if callable(op.gradient):
        return [op.gradient]
    return [rule for rule, wanted in zip(op.gradient or (), needed, strict=False) if rule and wanted]


@hot
def saved_positions(call: Call, edges: Sequence[object], /) -> tuple[int, ...]:
    """Which of a call's holders its node keeps, given which operands have a node."""
    mask = 0
    for edge in edges:
        mask += mask + 1 if edge else mask
    positions = call.saves.get(mask)
    if positions is None:
        positions = call.saves[mask] = _wished_positions(call, edges)
    return positions


def _wished_positions(call: Call, edges: Sequence[object]) -> tuple[int, ...]:
    if isinstance(call.op, Custom):
        return call.op.saved_positions(call, edges)
    if call.op.gradient is None:  # its definition is run again
        names: Iterable[str] = call.op.operands
    else:
        names = {name for rule in _rules(call.op, edges) for name in _wishes(rule)}
    specs = call.inputs + call.outputs
    ranges = [found[0] for name in names if (found := _positions(call, name))]
    return tuple(sorted(position for positions in ranges for position in positions if specs[position]))


def _argument(call: Call, name: str, saved: Mapping[int, Tensor], needed: Sequence[bool]) -> Any:
    if name == "needed":
        return needed
    if name in call.op.parameters:
        return call.params[call.op.parameters.index(name)]
    found = _positions(call, name.removesuffix("_spec"))
    assert found is not None, f"the gradient of {call.op} asks for {name}, which the op does not have"
    positions, several = found
    values = [(call.inputs + call.outputs)[i] if name.endswith("_spec") else saved.get(i) for i in positions]
    return values if several else values[0]


def run_rules(
    call: Call, gradient: Any, saved: Mapping[int, Tensor], needed: Sequence[bool]
) -> Sequence[Tensor | None]:
    """The gradient for each operand that needs one, before broadcasting and promotion are undone."""

    def run(rule: Rule) -> Any:
        return rule(gradient, *(_argument(call, name, saved, needed) for name in _wishes(rule)))

    rules = call.op.gradient
    if not callable(rules):
        return [run(rule) if rule and wanted else None for rule, wanted in zip(rules or (), needed, strict=False)]
    result = run(rules)
    return [result] if isinstance(result, Tensor) else result
