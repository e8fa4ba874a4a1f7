"""Values whose very rank is unknown until the graph is fed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from autoflow.core.dtypes import DType
from autoflow.core.sizes import MOST_DIMENSIONS, Unknown, as_size, differ, known
from autoflow.core.spec import Role, Spec, dense


def _refuse(*_: object) -> NoReturn:
    raise ValueError("this op needs a rank that is unknown until the graph is fed: give the placeholder a shape")


class _AnyShape:
    """The shape of an unranked value. It equals None, which is how placeholders spell it."""

    __len__ = __iter__ = __getitem__ = __index__ = _refuse
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return other is None or other is self

    def __repr__(self) -> str:
        return "None"


class Unranked(Spec):
    """A dtype, and no more."""

    shape = strides = _AnyShape()  # type: ignore[assignment]
    ndim = property(_refuse)

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.role = dtype, Role.TENSOR

    def __repr__(self) -> str:
        return f"{self.dtype.name} of any shape"


def declared(graph: object, dtype: DType, shape: Sequence[int | None] | None) -> Spec:
    """The spec of a placeholder."""
    if shape is None or isinstance(shape, _AnyShape):
        return Unranked(dtype)
    sizes: list[Any] = [Unknown(graph, int, ()) if size is None or not known(size) else as_size(size) for size in shape]
    if len(sizes) > MOST_DIMENSIONS or any(known(size) and size < 0 for size in sizes):
        raise ValueError(f"placeholder: got shape {shape}: use at most {MOST_DIMENSIONS} sizes, and None for any size")
    return dense(sizes, dtype)


def ranked(*specs: Spec | None) -> bool:
    return not any(isinstance(spec, Unranked) for spec in specs)


def certain(spec: Spec | None) -> bool:
    """Whether the rank and every size are known."""
    return spec is None or (ranked(spec) and known(*spec.shape))


def disagree(first: Spec, second: Spec) -> bool:
    """Whether two specs certainly differ in dtype or in shape."""
    return first.dtype is not second.dtype or (ranked(first, second) and differ(first.shape, second.shape))


def infer_for_any_rank(graph: object, infer: Callable[..., Any], specs: Sequence[Spec | None]) -> Any:
    """What a shape rule gives whatever the missing ranks are: it is tried with a low one and with the highest."""

    def attempt(rank: int) -> Any:
        try:
            return infer(*(declared(graph, x.dtype, [None] * rank) if isinstance(x, Unranked) else x for x in specs))
        except (RuntimeError, IndexError):
            _refuse()

    def common(low: Spec, high: Spec) -> Spec:
        return low if low.ndim == high.ndim else Unranked(low.dtype)

    low, high = attempt(1), attempt(MOST_DIMENSIONS)
    return common(low, high) if isinstance(low, Spec) else list(map(common, low, high))
