"""autoflow's own format: nested values as JSON in a safetensors file's metadata, with their tensors as its arrays.

None, booleans, integers, finite floats, strings and lists are JSON's. Anything else is an object with one key,
which names its kind: `{"tuple": [1, 2]}`, `{"dict": [[key, value], ...]}`, `{"tensor": "name of an array"}`.
"""

from __future__ import annotations

import base64
import collections
import json
import math
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from autoflow.boundary import from_bytes
from autoflow.checkpoint import container
from autoflow.checkpoint.reading import BadFile, parsing, raw_bytes
from autoflow.core import arrays, dtypes
from autoflow.core.devices import Device
from autoflow.core.sizes import Size
from autoflow.core.tensor import Tensor, wrap
from autoflow.nn.parameter import Parameter

VERSION = 1
MOST_DEPTH = 64
_VERSION_KEY, _STRUCTURE_KEY, _CHECKSUM_KEY = "autoflow.version", "autoflow.structure", "autoflow.crc32"

_SEQUENCES: dict[str, type] = {"tuple": tuple, "size": Size, "set": set}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": collections.OrderedDict, "counter": collections.Counter}


class _Text(NamedTuple):
    """A kind of value that is kept as a string."""

    kind: type
    write: Callable[[Any], str]
    read: Callable[[str], Any]


_TEXTS = {
    "float": _Text(float, repr, float),
    "complex": _Text(complex, repr, complex),
    "bytes": _Text(bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "dtype": _Text(dtypes.DType, lambda dtype: dtype.name, dtypes.named),
    "device": _Text(Device, str, Device),
}
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()} | {text.kind: tag for tag, text in _TEXTS.items()}
_TAGS[collections.defaultdict] = "dict"


def _checksum(structure: str, contents: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(structure.encode())
    for name, array in sorted(contents.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), total)
        total = zlib.crc32(raw_bytes(array).data, total)
    return f"{total:08x}"


def _place(path: tuple[Any, ...]) -> str:
    return "obj" + "".join(f"[{key!r:.40}]" for key in path[:8]) + "..." * (len(path) > 8)


class _Encoder:
    def __init__(self) -> None:
        self.contents: dict[str, np.ndarray] = {}
        self._names: dict[Hashable, str] = {}

    def _store(self, array: np.ndarray, path: tuple[Any, ...]) -> str:
        """Name an array for its path, so that a flat dict's keys are the file's."""
        name = ".".join(map(str, path or ["tensor"])).encode(errors="backslashreplace").decode()
        while name in self.contents or name == container.METADATA:
            name += f"#{len(self.contents)}"
        self.contents[name] = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        return name

    def _tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        if tensor.dtype is dtypes.string:
            return {"strings": [self._store(np.frombuffer(tensor.tobytes(), np.uint8), path), list(tensor.shape)]}
        values = arrays.peek(tensor)
        key = (tensor._data.root, tensor._data.offset, tensor.shape, tensor.stride(), tensor.dtype)
        if key not in self._names:
            self._names[key] = self._store(values, path)
        name = self._names[key]
        if isinstance(tensor, Parameter):
            return {"parameter": [name, tensor.requires_grad]}
        return {"leaf": [name, True]} if tensor.requires_grad else {"tensor": name}

    def encode(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if (kind in (np.ndarray, np.memmap) or isinstance(value, np.generic)) and value.dtype.name in container.CODES:
            return {"scalar" if isinstance(value, np.generic) else "array": self._store(np.asarray(value), path)}
        tag = _TAGS.get(kind)
        if tag in _TEXTS:
            return {tag: _TEXTS[tag].write(value)}
        if tag is None and kind is not list:
            raise TypeError(f"save: {_place(path)} is a {kind.__name__}, which cannot be saved: {_way_out(value)}")
        if len(path) >= MOST_DEPTH:
            raise ValueError(f"save: {_place(path)} is nested over {MOST_DEPTH} deep, or contains itself: flatten it")
        if tag in _MAPPINGS:
            return {tag: [[self.encode(part, (*path, key)) for part in (key, item)] for key, item in value.items()]}
        items = [self.encode(item, (*path, index)) for index, item in enumerate(value)]
        return items if tag is None else {tag: items}


def _way_out(value: object) -> str:
    for method in ("state_dict", "get_state", "_asdict", "tolist"):
        if hasattr(value, method):
            return f"save its {method}()"
    return "convert it to dicts, lists and tuples of tensors, arrays, numbers, strings and None"


def encode(value: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata of a value's file. The arrays are not copies."""
    encoder = _Encoder()
    structure = json.dumps(encoder.encode(value), separators=(",", ":"))
    return encoder.contents, {
        "format": "pt",  # Hugging Face's loaders ask whose conventions the weights follow
        _VERSION_KEY: str(VERSION),
        _STRUCTURE_KEY: structure,
        _CHECKSUM_KEY: _checksum(structure, encoder.contents),
    }


class _Decoder:
    def __init__(self, reader: container.Reader) -> None:
        self._reader = reader
        self._tensors: dict[str, Tensor] = {}
        self._leaves: dict[tuple[type, str, bool], Tensor] = {}
        self.contents: dict[str, np.ndarray] = {}

    def _array(self, name: str) -> np.ndarray:
        if name in self.contents:  # or a small file could fill any amount of memory
            raise ValueError(f"{name!r} is used twice")
        self.contents[name] = self._reader.array(name)
        return self.contents[name]

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._reader.tensor(name)
            self.contents[name] = arrays.peek(self._tensors[name])
        return self._tensors[name]

    def _leaf(self, kind: type[Tensor], name: str, requires_grad: bool) -> Tensor:
        source = self._tensor(name)
        source._data.aliased = True
        leaf = wrap(source._spec, source._data, kind).requires_grad_(requires_grad)
        return self._leaves.setdefault((kind, name, requires_grad), leaf)

    def decode(self, node: Any, depth: int = 0) -> Any:
        if depth > MOST_DEPTH:
            raise ValueError(f"values are nested over {MOST_DEPTH} deep")
        if type(node) is list:
            return [self.decode(item, depth + 1) for item in node]
        if type(node) is not dict:
            return node
        ((tag, body),) = node.items()
        match tag:
            case "tensor":
                return self._tensor(body)
            case "parameter" | "leaf":
                return self._leaf(Parameter if tag == "parameter" else Tensor, *body)
            case "strings":
                return from_bytes(self._array(body[0]), dtypes.string, body[1])
            case "array":
                return self._array(body)
            case "scalar":
                return self._array(body)[()]
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(self.decode(pair, depth) for pair in body))
        return _SEQUENCES[tag](self.decode(body, depth)) if tag in _SEQUENCES else _TEXTS[tag].read(body)


def decode(reader: container.Reader) -> Any:
    """The value in a file. One that another program wrote gives its tensors by name."""
    metadata = reader.metadata
    if not metadata.keys() & {_VERSION_KEY, _STRUCTURE_KEY}:
        with parsing("its header"):
            return {name: reader.tensor(name) for name in reader.entries}
    with parsing("its structure"):
        if (version := int(metadata[_VERSION_KEY])) > VERSION:
            raise BadFile(f"has format version {version}, which is newer than this autoflow's {VERSION}: upgrade it")
        decoder, structure = _Decoder(reader), metadata[_STRUCTURE_KEY]
        value = decoder.decode(json.loads(structure))
        if _checksum(structure, decoder.contents) != metadata[_CHECKSUM_KEY]:
            raise BadFile("is corrupt: its contents do not match the checksum that was saved with them")
    return value
