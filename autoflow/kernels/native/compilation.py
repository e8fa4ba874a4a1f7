"""Compile a Numba function to an LLVM module that needs nothing from Numba at run time.

A function's annotations give its one signature. A `@kernel` is entered as
`int64 entry(arguments, begin, end, scratch)` and has its other parameters read from the `arguments`
table. Any other function is entered with its own parameters, as a C function.
"""

import importlib
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types

from autoflow.kernels.lanes import I64, POINTER
from autoflow.kernels.loader import ENTRY

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "error_model": "numpy",
    "fastmath": False,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class _Pointer(typing.Protocol):
    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: Any) -> None: ...
    def __add__(self, elements: int) -> typing.Self: ...


class Elements(_Pointer, typing.Protocol):
    """A pointer to elements of the dtype that the kernel is compiled for."""


class Words(_Pointer, typing.Protocol):
    """A pointer to 64-bit integers."""


class Remaining(_Pointer, typing.Protocol):
    """A kernel's last parameter: a pointer to all further words of its arguments."""


_kernels: set[Callable[..., int]] = set()


def kernel(function: Function) -> Function:
    """Mark `function(begin, end, scratch, ...)`, which does work items begin to end and returns a fault code."""
    _kernels.add(function)
    return function


def helper(function: Function) -> Function:
    """Make a function callable from kernels."""
    return typing.cast(Function, numba.njit(**_OPTIONS)(function))


def build(name: str, dtype: np.dtype | None) -> llvm.ModuleRef:
    importlib.import_module(f"{__package__}.simd")  # registers pointer arithmetic
    module_name, function_name = name.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module_name}"), function_name)
    hints = [hint for key, hint in typing.get_type_hints(function).items() if key != "return"]
    signature = types.int64(*(_numba_type(hint, dtype) for hint in hints))
    compiled = numba.njit(signature, **_OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
    symbol = compiled.overloads[signature.args].fndesc.mangled_name
    module.link_in(llvm.parse_assembly(_entry(symbol, hints, function in _kernels, module)))
    return module


def _numba_type(hint: type, dtype: np.dtype | None) -> types.Type:
    if hint is int:
        return types.int64
    return types.CPointer(numba.from_dtype(dtype) if hint is Elements else types.int64)


def _entry(symbol: str, hints: list[type], is_kernel: bool, compiled: llvm.ModuleRef) -> str:
    """IR that calls `symbol` by Numba's convention: pointers for the result and the exception come first."""
    module = ir.Module()
    module.triple, module.data_layout = compiled.triple, compiled.data_layout
    kinds = [I64 if hint is int else POINTER for hint in hints]
    callee = ir.Function(module, ir.FunctionType(ir.IntType(32), [POINTER, POINTER, *kinds]), symbol)
    entry = ir.Function(module, ir.FunctionType(I64, [POINTER, *kinds[:3]] if is_kernel else kinds), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    result, exception, arguments = builder.alloca(I64), builder.alloca(I64), list(entry.args)
    if is_kernel:
        table = arguments.pop(0)
        for i, (hint, kind) in enumerate(zip(hints[3:], kinds[3:], strict=True)):
            place = builder.gep(table, [I64(i)], source_etype=I64)
            arguments.append(place if hint is Remaining else builder.load(place, typ=kind))
    builder.call(callee, [result, exception, *arguments])
    builder.ret(builder.load(result))
    return str(module)
