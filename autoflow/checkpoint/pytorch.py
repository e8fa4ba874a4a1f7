"""PyTorch's checkpoints: a zip of one pickle, `data.pkl`, and a file under `data/` for each tensor's storage."""

from __future__ import annotations

import zipfile
import zlib
from typing import Any, BinaryIO

from autoflow.checkpoint import unpickling
from autoflow.checkpoint.reading import MOST_HEADER_BYTES, BadFile, as_shape, as_sizes, fill, of_type, parsing
from autoflow.core import arrays, dtypes
from autoflow.core.devices import CPU
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Size
from autoflow.core.spec import dense, strided
from autoflow.core.storage import shifted
from autoflow.core.tensor import Tensor, wrap
from autoflow.nn.parameter import Parameter

_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""PyTorch compresses nothing, but a checkpoint may have been zipped again. Other methods can demand any memory."""
_MOST_EXPANSION = 100

_STORAGES = {
    "Bool": dtypes.bool, "Byte": dtypes.uint8, "Char": dtypes.int8, "Short": dtypes.int16, "Int": dtypes.int32,
    "Long": dtypes.int64, "Half": dtypes.float16, "BFloat16": dtypes.bfloat16, "Float": dtypes.float32,
    "Double": dtypes.float64,
}  # fmt: skip


def _tensor(
    storage: Tensor, offset: int, shape: Any, strides: Any, requires_grad: bool, hooks: Any, flags: Any = None
) -> Tensor:
    """Kernels check no bounds, so a view must lie within its storage."""
    spec = strided(as_shape(shape), of_type(Tensor, storage).dtype, as_sizes(strides))
    start = as_sizes([offset])[0] * spec.dtype.itemsize if spec.nbytes else 0
    if storage.ndim != 1 or not storage.is_contiguous() or start + spec.nbytes > storage.nbytes:
        raise BadFile(f"is corrupt: a {spec} at offset {offset} reaches past its storage of {storage.numel()}")
    if flags:
        raise BadFile("holds a lazily negated tensor: in PyTorch, save its resolve_neg()")
    return wrap(spec, shifted(storage._data, start)).requires_grad_(bool(requires_grad))


def _parameter(data: Tensor, requires_grad: bool, *_: object) -> Tensor:
    return Parameter(of_type(Tensor, data), bool(requires_grad))


def _with_attributes(rebuild: object, kind: object, arguments: tuple[Any, ...], attributes: object) -> Tensor:
    return _tensor(*arguments)


_NAMES: dict[str, Any] = {
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()},
    **{f"torch.{dtype.name}": dtype for dtype in _STORAGES.values()},
    "torch.Size": lambda sizes: Size(as_sizes(sizes)),
    "torch.Tensor": Tensor,
    "torch.device": lambda *_: CPU,
    "torch.torch_version.TorchVersion": lambda text: of_type(str, text),
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_tensor_v2": _tensor,
}


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, extent: range) -> None:
        self._archive = archive
        self._members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        self._storages: dict[str, Tensor] = {}
        if "data.pkl" not in self._members:
            raise BadFile("is a zip archive, but not a PyTorch checkpoint: it has no data.pkl")
        if "constants.pkl" in self._members:
            raise BadFile("is a TorchScript program, which is code: in PyTorch, save the model's state_dict()")
        for name, member in self._members.items():
            if member.compress_type not in _COMPRESSIONS:
                raise BadFile(f"is corrupt, or its {name!r:.80} is compressed, but not by deflate: zip it again")
            if member.header_offset not in extent:
                raise BadFile(f"is corrupt: its {name!r:.80} lies outside the file")
        if sum(member.file_size for member in self._members.values()) > _MOST_EXPANSION * len(extent):
            raise BadFile(f"is unsafe: it unpacks to over {_MOST_EXPANSION} times its size")
        if "byteorder" in self._members and self._read("byteorder") != b"little":
            raise BadFile("is big-endian: save it again on a little-endian machine")

    def _read(self, name: str) -> bytes:
        member = self._members[name]
        if member.file_size > MOST_HEADER_BYTES:
            raise BadFile(f"has a {name} of {member.file_size:,} bytes, over the limit of {MOST_HEADER_BYTES:,}")
        with self._archive.open(member) as stream:
            return stream.read(member.file_size)

    def _storage(self, identity: tuple[str, DType, str, str, int]) -> Tensor:
        """A storage as a vector, read once for all the tensors that share it."""
        _, dtype, key, _, count = identity
        member = self._members["data/" + key]
        if as_sizes([count])[0] * of_type(DType, dtype).itemsize != member.file_size:
            raise BadFile(f"is corrupt: storage {key:.40} is {count} of {dtype.name} but has {member.file_size} bytes")
        if key not in self._storages:
            self._storages[key], elements = arrays.allocated(dense((count,), dtype))
            self._storages[key]._data.aliased = True
            with self._archive.open(member) as stream:
                fill(elements, stream)
        return self._storages[key]

    def value(self) -> Any:
        return unpickling.read(self._read("data.pkl"), _NAMES, self._storage)


def read(stream: BinaryIO, size: int) -> Any:
    """The value that `torch.save` wrote to a file of `size` bytes."""
    extent = range(stream.tell(), stream.tell() + size)
    try:
        with parsing("its archive"), zipfile.ZipFile(stream) as archive:
            return _Archive(archive, extent).value()
    except (zipfile.BadZipFile, zlib.error) as error:
        raise BadFile(f"is truncated or corrupt: its zip archive cannot be read ({error!s:.200})") from None
