"""A Graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from autoflow.graph.operation import CONSTANT, PLACEHOLDER, VARIABLE, Operation

_FORWARD, _BACKWARD = "#dbe9f6", "#fde0c5"
_SOURCES = {PLACEHOLDER: "#d9f0d3", VARIABLE: "#fff3b0", CONSTANT: "#eeeeee"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\0": ""})


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def to_dot(operations: Sequence[Operation], backward: Collection[Operation]) -> str:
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
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
