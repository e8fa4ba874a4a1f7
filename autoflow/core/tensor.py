"""The Tensor class: its fields and what can be known without running an op.

Its other methods are bound in `autoflow.ops.methods`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from autoflow.core.devices import CPU, Device
from autoflow.core.dtypes import DType
from autoflow.core.sizes import Shape, Size, axis_of
from autoflow.core.spec import Spec
from autoflow.core.storage import Holder
from autoflow.hot import hot


class Origin(NamedTuple):
    """How a view was made."""

    base: Tensor
    """The tensor at the start of the chain of views."""
    parent: Origin | None
    call: Any
    seen: Any
    """The base's node when the view's own was made. A write to the base replaces it."""


class Tensor:
    """A strided array of one dtype that can record how it was computed."""

    __slots__ = ("__dict__", "__weakref__", "_data", "_grad", "_node", "_origin", "_spec")
    __array_priority__ = 1000
    __module__ = "autoflow"

    _spec: Spec
    _data: Holder
    _node: Any
    """The GraphNode that gradients reach this tensor through; None unless it requires grad."""
    _grad: Tensor | None
    _origin: Origin | None

    is_cuda = is_sparse = False

    @property
    def shape(self) -> Size:
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def device(self) -> Device:
        return CPU

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    @property
    def version(self) -> int:
        """Starts at 0 and rises with every write through any alias."""
        return self._data.version

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of one dimension."""
        return self._spec.shape if dim is None else self._spec.shape[axis_of("size", dim, self.ndim)]

    def stride(self, dim: int | None = None) -> Shape | int:
        """The distance between neighbours, in elements, along every dimension or along one."""
        return self._spec.strides if dim is None else self._spec.strides[axis_of("stride", dim, self.ndim)]

    def storage_offset(self) -> int:
        return int(self._data.offset) // self.element_size()

    def dim(self) -> int:
        return self._spec.ndim

    def numel(self) -> int:
        return self._spec.numel

    def element_size(self) -> int:
        return self._spec.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._spec.dtype.is_floating_point

    ndimension, nelement = dim, numel

    def __len__(self) -> int:
        if not self._spec.ndim:
            raise TypeError("len: a 0-d tensor has no length: use item() for its value")
        return self._spec.shape[0]

    __hash__ = object.__hash__

    if TYPE_CHECKING:
        requires_grad: bool
        grad: Tensor | None
        data: Tensor

        def __init__(self, *data: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def _unary(self) -> Tensor: ...
        def _binary(self, other: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __iter__(self) -> Any: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]

        __neg__ = __abs__ = __invert__ = _unary
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __getitem__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = _binary


class Proxy(Tensor):
    """A tensor with no memory of its own, which decides what ops on it mean: a Graph's Output, for one.

    Its spec must not be interned, so that no cached call ever matches it. Among an op's proxy operands,
    the one of the highest `level` is asked.
    """

    __slots__ = ()
    level = 0

    def _apply(self, op: Any, operands: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _call_module(self, module: Any, call: Callable[[], Any]) -> Any:
        """Run a Module that was given this proxy."""
        return call()


_new = object.__new__


@hot
def wrap(spec: Spec, data: Holder, kind: type[Tensor] | None = None, /) -> Tensor:
    """A tensor with no history over existing memory."""
    tensor = _new(Tensor) if kind is None else _new(kind)
    tensor._spec = spec
    tensor._data = data
    tensor._node = tensor._grad = tensor._origin = None
    return tensor
