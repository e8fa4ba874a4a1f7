"""What is known of small values while a graph is built, so that shape arithmetic gives shapes.

A value is an array of Python objects, in which an `Unknown` stands for each element that must wait for the feeds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.sizes import Unknown, known
from autoflow.graph.building import as_list
from autoflow.graph.operation import CONSTANT, IDENTITY, Operation, Port, Static, in_order, substituted
from autoflow.graph.ranks import certain, ranked
from autoflow.graph.replay import computing_now
from autoflow.graph.tensorflow.table import OP_TYPES

_MOST_ELEMENTS = 1024
_OF_SHAPES: dict[str, Callable[[Sequence[int]], Any]] = {"Shape": list, "ShapeN": list, "Size": math.prod, "Rank": len}


def element(values: Any, index: int) -> Any:
    return np.ravel(values)[index].item()


def _is_small(port: Port) -> bool:
    return certain(port.spec) and port.spec.numel <= _MOST_ELEMENTS


def _reads_inputs(operation: Operation) -> bool:
    """Whether the results can be worked out from the inputs' values. A default is there to be replaced."""
    if operation.attributes is None:
        return operation.call.op is IDENTITY and bool(operation.ports) and all(map(_is_small, operation.ports))
    is_opaque = operation.type in (*_OF_SHAPES, "PlaceholderWithDefault") or operation.written
    return not is_opaque and all(map(_is_small, (*operation.ports, *operation.results)))


def _fold(operation: Operation) -> list[Any]:
    """Each result's value, or nothing."""
    if operation.call.op is CONSTANT and operation.value is not None:
        return [operation.value.tolist()]
    if operation.attributes is not None and operation.type in _OF_SHAPES and ranked(*operation.call.inputs):
        return [_OF_SHAPES[operation.type](port.spec.shape) for port in operation.ports]
    if not _reads_inputs(operation):
        return []
    values = list(map(_folded, operation.ports))
    widens = operation.type == "Cast" and {port.spec.dtype for port in (*operation.ports, *operation.results)} <= {
        dtypes.int32,
        dtypes.int64,
    }
    if operation.attributes is None or widens:
        return values
    op_type = OP_TYPES[operation.type]
    partial = {i for i, value in enumerate(values) if not known(*value.flat)}
    moved = op_type.moved_positions(len(values)) if partial and op_type.moves else set()
    if not partial <= moved:
        return []
    # An op that only moves elements is run on their serial numbers.
    operands, pool = [], list[Any]()
    for i, (port, value) in enumerate(zip(operation.ports, values, strict=True)):
        numbers = np.arange(len(pool), len(pool) + value.size).reshape(value.shape)
        typed = value if port.spec.dtype is dtypes.string or i in moved else value.astype(port.spec.dtype.numpy)
        operands.append(arrays.copy_of(numbers if i in moved else typed))
        pool += value.flat if i in moved else ()
    attributes, statics = substituted(operation.call.params, lambda static: _folded(static.port).tolist())  # type: ignore[union-attr]
    with computing_now():
        if moved:
            return [
                np.array(pool, object)[arrays.peek(x)] for x in op_type.compute(operands, attributes, dict(statics))
            ]
        return [x.tolist() for x in as_list(op_type.define(*operands, attributes=attributes, statics=statics))]


def _folded(port: Port) -> np.ndarray:
    results = port.operation.folded
    values = results[port.number] if results else [
        Unknown(port.operation.graph, element, (Static(port), index)) for index in range(port.spec.numel)
    ]  # fmt: skip
    return np.array(values, object).reshape(port.spec.shape)


def value_of(static: Any) -> Any:
    """As much as is known of a static, in nested lists."""
    if not isinstance(static, Static):
        return static
    if not _is_small(static.port):
        raise ValueError(
            f"the shape of {static.port.name} is unknown until the graph is fed, or too large for a setting"
        )

    def parents(operation: Operation) -> list[Operation]:
        return (
            [port.operation for port in operation.ports]
            if operation.folded is None and _reads_inputs(operation)
            else []
        )

    for operation in in_order([static.port.operation], parents):
        if operation.folded is None:
            operation.folded = _fold(operation)
    return _folded(static.port).tolist()
