"""Loss layers. Each takes the arguments of its function."""

from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn.module import Module
from autoflow.nn.stateless import Stateless
from autoflow.ops import losses


class _Loss(Module):
    """The base that losses written for PyTorch derive from."""

    def __init__(self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = losses.chosen_reduction(size_average, reduce, reduction)


class _WeightedLoss(_Loss):
    """The same, with a `weight` for each class."""

    def __init__(
        self, weight: Tensor | None = None, size_average: bool | None = None, reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:  # fmt: skip
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class _Criterion(Stateless, _Loss):
    """A loss function as a layer. `reduction` alone decides the reduction from then on, and weights are buffers."""

    _superseded = ("size_average", "reduce")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        size_average, reduce = (vars(self).pop(name, None) for name in self._superseded)
        self.reduction = losses.chosen_reduction(size_average, reduce, self.reduction)
        for name in ("weight", "pos_weight"):
            if name in self._shown:
                self._register("buffer", name, getattr(self, name))


class MSELoss(_Criterion, of=losses.mse_loss, inputs=2):
    """The squared differences between a prediction and a target."""


class CrossEntropyLoss(_Criterion, of=losses.cross_entropy, inputs=2):
    """The cross-entropy of logits against class labels or probabilities."""


class NLLLoss(_Criterion, of=losses.nll_loss, inputs=2):
    """The negative log probability of class labels."""


class L1Loss(_Criterion, of=losses.l1_loss, inputs=2):
    """The absolute differences between a prediction and a target."""


class HuberLoss(_Criterion, of=losses.huber_loss, inputs=2):
    """Half the squared differences up to `delta`, and from there on straight."""


class SmoothL1Loss(_Criterion, of=losses.smooth_l1_loss, inputs=2):
    """The Huber loss with delta = `beta`, divided by `beta`."""


class BCELoss(_Criterion, of=losses.binary_cross_entropy, inputs=2):
    """The cross-entropy of probabilities against targets from 0 to 1."""


class BCEWithLogitsLoss(_Criterion, of=losses.binary_cross_entropy_with_logits, inputs=2):
    """The cross-entropy of logits against targets from 0 to 1."""


class KLDivLoss(_Criterion, of=losses.kl_div, inputs=2):
    """The Kullback-Leibler divergence of a target from log probabilities."""


class GaussianNLLLoss(_Criterion, of=losses.gaussian_nll_loss, inputs=3):
    """The negative log density of a target, given a mean and a variance."""


class PoissonNLLLoss(_Criterion, of=losses.poisson_nll_loss, inputs=2):
    """The negative log probability of counts, given rates."""


class SoftMarginLoss(_Criterion, of=losses.soft_margin_loss, inputs=2):
    """The logistic loss, for targets of 1 and -1."""


class HingeEmbeddingLoss(_Criterion, of=losses.hinge_embedding_loss, inputs=2):
    """Draws distances with target 1 to zero, and pushes those with -1 past a margin."""


class MarginRankingLoss(_Criterion, of=losses.margin_ranking_loss, inputs=3):
    """Asks one input to exceed another by a margin, or with target -1 the reverse."""


class CosineEmbeddingLoss(_Criterion, of=losses.cosine_embedding_loss, inputs=3):
    """Aligns pairs of rows with target 1, and parts those with -1."""


class TripletMarginLoss(_Criterion, of=losses.triplet_margin_loss, inputs=3):
    """Asks a negative to lie a margin farther from an anchor than a positive does."""


__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "GaussianNLLLoss", "HingeEmbeddingLoss",
    "HuberLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss", "NLLLoss", "PoissonNLLLoss", "SmoothL1Loss",
    "SoftMarginLoss", "TripletMarginLoss",
]  # fmt: skip
