"""Dropout, of elements and of channels."""

from __future__ import annotations

from collections.abc import Sequence

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.sizes import Shape
from autoflow.core.tensor import Tensor
from autoflow.ops import random
from autoflow.ops.activations import SELU_ALPHA, SELU_SCALE
from autoflow.ops.arithmetic import where
from autoflow.ops.checks import require_floating


def thinned(x: Tensor, kept: Tensor, p: Tensor) -> Tensor:
    return x * where(kept, (1 / (1 - p)).to(x.dtype), 0.0)


@composite(differentiable=False)
def _survivors(state: Tensor, like: Tensor, p: Tensor, *, shape: Shape) -> Tensor:
    return random.unit_interval(state, shape, dtypes.float32, like._spec.fresh().order) >= p


@composite((lambda g, kept, p: thinned(g, kept, p), None, None))
def _dropout(x: Tensor, kept: Tensor, p: Tensor) -> Tensor:
    require_floating("dropout", x._spec)
    return thinned(x, kept, p)


def require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability {p} is not between 0 and 1")


def _kept(input: Tensor, p: float, mask_shape: Sequence[int]) -> Tensor:
    return apply(_survivors, (random.state_of(None), input, float(p)), (tuple(mask_shape),))


def drop(input: Tensor, p: float, training: bool, inplace: bool, mask_shape: Sequence[int]) -> Tensor:
    """Dropout with one draw per element of `mask_shape`, which broadcasts to the input's."""
    require_probability(p)
    if not training or not p:
        return input
    result: Tensor = apply(_dropout, (input, _kept(input, p, mask_shape), float(p)))
    return input.copy_(result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    return drop(input, p, training, inplace, input.shape)


def _by_channel(op: str, input: Tensor, ranks: dict[int, int]) -> Shape:
    """The shape with one element a channel. `ranks` says, for each rank allowed, how many dimensions name one."""
    if input.ndim not in ranks:
        raise RuntimeError(f"{op}: got {tuple(input.shape)}: expected {' or '.join(map(str, ranks))} dimensions")
    return (*input.shape[: ranks[input.ndim]], *[1] * (input.ndim - ranks[input.ndim]))


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    return drop(input, p, training, inplace, _by_channel("dropout1d", input, {2: 1, 3: 2}))


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). Fewer dimensions also start with (N, C)."""
    return drop(input, p, training, inplace, _by_channel("dropout2d", input, {2: 2, 3: 2, 4: 2}))


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return drop(input, p, training, inplace, _by_channel("dropout3d", input, {4: 1, 5: 2}))


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Set each element to `selu`'s lower limit with probability `p`, and restore a mean of 0 and a variance of 1."""
    require_probability(p)
    if not training or not p:
        return input
    limit = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * limit**2)) ** -0.5 if p < 1 else 0.0
    result = (where(_kept(input, p, input.shape), input, limit) - p * limit) * scale
    return input.copy_(result) if inplace else result
