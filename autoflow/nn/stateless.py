"""Layers that only remember the settings of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module


class Stateless(Module):
    """`class ELU(Stateless, of=elu)` takes the arguments that follow the function's `inputs`, and keeps them as attributes.

    A parameter of the function named `training` gets the Module's mode. Settings that are tensors become buffers.
    """

    _signature: inspect.Signature
    _function: Callable[..., Any]
    _passed: tuple[str, ...]

    def __init_subclass__(
        cls, of: Callable[..., Any] | None = None, inputs: int = 1, order: tuple[str, ...] = ()
    ) -> None:
        if of is not None:
            settings = dict(list(inspect.signature(of).parameters.items())[inputs:])
            cls._function = staticmethod(of)
            cls._shown = order or tuple(name for name in settings if name != "training")
            cls._signature = cls.__signature__ = inspect.Signature([settings[name] for name in cls._shown])  # type: ignore[attr-defined]
            cls._passed = tuple(name for name in settings if name in (*cls._shown, "training"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._signature}: {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        for name in self._passed:
            named[name] = getattr(self, name)
        return self._function(*inputs, **named)
