"""Keep a model's copies on all ranks equal."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from autoflow.autograd import differentiate
from autoflow.autograd.dispatch import apply
from autoflow.core import arrays, dtypes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.distributed.group import Group, init
from autoflow.nn.module import Module
from autoflow.ops.creation import zeros_like
from autoflow.ops.joining import cat
from autoflow.optim.optimizer import Optimizer


@composite(differentiable=False)
def _pack_gradients(present: Tensor, *gradients: Tensor) -> Tensor:
    return cat([part.reshape(-1).to(present.dtype) for part in (present, *gradients)])


@composite(differentiable=False)
def _unpack_gradients(packed: Tensor, share: Tensor, *gradients: Tensor) -> None:
    _, *parts = packed.split([len(gradients), *(gradient.numel() for gradient in gradients)])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.reshape(gradient.shape) * share)


def _average(group: Group, parameters: list[Tensor], dtype: dtypes.DType) -> None:
    """One all-reduce. A missing gradient counts as zero, and stays missing only if no rank has one."""
    present = arrays.copy_of(np.array([parameter.grad is not None for parameter in parameters]), dtype)
    gradients = [
        zeros_like(parameter) if (gradient := parameter.grad) is None else gradient for parameter in parameters
    ]
    packed = group.sum_(apply(_pack_gradients, (present, *gradients)))
    holders = arrays.peek(packed)[: len(parameters)].tolist()
    apply(_unpack_gradients, (packed, 1 / group.size, *gradients))
    for parameter, gradient, count in zip(parameters, gradients, holders, strict=True):
        parameter._grad = gradient if count else None


class Synchronizer:
    """Averages a model's gradients over the ranks at the end of each `backward` that reaches it."""

    def __init__(self, group: Group) -> None:
        self.group, self._paused = group, False
        self._parameters: dict[Tensor, None] = {}

    def remove(self) -> None:
        """Stop averaging, until the model is synchronized again."""
        self._parameters.clear()

    def _after_backward(self, reached: Iterable[Tensor]) -> None:
        if self._paused or self.group.size == 1 or self._parameters.keys().isdisjoint(reached):
            return
        by_dtype = collections.defaultdict(list)
        for parameter in self._parameters:
            if parameter.requires_grad:
                by_dtype[dtypes.computed_as(parameter.dtype)].append(parameter)
        for dtype, parameters in by_dtype.items():
            _average(self.group, parameters, dtype)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients accumulate locally. The first `backward` after the block averages their totals."""
        outer, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = outer


_synchronizers: weakref.WeakKeyDictionary[Module, Synchronizer] = weakref.WeakKeyDictionary()


def _after_backward(reached: Iterable[Tensor]) -> None:
    for synchronizer in list(_synchronizers.values()):
        synchronizer._after_backward(reached)


def synchronize(model: Module, optimizer: Optimizer | None = None) -> Synchronizer:
    """Give every rank rank 0's state, and from now on make each `backward` leave the ranks' average gradient.

    Parameters that the optimizer has besides the model's are included. Buffers, such as batch norm's statistics,
    are copied now and then go their own ways: call this again to copy them again.
    """
    group = init()
    own = dict.fromkeys(model.parameters())
    others = [parameter for parameter in (optimizer._parameters() if optimizer else ()) if parameter not in own]
    tensors = [tensor.detach() for tensor in (*own, *others, *model.buffers())]
    if len(set(group.gather(tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)))) > 1:
        raise RuntimeError("synchronize: the ranks' models differ in their shapes or dtypes: build the same on each")
    values, state = group.broadcast(([], None) if group.rank else (tensors, optimizer and optimizer.state_dict()))
    if group.rank:
        for tensor, value in zip(tensors, values, strict=True):
            tensor.copy_(value)
        if optimizer and state:
            optimizer.load_state_dict(state)
    model = getattr(model, "__wrapped__", model)  # a jit wrapper may be gone before its model
    synchronizer = _synchronizers.setdefault(model, Synchronizer(group))
    synchronizer._parameters.update(own | dict.fromkeys(others))
    if _after_backward not in differentiate.after_backward:
        differentiate.after_backward.append(_after_backward)
    return synchronizer
