"""Layers that learn their input's size from the first call."""

from __future__ import annotations

from typing import Any

from autoflow.core.spec import Spec
from autoflow.core.state import local
from autoflow.core.tensor import Proxy, Tensor
from autoflow.nn.convolution import Conv1d, Conv2d, Conv3d
from autoflow.nn.linear import Linear
from autoflow.nn.module import Module
from autoflow.nn.normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d
from autoflow.nn.parameter import Parameter
from autoflow.ops.creation import empty


class _Unsized(Proxy):
    """A lazy layer's tensor before the first call. It can be converted and copied, and every op on it raises."""

    __slots__ = ()
    __deepcopy__ = None

    def _apply(self, *_: Any) -> Any:
        raise ValueError("a lazy layer has no values before its first call: call the model on a batch first")

    def _plain(self) -> Tensor:
        return empty(self.shape, dtype=self.dtype)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        return _unsized(self._plain().to(*args, **kwargs))

    detach = clone = to

    def copy_(self, source: Tensor) -> Tensor:
        return self if isinstance(source, _Unsized) else self._apply()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        plain = self._plain()
        return _unsized, (Parameter(plain, self.requires_grad) if isinstance(self, Parameter) else plain,)

    def __repr__(self) -> str:
        return "<unsized until the first call>"


class _UnsizedParameter(_Unsized, Parameter):
    __slots__ = ()


def _unsized(tensor: Tensor) -> Tensor:
    """Make a tensor unsized, in place."""
    tensor.data = empty((0,) * tensor.ndim, dtype=tensor.dtype)
    tensor._spec = Spec(tensor.shape, tensor.dtype, tensor._spec.strides, tensor._spec.role)  # not interned
    tensor.__class__ = _UnsizedParameter if isinstance(tensor, Parameter) else _Unsized
    return tensor


class _Lazy(Module):
    """Takes the arguments of the layer that it becomes, but for the first.

    Its parameters exist from the start, without values, so an optimizer can be given them.
    """

    _becomes: Any
    _axis: int
    """The input's dimension that gives the size."""

    def __init_subclass__(cls, axis: int | None = None) -> None:
        if axis is not None:
            cls._becomes, cls._axis = cls.__bases__[1], axis

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._becomes.__init__(self, 0, *args, **kwargs)
        self._arguments = args, kwargs
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.ndim:
                _unsized(tensor)

    def reset_parameters(self) -> None:
        """Nothing: the first call gives the starting values."""

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        own: dict[str, Any] = {}
        super()._save_to_state_dict(own, prefix, keep_vars)
        destination.update({key: x._plain() if type(x) is _Unsized else x for key, x in own.items()})

    def _become(self, size: int) -> None:
        args, kwargs = self._arguments
        built = self._becomes(size, *args, **kwargs)
        for name, value in built.state_dict().items():
            if issubclass(type(tensor := getattr(self, name)), _Unsized):
                tensor.__class__ = Parameter if isinstance(tensor, Parameter) else Tensor
                if not tensor.numel():  # or else its `data` has been set
                    tensor.data = value.to(tensor.dtype)
        setattr(self, built._shown[0], size)
        del self._arguments
        self.__class__ = self._becomes

    def forward(self, input: Tensor) -> Tensor:
        state = local.state
        outer, state.interceptor = state.interceptor, None  # the starting values are no part of a Graph
        try:
            self._become(input.size(self._axis))
        finally:
            state.interceptor = outer
        return self.forward(input)


class LazyLinear(_Lazy, Linear, axis=-1):
    """A `Linear` without `in_features`."""


class LazyConv1d(_Lazy, Conv1d, axis=-2):
    """A `Conv1d` without `in_channels`."""


class LazyConv2d(_Lazy, Conv2d, axis=-3):
    """A `Conv2d` without `in_channels`."""


class LazyConv3d(_Lazy, Conv3d, axis=-4):
    """A `Conv3d` without `in_channels`."""


class LazyBatchNorm1d(_Lazy, BatchNorm1d, axis=1):
    """A `BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_Lazy, BatchNorm2d, axis=1):
    """A `BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_Lazy, BatchNorm3d, axis=1):
    """A `BatchNorm3d` without `num_features`."""


__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d", "LazyLinear",
]  # fmt: skip
