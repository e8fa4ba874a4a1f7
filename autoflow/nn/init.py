"""Fill parameters with their starting values, in place and without history."""

from __future__ import annotations

import math

import numpy as np

from autoflow.autograd.modes import no_grad
from autoflow.core import arrays, dtypes
from autoflow.core.tensor import Tensor
from autoflow.ops import creation
from autoflow.ops.random import Generator, rand, randn

_GAINS = {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75, "linear": 1.0} | {
    f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through a nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}: use leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Initialisers written for PyTorch import this, and `_calculate_correct_fan`, by name."""
    if tensor.ndim < 2:
        raise ValueError(
            f"init: {tuple(tensor.shape)} has no fan in and fan out: give a weight of 2 or more dimensions"
        )
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1.0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill uniformly from [a, b)."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill from a normal distribution."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_calculate_fan_in_and_fan_out(tensor))))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill uniformly, with variance 2 * gain**2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill normally, with variance 2 * gain**2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"init: unknown mode {mode!r}: use 'fan_in' or 'fan_out'")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(1, _calculate_correct_fan(tensor, mode)))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill uniformly, with variance gain**2 / fan."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill normally, with variance gain**2 / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def _fill(tensor: Tensor, values: Tensor) -> Tensor:
    with no_grad():
        return tensor.copy_(values)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill from the part of a normal distribution between `a` and `b`, by inverting its distribution function."""
    if a > b or std < 0:
        raise ValueError(f"trunc_normal_: got a={a}, b={b} and std={std}: give a <= b and std >= 0")
    low, high = (math.erf((edge - mean) / (std * math.sqrt(2))) if std else 0.0 for edge in (a, b))
    levels = rand(tensor.shape, dtype=dtypes.float64, generator=generator) * (high - low) + low
    return _fill(tensor, (levels.erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b))


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with `gain` times a random matrix whose rows, or else columns, are orthonormal. Later dimensions merge."""
    shape = tensor.size(0), _calculate_fan_in_and_fan_out(tensor)[0]
    q, r = np.linalg.qr(arrays.peek(randn(max(shape), min(shape), dtype=dtypes.float64, generator=generator)))
    q *= np.sign(np.diagonal(r)) * gain  # without these signs the draw would not be uniform (Mezzadri, 2007)
    return _fill(tensor, arrays.copy_of(q if shape[0] >= shape[1] else q.T).reshape(tensor.shape))


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on the diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got {tuple(tensor.shape)}")
    return _fill(tensor, creation.eye(tensor.size(0), tensor.size(1)))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes on as many channels as it can, unchanged."""
    if tensor.ndim < 3 or tensor.size(0) % groups:
        raise ValueError(f"dirac_: {tuple(tensor.shape)} is not the weight of a convolution in {groups} group(s)")
    middle = [taps // 2 for taps in tensor.shape[2:]]
    for group in zeros_(tensor).detach().chunk(groups):
        eye_(group[(..., *middle)])
    return tensor


# The spellings of older programs.
constant, dirac, eye = constant_, dirac_, eye_
normal, orthogonal, uniform = normal_, orthogonal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
