"""The part of GraphDef's wire format that is in use, and attributes as Python values."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from autoflow.core import arrays, dtypes
from autoflow.core.dtypes import DType
from autoflow.core.sizes import MOST_DIMENSIONS, known
from autoflow.core.tensor import Tensor

# Field numbers are those of tensorflow/core/framework/*.proto. A star marks a repeated field.
_MESSAGES = {
    "GraphDef": {"node": (1, "NodeDef*"), "library": (2, "Library"), "versions": (4, "Versions")},
    "Library": {"function": (1, "Function*")},
    "Function": {"signature": (1, "Signature")},
    "Signature": {"name": (1, "string")},
    "Versions": {"producer": (1, "int32")},
    "NodeDef": {"name": (1, "string"), "op": (2, "string"), "input": (3, "string*"), "attr": (5, "Entry*")},
    "Entry": {"key": (1, "string"), "value": (2, "AttrValue")},
    "AttrValue": {
        "list": (1, "List"), "s": (2, "bytes"), "i": (3, "int64"), "f": (4, "float"), "b": (5, "bool"),
        "type": (6, "int32"), "shape": (7, "Shape"), "tensor": (8, "Tensor"),
    },
    "List": {"i": (3, "int64*"), "type": (6, "int32*")},
    "Shape": {"dim": (2, "Dimension*"), "unknown_rank": (3, "bool")},
    "Dimension": {"size": (1, "int64")},
    "Tensor": {
        "dtype": (1, "int32"), "tensor_shape": (2, "Shape"), "tensor_content": (4, "bytes"), "float_val": (5, "float*"),
        "double_val": (6, "double*"), "int_val": (7, "int32*"), "string_val": (8, "bytes*"),
        "int64_val": (10, "int64*"), "bool_val": (11, "bool*"), "half_val": (13, "int32*"),
    },
}  # fmt: skip

_ELEMENTS = {
    dtypes.float32: (1, "float_val"), dtypes.float64: (2, "double_val"), dtypes.int32: (3, "int_val"),
    dtypes.uint8: (4, "int_val"), dtypes.int16: (5, "int_val"), dtypes.int8: (6, "int_val"),
    dtypes.string: (7, "string_val"), dtypes.int64: (9, "int64_val"), dtypes.bool: (10, "bool_val"),
    dtypes.bfloat16: (14, "half_val"), dtypes.float16: (19, "half_val"),
}  # fmt: skip
"""Each dtype's number, and the field that lists its values."""
_DTYPES = {number: dtype for dtype, (number, _) in _ELEMENTS.items()}

MOST_IMPLIED_BYTES = 1 << 30
"""A constant may list a few values and repeat the last. This bounds what all of one file's repeats come to."""
_STRING_BYTES = 256
"""What a repeated string counts for, since each is handled as a Python object."""


class Sizes(NamedTuple):
    """A shape as an attribute, with None for an unknown size or rank."""

    shape: tuple[int | None, ...] | None


@functools.cache
def graph_def_class() -> Any:
    """The message class. Its descriptor pool is private, so it coexists with TensorFlow's own."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto", package="autoflow", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if name == "AttrValue":
            message.oneof_decl.add(name="value")
        for field_name, (number, declaration) in fields.items():
            kind = declaration.rstrip("*")
            message.field.add(
                name=field_name,
                number=number,
                label=field_class.LABEL_OPTIONAL if kind == declaration else field_class.LABEL_REPEATED,
                type=getattr(field_class, "TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}"),
                type_name=f".autoflow.{kind}" if kind in _MESSAGES else None,
                oneof_index=0 if message.oneof_decl else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("autoflow.GraphDef"))


def parse(data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    advice = "give the whole of a frozen graph in binary form, not a SavedModel or a .pbtxt"
    try:
        message = graph_def_class().FromString(data)
    except DecodeError:
        raise ValueError(f"these {len(data):,} bytes are not a GraphDef: {advice}") from None
    if data and not message.node and not message.HasField("versions"):
        raise ValueError(f"these {len(data):,} bytes hold no nodes: {advice}")
    return message


def _dtype(number: int) -> DType:
    if number not in _DTYPES:
        raise ValueError(
            f"TensorFlow's DataType {number} has no counterpart: use {', '.join(d.name for d in _ELEMENTS)}"
        )
    return _DTYPES[number]


def _sizes(message: Any) -> Sizes:
    sizes = [dimension.size for dimension in message.dim]
    if len(sizes) > MOST_DIMENSIONS or min(sizes, default=0) < -1:
        raise ValueError(f"no tensor has the shape {sizes!r:.80}: at most {MOST_DIMENSIONS} sizes can be read")
    return Sizes(None if message.unknown_rank else tuple(None if size == -1 else size for size in sizes))


class Decoder:
    """Reads the attributes of one file."""

    def __init__(self) -> None:
        self._implied_bytes = 0

    def attribute(self, message: Any) -> Any:
        kind = message.WhichOneof("value")
        if kind is None:
            raise ValueError("an attribute is empty, or names a function")
        value = getattr(message, kind)
        if kind == "list":
            return (*value.i, *map(_dtype, value.type))
        decode = {"s": bytes.decode, "type": _dtype, "shape": _sizes, "tensor": self._tensor}.get(kind)
        return decode(value) if decode else value  # type: ignore[operator]

    def _tensor(self, message: Any) -> np.ndarray:
        dtype, shape = _dtype(message.dtype), _sizes(message.tensor_shape).shape
        if shape is None or None in shape:
            raise ValueError(f"a constant has the incomplete shape {shape}")
        sizes: Any = shape
        count, content, field = math.prod(sizes), message.tensor_content, _ELEMENTS[dtype][1]
        if content:
            if dtype is dtypes.string or len(content) != count * dtype.itemsize:
                raise ValueError(f"{len(content):,} bytes are not the content of a {dtype.name}{list(shape)}")
            values = (
                np.frombuffer(content, np.uint8) != 0 if dtype is dtypes.bool else np.frombuffer(content, dtype.numpy)
            )
            return values.reshape(sizes)
        listed = list(getattr(message, field))
        self._implied_bytes += (count - len(listed)) * (_STRING_BYTES if dtype is dtypes.string else dtype.itemsize)
        if len(listed) > count or self._implied_bytes > MOST_IMPLIED_BYTES:
            raise ValueError(
                f"{len(listed)} value(s) cannot fill a {dtype.name}{list(shape)}: "
                f"repeats of a last value may come to {MOST_IMPLIED_BYTES:,} bytes in a file"
            )
        if dtype is dtypes.string:
            values = np.array(listed or [b""], object)
        elif field == "half_val":
            values = np.array(listed or [0]).astype(np.uint16).view(dtype.numpy)
        else:
            values = np.array(listed or [0]).astype(dtype.numpy)
        return np.pad(values, (0, max(count - len(values), 0)), "edge")[:count].reshape(sizes)


def _write_sizes(message: Any, shape: Any) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=size if size is not None and known(size) else -1)


def write_attribute(message: Any, value: Any) -> None:
    if isinstance(value, Tensor):
        message.tensor.dtype = _ELEMENTS[value.dtype][0]
        _write_sizes(message.tensor.tensor_shape, value.shape)
        if value.dtype is dtypes.string:
            message.tensor.string_val.extend(arrays.peek(value).flat)
        else:
            message.tensor.tensor_content = arrays.peek(value).tobytes()
    elif isinstance(value, Sizes):
        _write_sizes(message.shape, value.shape)
    elif isinstance(value, DType):
        message.type = _ELEMENTS[value][0]
    elif isinstance(value, tuple):
        message.list.SetInParent()
        message.list.i.extend(part for part in value if not isinstance(part, DType))
        message.list.type.extend(_ELEMENTS[part][0] for part in value if isinstance(part, DType))
    elif isinstance(value, str):
        message.s = value.encode()
    else:
        setattr(message, {bool: "b", int: "i", float: "f"}[type(value)], value)
