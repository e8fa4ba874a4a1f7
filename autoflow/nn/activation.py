"""Activation layers. Each takes the arguments of its function."""

from autoflow.core.devices import Device
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.nn.init import constant_
from autoflow.nn.module import Module
from autoflow.nn.parameter import Parameter
from autoflow.nn.stateless import Stateless
from autoflow.ops import activations, elementary
from autoflow.ops.creation import empty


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


class Softmin(Stateless, of=activations.softmin, order=("dim",)):
    """The softmax of the negated input."""


class CELU(Stateless, of=activations.celu):
    """input where it is positive, and elsewhere alpha * (exp(input / alpha) - 1)."""


class SELU(Stateless, of=activations.selu):
    """The ELU that keeps a signal normalised."""


class GLU(Stateless, of=activations.glu):
    """The first half along a dimension, times the sigmoid of the second."""


class Hardsigmoid(Stateless, of=activations.hardsigmoid):
    """relu6(input + 3) / 6."""


class Hardswish(Stateless, of=activations.hardswish):
    """input * hardsigmoid(input)."""


class Mish(Stateless, of=activations.mish):
    """input * tanh(softplus(input))."""


class LogSigmoid(Stateless, of=activations.logsigmoid):
    """log(sigmoid(input))."""


class Softsign(Stateless, of=activations.softsign):
    """input / (1 + |input|)."""


class Tanhshrink(Stateless, of=activations.tanhshrink):
    """input - tanh(input)."""


class Hardshrink(Stateless, of=activations.hardshrink):
    """Zero within `lambd` of zero, and elsewhere input."""


class Softshrink(Stateless, of=activations.softshrink):
    """input moved towards zero by `lambd`, but not past it."""


class Threshold(Stateless, of=activations.threshold):
    """input where it is above the threshold, and elsewhere `value`."""


class PReLU(Module):
    """A leaky ReLU with a learned slope: one, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to the starting slope."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)


__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softmin", "Softplus",
    "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip
