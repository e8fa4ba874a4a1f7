"""A Graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from autoflow.graph.operation import CONSTANT, PLACEHOLDER, VARIABLE, Operation

_FORWARD, _BACKWARD = "#dbe9f6", "#fde0c5"
_SOURCES = {PLACEHOLDER: "#d9f0d3", VARIABLE: "#fff3b0", CONSTANT: "#eeeeee"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\0": ""})
_MOST_CHARACTERS = 200
"""Graphviz refuses very long labels, and never wraps one."""


def _quoted(text: str) -> str:
    short = text if len(text) <= _MOST_CHARACTERS else f"...{text[-_MOST_CHARACTERS:]}"
    return f'"{short.translate(_ESCAPES)}"'


def to_dot(operations: Sequence[Operation], backward: Collection[Operation]) -> str:
    """Edges are solid for operands, dashed for control inputs, and dotted where only a size is read."""
    numbers = {operation: number for number, operation in enumerate(operations)}
    lines = ['node [shape=box, style="rounded,filled", fontname=Helvetica]', "edge [fontname=Helvetica, fontsize=10]"]
    for operation, number in numbers.items():
        is_plain = operation.name.rpartition("/")[2].rstrip("_0123456789") == operation.type
        label = operation.name if is_plain else f"{operation.name}\n{operation.type}"
        colour = _BACKWARD if operation in backward else _SOURCES.get(operation.call.op, _FORWARD)
        lines.append(f'{number} [label={_quoted(label)}, fillcolor="{colour}"]')
        lines += [
            f"{numbers[port.operation]} -> {number} [label={_quoted(f' {port.spec}')}]" for port in operation.ports
        ]
        lines += [f"{numbers[earlier]} -> {number} [style=dashed]" for earlier in operation.control_inputs]
        shapes = dict.fromkeys(port.operation for port in operation.dependencies if port not in operation.ports)
        lines += [f"{numbers[source]} -> {number} [style=dotted]" for source in shapes]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
