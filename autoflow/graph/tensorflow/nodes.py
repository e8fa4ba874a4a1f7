"""Add one of TensorFlow's nodes to a Graph: the step that the importer and `op_builder` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autoflow.core.dtypes import DType
from autoflow.core.errors import ClosedError
from autoflow.core.sizes import known
from autoflow.core.spec import Spec
from autoflow.graph.building import Builder, BuildError, as_list
from autoflow.graph.operation import CONSTANT, IDENTITY, PLACEHOLDER, Operation, Output, Static, substituted
from autoflow.graph.ranks import Unranked, certain, declared
from autoflow.graph.tensorflow.folding import value_of
from autoflow.graph.tensorflow.schema import Sizes
from autoflow.graph.tensorflow.table import OP_TYPES, OpType, op_type, require, require_size_limit
from autoflow.ops.creation import as_tensor
from autoflow.ops.random import state_of

_ANY_SHAPE = Sizes(None)


@op_type("Placeholder", "-> dtype")
def _placeholder(*, dtype: DType, shape: Sizes = _ANY_SHAPE) -> Any:
    return dtype, shape.shape


@op_type("Const", "-> dtype")
def _constant(*, dtype: DType, value: Any) -> Any:
    tensor = as_tensor(value, None if hasattr(value, "dtype") else dtype)
    require(tensor.dtype is dtype, f"its dtype is {dtype.name}, but its value is a {tensor._spec}")
    return tensor


def _infer(builder: Builder, kind: OpType, inputs: Sequence[Output], params: tuple[Any, ...]) -> list[Spec]:
    """The results' specs. Where a rank or a size that they need is not known yet, their own ranks are unknown."""
    types, statics = kind.result_types(params[0]), None
    if kind.name == "PlaceholderWithDefault":
        kind.compute(inputs, params[0], {})
        return [declared(builder.graph, types[0], params[0]["shape"].shape)]
    try:
        statics = substituted(params[1], value_of)
        with builder.sketch():
            return [result._spec for result in as_list(kind.define(*inputs, attributes=params[0], statics=statics))]
    except (ValueError, TypeError) as error:
        is_settled = statics is not None and all(known(*np.array(value, object).flat) for _, value in statics)
        if isinstance(error, BuildError) or (is_settled and all(certain(x._spec) for x in inputs)):
            raise
        return list(map(Unranked, types))


def _add(
    builder: Builder, kind: OpType, name: str, inputs: Sequence[Output], controls: Sequence[Operation],
    given: Mapping[str, Any],
) -> Operation:  # fmt: skip
    attributes = kind.complete([x.dtype for x in inputs], given)
    if kind.name == "Const":
        return builder.with_value(CONSTANT, kind.function(**attributes), name, controls)
    if kind.name == "Placeholder":
        return builder.create(
            PLACEHOLDER, (), (), declared(builder.graph, *kind.function(**attributes)), name, controls
        )
    if kind.name == "Identity":
        return builder.create(IDENTITY, inputs, (), inputs[0]._spec, name, controls)
    statics = tuple((i, Static(builder.port_of(inputs[i]))) for i in kind.static_positions(len(inputs)))
    operands = [*inputs, builder.variable_for(state_of(None))] if kind.draws else inputs
    specs = _infer(builder, kind, operands, (attributes, statics))
    operation = builder.create(
        kind.op, operands, (attributes, statics), specs[0] if kind.single else specs, name, controls, kind.name
    )
    operation.attributes, operation.call.writes = attributes, (len(inputs),) if kind.draws else ()
    return operation


def add_node(
    builder: Builder, type: str, name: str, inputs: Sequence[Output], controls: Sequence[Operation],
    attributes: Mapping[str, Any],
) -> Operation:  # fmt: skip
    """Whatever is wrong with the node is a ValueError that names it."""
    try:
        with builder.transaction(f"{name}/"):
            operation = _add(builder, OP_TYPES[type], name, inputs, controls, attributes)
            for spec in operation.call.outputs:
                require_size_limit(spec)
            return operation
    except ClosedError:
        raise
    except (ValueError, TypeError, RuntimeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{name!r} ({type}): {error}") from None
