"""A cache for the Python that turns an op's arguments into its settings, which can outlast a small op's kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from autoflow.core.sizes import known
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.hot import hot

Result = TypeVar("Result")

_CONSTANTS = (int, float, bool, str, type(None))


def _is_constant(value: Any) -> bool:
    """A tensor can change, and an unknown size would keep its Graph alive."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return known(*value.shape) if type(value) is Spec else type(value) in _CONSTANTS


@hot
def specs_of(tensors: Sequence[Tensor | None], /) -> list[Spec | None]:
    specs = []
    for tensor in tensors:
        specs.append(None if tensor is None else tensor._spec)
    return specs


def remembered(rule: Callable[..., Result]) -> Callable[..., Result]:
    """`rule`, run only once for arguments that are specs, numbers, strings and tuples of those."""

    @functools.lru_cache(1024, typed=True)
    def cached(*arguments: Any) -> Result:
        if not _is_constant(arguments):
            raise TypeError
        return rule(*arguments)

    @functools.wraps(rule)
    def recall(*arguments: Any) -> Result:
        try:
            return cached(*arguments)
        except TypeError:  # a list's too, which has no hash. If it was the rule's own, the rule raises it again
            pass
        return rule(*arguments)

    return recall
