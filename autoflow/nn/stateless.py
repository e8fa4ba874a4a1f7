"""Layers that only remember the settings of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from autoflow.nn.module import Module


def _forward(function: Callable[..., Any], inputs: Sequence[str], settings: Sequence[str]) -> Callable[..., Any]:
    """The method as one would write it. It is compiled, as a dataclass's are: a loop costs as much as a small op."""
    arguments = ", ".join([*inputs, *(f"{name}=self.{name}" for name in settings)])
    namespace: dict[str, Any] = {"function": function, "__name__": __name__}
    exec(f"def forward(self, {', '.join(inputs)}): return function({arguments})", namespace)
    return namespace["forward"]


class Stateless(Module):
    """`class ELU(Stateless, of=elu)` takes the arguments that follow the function's `inputs`, as attributes.

    `order` lists them if they are fewer, or in another order. A parameter of the function named `training` gets
    the Module's mode.
    """

    _signature: inspect.Signature
    _superseded: tuple[str, ...] = ()
    """Arguments that the constructor takes, but that `forward` does not pass on."""
    __signature__: inspect.Signature | None

    def __init_subclass__(
        cls, of: Callable[..., Any] | None = None, inputs: int = 1, order: tuple[str, ...] = ()
    ) -> None:
        super().__init_subclass__()
        if of is None:
            if "__init__" in vars(cls):
                cls.__signature__ = None
            return
        parameters = inspect.signature(of).parameters
        names = list(parameters)
        arguments = order or [name for name in names[inputs:] if name != "training"]
        cls._signature = cls.__signature__ = inspect.Signature([parameters[name] for name in arguments])
        cls._shown = tuple(name for name in arguments if name not in cls._superseded)
        if "forward" not in vars(cls):
            cls.forward = _forward(of, names[:inputs], [name for name in names if name in (*cls._shown, "training")])

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._signature}: {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)
