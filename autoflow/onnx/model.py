"""A Writer's nodes as a checked ONNX model. This is the only module that needs the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from autoflow.core.dtypes import DType
from autoflow.onnx.writer import Node, Writer

Port = tuple[DType, Sequence[int | str | None]]
"""A dtype and a shape, in which a free size has a name or is None."""

_MOST_BYTES = 2**31 - 2**24
"""A protocol buffer ends at 2 GiB. The rest is room for the nodes."""


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def _node(node: Node) -> onnx.NodeProto:
    attributes: dict[str, Any] = {
        name: _element_type(value) if isinstance(value, DType) else value for name, value in node.attributes.items()
    }
    return helper.make_node(node.kind, node.inputs, node.outputs, node.outputs[0], **attributes)


def _described(ports: Mapping[str, Port]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, _element_type(dtype), shape) for name, (dtype, shape) in ports.items()]


def serialized(writer: Writer, inputs: Mapping[str, Port], outputs: Mapping[str, Port], opset: int) -> bytes:
    nodes, constants = writer.needed_by(list(outputs))
    if (total := sum(array.nbytes for array in constants.values())) > _MOST_BYTES:
        raise ValueError(f"export: the weights take {total:,} bytes, over the {_MOST_BYTES:,} that one file can hold")
    opsets = [helper.make_opsetid("", opset)]
    graph = helper.make_graph(list(map(_node, nodes)), "model", _described(inputs), _described(outputs))
    version = helper.find_min_ir_version_for(opsets)  # the oldest runtimes that have the opset can then read it
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="autoflow")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    data: bytes = model.SerializeToString()
    onnx.checker.check_model(data, full_check=True)
    return data
