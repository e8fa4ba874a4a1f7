"""Element types, and how they combine."""

from __future__ import annotations

import builtins
import enum
import functools
from typing import Any

import numpy as np


class Kind(enum.IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    STRING = 3


class DType:
    """The type of a tensor's elements, such as `autoflow.float32`."""

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize
        self.is_floating_point = kind == Kind.FLOAT
        self.is_signed = name not in ("bool", "uint8", "string")
        self.is_complex = False
        _BY_NAME[name] = self

    @functools.cached_property
    def numpy(self) -> np.dtype:
        """An element as it lies in memory. For a string that is a handle: see `core.strings`."""
        if self.name == "bfloat16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype("int64" if self.kind == Kind.STRING else self.name)

    def __repr__(self) -> str:
        return f"autoflow.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


_BY_NAME: dict[str, DType] = {}

bool = DType("bool", Kind.BOOL, 1)
uint8 = DType("uint8", Kind.INTEGER, 1)
int8 = DType("int8", Kind.INTEGER, 1)
int16 = DType("int16", Kind.INTEGER, 2)
int32 = DType("int32", Kind.INTEGER, 4)
int64 = DType("int64", Kind.INTEGER, 8)
float16 = DType("float16", Kind.FLOAT, 2)
bfloat16 = DType("bfloat16", Kind.FLOAT, 2)
float32 = DType("float32", Kind.FLOAT, 4)
float64 = DType("float64", Kind.FLOAT, 8)
string = DType("string", Kind.STRING, 8)

default = float32
"""What Python floats and new floating-point tensors become."""
dependent_caches: list[dict[Any, Any]] = []
"""Caches of work that was typed under the present default. They are emptied when it changes."""


def named(name: str) -> DType:
    """The dtype that NumPy calls `name`."""
    if name not in _BY_NAME:
        raise TypeError(f"there are no tensors of {name}: convert the data to one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def checked(dtype: object, op: str) -> DType:
    """A dtype argument. Python's `float`, `int` and `bool` stand for float64, int64 and bool."""
    if isinstance(dtype, DType):
        return dtype
    for kind, meaning in ((float, float64), (int, int64), (builtins.bool, bool)):
        if dtype is kind:
            return meaning
    raise TypeError(f"{op}: expected a dtype such as autoflow.float32, got {dtype!r}")


def get_default_dtype() -> DType:
    """The dtype that Python floats and new floating-point tensors get."""
    return default


def set_default_dtype(d: DType) -> None:
    """Choose the dtype that Python floats and new floating-point tensors get, in every thread."""
    global default
    dtype = checked(d, "set_default_dtype")
    if not dtype.is_floating_point:
        raise TypeError(f"set_default_dtype: {dtype} cannot hold Python's floats: choose a floating dtype")
    if dtype is not default:
        default = dtype
        for cache in dependent_caches:
            cache.clear()


def default_of(kind: Kind) -> DType:
    return (bool, int64, default, string)[kind]


def computed_as(dtype: DType) -> DType:
    """The dtype that sums and products of `dtype` accumulate in."""
    return float32 if dtype in (float16, bfloat16) else dtype


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that can stand for both."""
    if type1.kind != type2.kind or type1 is type2:
        return type1 if type1.kind > type2.kind else type2
    if type1.itemsize == type2.itemsize:
        return float32 if type1.is_floating_point else int16
    return type1 if type1.itemsize > type2.itemsize else type2


class finfo:
    """The limits of a floating dtype, by default of the default one."""

    def __init__(self, type: DType | None = None) -> None:
        import ml_dtypes

        dtype = default if type is None else checked(type, "finfo")
        if not dtype.is_floating_point:
            raise TypeError(f"finfo: {dtype} is not a floating dtype: use iinfo() for integers")
        limits = ml_dtypes.finfo(dtype.numpy)
        self.dtype, self.bits = dtype.name, 8 * dtype.itemsize
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        dtype = checked(type, "iinfo")
        if dtype.kind != Kind.INTEGER:
            raise TypeError(f"iinfo: {dtype} is not an integer dtype: use finfo() for floating ones")
        limits = np.iinfo(dtype.numpy)
        self.dtype, self.bits, self.min, self.max = dtype.name, limits.bits, limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
