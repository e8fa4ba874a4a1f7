"""What scripts carry for GPUs and for PyTorch's compilers. Here no GPU is ever available, and settings do nothing."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable
from typing import Any

from autoflow.autograd.modes import grad_mode
from autoflow.compiler.jit import jit
from autoflow.core.devices import CPU, Device, require_cpu
from autoflow.core.dtypes import DType


def compile(
    model: Callable[..., Any] | None = None, *, fullgraph: bool = False, dynamic: bool | None = None,
    backend: object = None, mode: str | None = None, options: object = None, disable: bool = False,
) -> Any:  # fmt: skip
    """`jit`, also as a decorator with arguments. Those are hints for another compiler, but for `disable`."""
    if model is None:
        return lambda function: compile(function, disable=disable)
    return model if disable else jit(model)


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """`no_grad`, or with a false `mode` `enable_grad`."""
    return grad_mode(False)(mode) if callable(mode) else grad_mode(not mode)


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """A context, or a decorator, that changes nothing: ops keep the precision of their operands."""

    def __init__(
        self, device_type: str = "cuda", dtype: DType | None = None, enabled: bool = True, cache_enabled: object = None
    ) -> None:
        super().__init__()


def _ignore(*arguments: object, **named: object) -> None:
    """Accept a setting that has no effect on the CPU."""


def _unchanged(function: Callable[..., Any] | None = None, **named: object) -> Any:
    """A decorator, with or without arguments, that has no effect on the CPU."""
    return _unchanged if function is None else function


def _constant(value: object) -> Callable[..., Any]:
    def answer(*arguments: object, **named: object) -> object:
        return value

    answer.__doc__ = f"Always {value}."
    return answer


class GradScaler:
    """A scaler whose scale is always 1, since `autocast` lowers no precision."""

    __init__ = unscale_ = update = load_state_dict = _ignore
    get_scale, is_enabled = _constant(1.0), _constant(False)

    def scale(self, outputs: Any) -> Any:
        """`outputs`, as they are."""
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step()`."""
        return optimizer.step(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        """Nothing."""
        return {}


def set_default_device(device: Device | str | None) -> None:
    """Accept the CPU, and refuse any other device."""
    require_cpu("set_default_device", device)


def get_default_device() -> Device:
    """The CPU."""
    return CPU


def _module(name: str, **members: Any) -> Any:
    """A module that `import autoflow.<name>` finds."""
    module = sys.modules[f"autoflow.{name}"] = types.ModuleType(f"autoflow.{name}", __doc__)
    vars(module).update(members)
    return module


_ABSENT = {"is_available": _constant(False), "device_count": _constant(0)}
_IDLE = dict.fromkeys(
    ["empty_cache", "manual_seed", "manual_seed_all", "reset_peak_memory_stats", "synchronize"], _ignore
)
_UNUSED = dict.fromkeys(
    ["max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved"], _constant(0)
)
_MARKS = dict.fromkeys(["custom_bwd", "custom_fwd"], _unchanged)

amp = _module("amp", autocast=autocast, GradScaler=GradScaler, **_MARKS)
accelerator = _module("accelerator", current_accelerator=_constant(None), **_ABSENT, **_IDLE)
mps, xpu = _module("mps", **_ABSENT, **_IDLE), _module("xpu", **_ABSENT, **_IDLE)
cuda = _module(
    "cuda",
    amp=_module("cuda.amp", autocast=lambda *arguments, **named: autocast(), GradScaler=GradScaler, **_MARKS),
    is_bf16_supported=_constant(False),
    is_initialized=_constant(False),
    set_device=lambda device: require_cpu("set_device", "cuda"),
    **_ABSENT,
    **_IDLE,
    **_UNUSED,
)
backends = _module(
    "backends",
    cudnn=_module(
        "backends.cudnn",
        enabled=False,
        benchmark=False,
        deterministic=True,
        allow_tf32=False,
        flags=_constant(contextlib.nullcontext()),
        version=_constant(None),
        **_ABSENT,
    ),
    cuda=_module("backends.cuda", matmul=types.SimpleNamespace(allow_tf32=False), is_built=_constant(False)),
    mps=_module("backends.mps", is_built=_constant(False), **_ABSENT),
)
version = _module("version", cuda=None, hip=None)
set_float32_matmul_precision = set_num_interop_threads = use_deterministic_algorithms = _ignore
is_autocast_enabled = _constant(False)

# TorchScript's decorators only mark code for its compiler, so the code runs as it is.
vars(jit).update(dict.fromkeys(["export", "ignore", "script", "unused"], _unchanged))
vars(jit).update(dict.fromkeys(["is_scripting", "is_tracing"], _constant(False)))

__all__ = [
    "GradScaler", "accelerator", "amp", "autocast", "backends", "compile", "cuda", "get_default_device",
    "inference_mode", "is_autocast_enabled", "mps", "set_default_device", "set_float32_matmul_precision",
    "set_num_interop_threads", "use_deterministic_algorithms", "version", "xpu",
]  # fmt: skip
