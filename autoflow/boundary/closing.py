"""Letting go of a tensor's memory before the tensor itself is collected."""

from __future__ import annotations

from typing import NoReturn

from autoflow.core.errors import ClosedError
from autoflow.core.tensor import Proxy, Tensor


class _Closed:
    """A closed tensor's holder. Every op asks its operands' holders something, so none needs a check of its own."""

    failed = False

    def __getattr__(self, name: str) -> NoReturn:
        raise ClosedError("this tensor has been closed: clone() it beforehand to keep its values")


_CLOSED = _Closed()


def close(self: Tensor) -> None:
    """Drop this tensor's hold on its data. Views, exported arrays and pending backward passes keep theirs."""
    if isinstance(self, Proxy):
        raise TypeError(f"close: a {type(self).__name__} holds no data")
    self._data, self._origin = _CLOSED, None


def _enter(self: Tensor) -> Tensor:
    self._data.root  # a closed tensor raises
    return self


MEMBERS = {"close": close, "__enter__": _enter, "__exit__": lambda self, *_: close(self)}
