"""Turn LLVM modules into callable addresses, through the disk cache."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator

import llvmlite.binding as llvm
import numpy as np

from autoflow.kernels import cache, interpreter, target

ENTRY = "entry"
"""The name of the one function that a module to be loaded exports."""

compiled: list[str] = []
"""A description of each kernel that this process had to compile."""

_addresses: dict[str, int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.TRIPLE).create_target_machine(target.CPU, target.FEATURES, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
    interpreter.immortal(engine)  # pool threads may be inside its code while the interpreter exits
    return engine


def _object_code(module: llvm.ModuleRef, symbol: str) -> bytes:
    module.triple, module.data_layout = target.TRIPLE, str(_machine().target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name != ENTRY and not value.is_declaration:
            value.linkage = "internal"
    module.get_function(ENTRY).name = symbol
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))
    return bytes(_machine().emit_object(module))


def load(description: str, build: Callable[[], llvm.ModuleRef]) -> int:
    """The address of the code that `description` identifies. `build` runs only if no cache has it."""
    with _lock:
        if description not in _addresses:
            key = cache.key_of(description)
            symbol = f"autoflow_{key}"
            code = cache.read(key)
            if code is None:
                code = _object_code(build(), symbol)
                compiled.append(description)
                cache.write(key, code)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[description] = _engine().get_function_address(symbol)
        return _addresses[description]


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield  # nothing would be raised here
        return
    heard: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            signal.raise_signal(signal.SIGINT)


@functools.cache
def _start_numba() -> None:
    """Once Ctrl-C has broken off one of Numba's imports, it cannot be imported again."""
    with _interrupts_deferred():
        from numba.core.registry import cpu_target
    with _interrupts_deferred():
        cpu_target.target_context.refresh()


def native(name: str, dtype: np.dtype | None = None) -> int:
    """The address of a Numba function, named as `module.function` within `kernels.native`."""

    def build() -> llvm.ModuleRef:
        _start_numba()
        from autoflow.kernels.native import compilation

        return compilation.build(name, dtype)

    return load(f"{name} {dtype}", build)


def link_python(*names: str) -> None:
    """Let kernels call these functions of the interpreter."""
    for name in names:
        llvm.add_symbol(name, interpreter.address_of(name))
