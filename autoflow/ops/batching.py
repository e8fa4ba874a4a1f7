"""The `batch` rules that whole families of ops share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autoflow.autograd.batching import Batch
from autoflow.core.tensor import Tensor


def _with_room(batch: Batch, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that change when every operand gets a new first axis."""
    moved: dict[str, Callable[[Any], Any]] = {
        "axis": lambda axis: axis + 1,
        "axes": lambda axes: tuple(axis + 1 for axis in axes),
        "order": lambda order: (0, *(axis + 1 for axis in order)),
        "shape": lambda shape: (batch.size, *shape),
    }
    return {name: moved[name](value) for name, value in settings.items() if name in moved and value is not None}


def with_leading_axis(batch: Batch, *operands: Any, **settings: Any) -> Any:
    """For an op that takes any number of dimensions: give every operand one more, in front.

    The settings named `axis`, `axes`, `order` (of all the axes) and `shape` (of the result) make room for it.
    """
    return batch.apply(*map(batch.stacked, operands), **_with_room(batch, settings))


def from_the_end(batch: Batch, *operands: Any, **_: Any) -> Any:
    """For an op on the last dimensions, whose operands share the others: give them one more, in front."""
    return batch.apply(*map(batch.stacked, operands))


def drawing(batch: Batch, state: Tensor, **settings: Any) -> Any:
    """For an op that draws a `shape` from a generator's state: draw for all the samples at once."""
    return batch.apply(state, **_with_room(batch, settings))


def folded(batch: Batch, x: Any) -> Any:
    """Every sample's operand, joined along its first axis."""
    stack = batch.stacked(x)
    return stack.flatten(0, 1) if stack is not None and stack.ndim else stack


def unfolded(batch: Batch, results: Any) -> Any:
    """Results for the joined samples, as stacks."""
    if isinstance(results, Tensor):
        return results.reshape(batch.size, *batch.call.outputs[0].shape)
    return [x.reshape(batch.size, *spec.shape) for x, spec in zip(results, batch.call.outputs, strict=True)]


def along_first_axis(batch: Batch, *operands: Any, **settings: Any) -> Any:
    """For an op whose operands and results all start with one axis of independent items: join the samples along it.

    A setting named `shape`, the result's, grows to match.
    """
    changed = {name: (batch.size * shape[0], *shape[1:]) for name, shape in settings.items() if name == "shape"}
    return unfolded(batch, batch.apply(*(folded(batch, x) for x in operands), **changed))
