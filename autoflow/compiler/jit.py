"""`jit`: run the Python on every call, and defer the arithmetic."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from autoflow.compiler.explaining import Flush, explanation
from autoflow.compiler.recording import Recording
from autoflow.core.state import deferring, local

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Jitted(Generic[Arguments, Result]):
    """A function or Module whose ops are deferred. Attributes are those of what it wraps."""

    __wrapped__: Callable[Arguments, Result]
    _log: list[Flush]

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        if not callable(function):
            raise TypeError(f"jit: expected a function or a Module, got {type(function).__name__}")
        names = [name for name in functools.WRAPPER_ASSIGNMENTS if hasattr(function, name)]
        vars(self).update({name: getattr(function, name) for name in names}, __wrapped__=function, _log=[])

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        state = local.state
        if state.recording is not None:
            return self.__wrapped__(*args, **kwargs)
        recording = Recording(self._log)
        try:
            deferring.append(recording)
            state.recording = recording
            return self.__wrapped__(*args, **kwargs)
        finally:
            state.recording = None
            try:
                recording.flush(is_last=True)
            finally:
                deferring.remove(recording)

    def explain(self) -> str:
        """The plans of the latest call: their kernels, and the lines whose reads split them."""
        return explanation(self._log)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.__wrapped__, name)
        if not isinstance(found, types.MethodType) or found.__self__ is not self.__wrapped__:
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is self.__wrapped__ else result  # so `jit(model).eval()` stays compiled

        return method

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_log": []}

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def jit(function: Callable[Arguments, Result]) -> Jitted[Arguments, Result]:
    """Compile the tensor work of a function or a Module.

    The Python runs on every call, so branches, prints and changing state behave as they always do.
    The ops are recorded, and run when a value is read or the call ends. A sequence of ops that has been
    seen before runs as one fused plan, in one native call.

    One thing differs from a plain call: a bad label or index raises at the next read, or at the call's end.
    """
    return Jitted(function)
