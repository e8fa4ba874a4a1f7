"""The processor that kernels are compiled for: the host, unless Numba's variables name another."""

import os
import platform

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU == "generic" else llvm.get_host_cpu_features().flatten())
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


VECTOR_BYTES = 64 if has("avx512f") else 32 if has("avx") else 16
VECTOR_REGISTERS = 16 if IS_X86 and not has("avx512f") else 32
