"""Activation layers. Each takes the arguments of its function."""

from autoflow.nn.stateless import Stateless
from autoflow.ops import activations, elementary


class ReLU(Stateless, of=activations.relu):
    """max(input, 0)."""


class ReLU6(Stateless, of=activations.relu6):
    """min(max(input, 0), 6)."""


class LeakyReLU(Stateless, of=activations.leaky_relu):
    """input where it is positive, and elsewhere input * negative_slope."""


class Hardtanh(Stateless, of=activations.hardtanh):
    """input, clamped between min_val and max_val."""


class ELU(Stateless, of=activations.elu):
    """input where it is positive, and elsewhere alpha * (exp(input) - 1)."""


class GELU(Stateless, of=activations.gelu):
    """input times the normal distribution function of input."""


class SiLU(Stateless, of=activations.silu):
    """input * sigmoid(input)."""


class Softplus(Stateless, of=activations.softplus):
    """log(1 + exp(beta * input)) / beta."""


class Sigmoid(Stateless, of=elementary.sigmoid):
    """1 / (1 + exp(-input))."""


class Tanh(Stateless, of=elementary.tanh):
    """The hyperbolic tangent."""


class Softmax(Stateless, of=activations.softmax, order=("dim",)):
    """exp(input), scaled to sum to 1 along a dimension."""


class LogSoftmax(Stateless, of=activations.log_softmax, order=("dim",)):
    """The logarithm of the softmax along a dimension."""


__all__ = [
    "ELU", "GELU", "Hardtanh", "LeakyReLU", "LogSoftmax", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus",
    "Tanh",
]  # fmt: skip
