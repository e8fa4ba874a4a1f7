"""The tensors that a Module trains."""

from __future__ import annotations

from autoflow.core.tensor import Tensor


class Parameter(Tensor):
    """A leaf over `data`'s memory. Set as a Module's attribute, it is listed among that Module's parameters."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, got {type(data).__name__}: use autoflow.tensor()")
        source = Tensor() if data is None else data.detach()
        self._spec, self._data = source._spec, source._data
        self._node = self._grad = self._origin = None
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """Set as a Module's attribute, it registers `data` as a buffer."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        Parameter.__init__(self, data, requires_grad=False)  # type: ignore[arg-type]
        self.persistent = persistent
