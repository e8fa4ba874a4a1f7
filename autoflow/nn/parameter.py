"""The tensors that a Module trains."""

from __future__ import annotations

from typing import Any, Self

from autoflow.core.tensor import Tensor, wrap


def _over(kind: type[Tensor], data: Tensor | None) -> Any:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{kind.__name__}: expected a tensor, got {type(data).__name__}: use autoflow.tensor()")
    source = Tensor() if data is None else data.detach()
    return wrap(source._spec, source._data, kind)


class Parameter(Tensor):
    """A leaf over `data`'s memory. Set as a Module's attribute, it is listed among that Module's parameters."""

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _over(cls, data).requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done all, since that is what subclasses written for PyTorch override."""

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """Set as a Module's attribute, it registers `data` as a buffer."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        return _over(cls, data)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent
