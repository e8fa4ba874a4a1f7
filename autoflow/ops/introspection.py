"""Questions about tensors that need no values, and the classes that stand for a dtype in older programs."""

from __future__ import annotations

from typing import Any

from autoflow.autograd.dispatch import as_operand
from autoflow.core import arrays, dtypes, spec
from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.ops.creation import legacy_tensor
from autoflow.ops.elementwise import Operand


def is_tensor(obj: object) -> bool:
    """Whether something is a Tensor."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether a tensor has a floating dtype."""
    return input.is_floating_point()


def is_complex(input: Tensor) -> bool:
    """False: there are no complex tensors."""
    return input.dtype.is_complex


def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype that arithmetic on two operands gives."""
    return spec.result_type(*(as_operand(x, "result_type")._spec for x in (tensor1, tensor2)))


def data_ptr(self: Tensor) -> int:
    """The address of the first element. It tells aliases apart; writes through it are not noticed."""
    return arrays.ready(self)


class TensorType(type):
    """A class such as `FloatTensor`. It makes tensors as `Tensor` does, and any of its dtype is an instance."""

    dtype: DType

    def __call__(cls, *data: Any, device: Device | str | None = None) -> Tensor:
        return legacy_tensor(cls.dtype, *data, device=device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


_TYPES: dict[str, TensorType] = {}


def _tensor_type(stem: str, dtype: DType) -> Any:
    members = {"dtype": dtype, "__module__": "autoflow", "__doc__": f"`Tensor`, for {dtype.name}."}
    return _TYPES.setdefault(f"{stem}Tensor", TensorType(f"{stem}Tensor", (), members))


BoolTensor, ByteTensor = _tensor_type("Bool", dtypes.bool), _tensor_type("Byte", dtypes.uint8)
CharTensor, ShortTensor = _tensor_type("Char", dtypes.int8), _tensor_type("Short", dtypes.int16)
IntTensor, LongTensor = _tensor_type("Int", dtypes.int32), _tensor_type("Long", dtypes.int64)
HalfTensor, BFloat16Tensor = _tensor_type("Half", dtypes.float16), _tensor_type("BFloat16", dtypes.bfloat16)
FloatTensor, DoubleTensor = _tensor_type("Float", dtypes.float32), _tensor_type("Double", dtypes.float64)


def _dtype_for(op: str, kind: Any) -> DType:
    if isinstance(kind, str):
        kind = _TYPES.get(kind.removeprefix("autoflow.").removeprefix("torch."), kind)
    return dtypes.checked(
        dtypes.default if kind is Tensor else kind.dtype if isinstance(kind, TensorType) else kind, op
    )


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor converted to a dtype, a class such as `FloatTensor` or that class's name; or its own class's name."""
    if dtype is None:
        return next(f"autoflow.{name}" for name, kind in _TYPES.items() if isinstance(self, kind))
    return self.to(_dtype_for("type", dtype))


def set_default_tensor_type(t: TensorType | str) -> None:
    """`set_default_dtype`, given a class such as `DoubleTensor` or its name."""
    dtypes.set_default_dtype(_dtype_for("set_default_tensor_type", t))


def pin_memory(self: Tensor) -> Tensor:
    """This tensor: there is no device to pin memory for."""
    return self


MEMBERS = {
    **{method.__name__: method for method in (data_ptr, is_complex, pin_memory)},
    "type": _type,
    "itemsize": property(Tensor.element_size, doc="The bytes in one element."),
    "is_cpu": True,
    "is_meta": False,
}

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "is_complex", "is_floating_point", "is_tensor", "numel", "result_type",
    "set_default_tensor_type",
]  # fmt: skip
