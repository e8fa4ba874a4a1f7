"""Loss layers. Each takes the arguments of its function."""

from autoflow.nn.stateless import Stateless
from autoflow.ops import losses


class MSELoss(Stateless, of=losses.mse_loss, inputs=2):
    """The squared differences between a prediction and a target."""


class CrossEntropyLoss(Stateless, of=losses.cross_entropy, inputs=2):
    """The cross-entropy of logits against class labels or probabilities."""


class NLLLoss(Stateless, of=losses.nll_loss, inputs=2):
    """The negative log probability of class labels."""


__all__ = ["CrossEntropyLoss", "MSELoss", "NLLLoss"]
