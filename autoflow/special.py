"""Special functions, under the names that SciPy gives them."""

from __future__ import annotations

import math

from autoflow.core.tensor import Tensor
from autoflow.ops.activations import log_softmax, logsumexp, softmax
from autoflow.ops.arithmetic import where
from autoflow.ops.elementary import erf, erfc, exp2, expm1, log1p
from autoflow.ops.elementary import sigmoid as expit
from autoflow.ops.special import digamma, erfinv, logit, xlogy
from autoflow.ops.special import lgamma as gammaln
from autoflow.ops.trigonometry import sinc


def entr(input: Tensor) -> Tensor:
    """-input * log(input): 0 at zero, and minus infinity below."""
    return where(input < 0, -math.inf, -xlogy(input, input))


def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return erfc(input * -math.sqrt(0.5)) * 0.5


psi = digamma

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax", "logit",
    "logsumexp", "ndtr", "psi", "sinc", "softmax", "xlogy",
]  # fmt: skip
