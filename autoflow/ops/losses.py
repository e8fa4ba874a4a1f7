"""Loss functions. Each gives the "mean" of its losses, their "sum", or with `reduction="none"` each of them."""

from __future__ import annotations

import math

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, sizes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.ops import checks
from autoflow.ops.activations import below_maximum, logsigmoid
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.elementary import exp, log
from autoflow.ops.logic import require
from autoflow.ops.normalization import pairwise_distance


def reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: unknown reduction {reduction!r}: use 'none', 'mean' or 'sum'")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction. PyTorch's two older arguments for it win if either is given."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"


def require_same_shape(op: str, input: Tensor, target: Tensor) -> None:
    """The target may broadcast to the prediction, but not enlarge it: that would compare all with all."""
    if sizes.differ(sizes.broadcast(op, input.shape, target.shape), input.shape):
        raise RuntimeError(
            f"{op}: a target of {tuple(target.shape)} would enlarge a prediction of {tuple(input.shape)}: "
            "give both one shape, for instance with squeeze()"
        )


@composite()
def _mse_loss(input: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    require_same_shape("mse_loss", input, target)
    return reduced("mse_loss", (input - target).square(), reduction)


def mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The squared differences."""
    return apply(_mse_loss, (input, target), (chosen_reduction(size_average, reduce, reduction),))


@composite()
def _l1_loss(input: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    require_same_shape("l1_loss", input, target)
    return reduced("l1_loss", (input - target).abs(), reduction)


def l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The absolute differences."""
    return apply(_l1_loss, (input, target), (chosen_reduction(size_average, reduce, reduction),))


@composite()
def _huber_loss(input: Tensor, target: Tensor, delta: Tensor, scale: Tensor, *, op: str, reduction: str) -> Tensor:
    require_same_shape(op, input, target)
    gap = input - target
    near = gap.clamp(-delta, delta)
    return reduced(op, near * (gap - near * 0.5) * scale, reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared differences up to `delta`, and from there on straight."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta={delta} is not positive")
    return apply(_huber_loss, (input, target, float(delta), 1.0), ("huber_loss", reduction))


def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean", beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """`huber_loss` with delta = `beta`, divided by `beta`."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta={beta} is negative")
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta:
        return l1_loss(input, target, reduction=reduction)
    return apply(_huber_loss, (input, target, float(beta), 1 / beta), ("smooth_l1_loss", reduction))


def _binary_total(
    op: str, losses: Tensor, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Tensor:
    weighted = losses if weight is None else losses * weight
    if sizes.differ(target.shape, input.shape) or sizes.differ(weighted.shape, input.shape):
        raise ValueError(
            f"{op}: got a prediction of {tuple(input.shape)} and a target of {tuple(target.shape)}: "
            "give both one shape, to which the weights broadcast"
        )
    return reduced(op, weighted, reduction)


def _bounded_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    return log(p).clamp(min=-100.0), (-p).log1p().clamp(min=-100.0)


def _surprise_gradient(g: Tensor, p: Tensor, target: Tensor) -> list[Tensor]:
    yes, no = _bounded_logs(p)
    return [g * (p - target) / (p * (1.0 - p)).clamp(min=1e-12), g * (no - yes)]


@composite(_surprise_gradient)
def _surprise(p: Tensor, target: Tensor) -> Tensor:
    yes, no = _bounded_logs(p)
    return (target - 1.0) * no - target * yes


@composite()
def _binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str) -> Tensor:
    op, wide = "binary_cross_entropy", input.to(dtypes.computed_as(input.dtype))
    checks.require_floating(op, input._spec)
    for x in (input, target):
        require(
            (x >= 0.0) & (x <= 1.0), RuntimeError, f"{op}: a value is outside [0, 1]: for logits use {op}_with_logits"
        )
    return _binary_total(op, apply(_surprise, (wide, target)), input, target, weight, reduction).to(input.dtype)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The cross-entropy of probabilities against targets from 0 to 1. Logarithms stop at -100."""
    return apply(_binary_cross_entropy, (input, target, weight), (chosen_reduction(size_average, reduce, reduction),))


@composite()
def _binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, *, reduction: str
) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    losses = (target - 1.0) * logsigmoid(-input) - positive * logsigmoid(input)
    return _binary_total("binary_cross_entropy_with_logits", losses, input, target, weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    reduce: bool | None = None, reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`binary_cross_entropy` of sigmoid(input), without overflow. `pos_weight` scales the positive targets' part."""
    operands = input, target, weight, pos_weight
    return apply(_binary_cross_entropy_with_logits, operands, (chosen_reduction(size_average, reduce, reduction),))


@composite()
def _kl_div(input: Tensor, target: Tensor, *, reduction: str, log_target: bool) -> Tensor:
    require_same_shape("kl_div", input, target)
    if log_target:
        losses = exp(target) * (target - input)
    else:
        losses = target * where(target == 0.0, 0.0, log(where(target == 0.0, 1.0, target)) - input)
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced("kl_div", losses, reduction)


def kl_div(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean", log_target: bool = False,
) -> Tensor:  # fmt: skip
    """target * (log(target) - input), for log probabilities as the input. "batchmean" is the mean divergence."""
    return apply(_kl_div, (input, target), (chosen_reduction(size_average, reduce, reduction), bool(log_target)))


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negative log density of the target under a normal distribution, with its constant if `full`.

    `var` may lack the last dimension. It counts as at least `eps`, which does not stop its gradient.
    """
    op = "gaussian_nll_loss"
    variance = var if isinstance(var, Tensor) else input.new_full((), var)
    if not sizes.differ(variance.shape, input.shape[:-1]):
        variance = variance.unsqueeze(-1)
    require_same_shape(op, input, target)
    require_same_shape(op, input, variance)
    require(~(variance < 0), ValueError, f"{op}: a variance is negative: pass it through softplus() or exp()")
    variance = variance.detach().clamp(min=eps) + (variance - variance.detach())
    losses = (log(variance) + (input - target).square() / variance) * 0.5
    return reduced(op, losses + 0.5 * math.log(math.tau) if full else losses, reduction)


def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: bool | None = None,
    eps: float = 1e-8, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The negative log probability of counts, given rates or their logarithms. `full` adds Stirling's log(target!)."""
    require_same_shape("poisson_nll_loss", input, target)
    losses = exp(input) - target * input if log_input else input - target * log(input + eps)
    if full:
        count = where(target > 1, target, 1.0)
        losses = losses + where(target > 1, count * log(count) - count + log(count * math.tau) * 0.5, 0.0)
    return reduced("poisson_nll_loss", losses, chosen_reduction(size_average, reduce, reduction))


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    require_same_shape("soft_margin_loss", input, target)
    return reduced("soft_margin_loss", -logsigmoid(target * input), chosen_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """A distance where the target is 1, and where it is -1, how far the distance falls short of the margin."""
    require_same_shape("hinge_embedding_loss", input, target)
    losses = where(target != -1, input, 0.0) + where(target != 1, (margin - input).clamp(min=0.0), 0.0)
    return reduced("hinge_embedding_loss", losses, chosen_reduction(size_average, reduce, reduction))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far target * (input1 - input2) falls short of the margin, for targets of 1 and -1."""
    require_same_shape("margin_ranking_loss", gap := input1 - input2, target)
    losses = (margin - target * gap).clamp(min=0.0)
    return reduced("margin_ranking_loss", losses, chosen_reduction(size_average, reduce, reduction))


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """1 - cosine for rows whose target is 1, and for those with -1, how far the cosine exceeds the margin."""
    first, second = (x.square().sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    require_same_shape("cosine_embedding_loss", cosine, target)
    losses = where(target == 1, 1.0 - cosine, where(target == -1, (cosine - margin).clamp(min=0.0), 0.0))
    return reduced("cosine_embedding_loss", losses, chosen_reduction(size_average, reduce, reduction))


def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far each negative row falls short of being `margin` farther from its anchor than the positive one is."""
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    losses = (pairwise_distance(anchor, positive, p, eps) - far + margin).clamp(min=0.0)
    return reduced("triplet_margin_loss", losses, chosen_reduction(size_average, reduce, reduction))


def _per_class(op: str, values: Tensor, like: Tensor, axis: int) -> Tensor:
    if sizes.differ(values.shape, like.shape[axis : axis + 1]):
        raise RuntimeError(f"{op}: got weights of {tuple(values.shape)} for {like.shape[axis]} classes: give one each")
    return values.reshape(sizes.replaced([1] * like.ndim, axis, like.shape[axis]))


def _class_axis(op: str, input: Tensor) -> int:
    if not input.ndim:
        raise RuntimeError(f"{op}: expected scores of (classes,) or (batch, classes, ...), got a 0-d tensor")
    return min(1, input.ndim - 1)


def _labelled(
    op: str, scores: Tensor, norm: Tensor | float, labels: Tensor, weight: Tensor | None, smoothing: Tensor | None,
    ignore_index: int, reduction: str,
) -> Tensor:  # fmt: skip
    """The loss at class labels, given log probabilities as `scores - norm`."""
    axis = _class_axis(op, scores)
    classes, expected = scores.shape[axis], sizes.replaced(scores.shape, axis)
    if sizes.differ(labels.shape, expected):
        raise ValueError(f"{op}: scores of {tuple(scores.shape)} need labels of {expected}, got {tuple(labels.shape)}")
    if labels.dtype.kind != dtypes.Kind.INTEGER:
        raise RuntimeError(f"{op}: the labels are {labels.dtype}: convert them with long()")
    message = f"{op}: the label {{value}} is out of range for {{high}} classes: count from 0, or use ignore_index"
    valid = checks.within(labels, 0, classes, IndexError, message, ignore_index).unsqueeze(axis)
    counted = valid != ignore_index
    hit = _per_class(op, positions(classes).int(), scores, axis) == valid.int()
    losses = norm - where(hit, scores, 0.0).sum(axis, True)
    share = counted.to(scores.dtype)
    weights = 1.0 if weight is None else _per_class(op, weight, scores, axis)
    if weight is not None:
        share = where(hit & counted, weights, 0.0).sum(axis, True)
        losses = losses * share
    if smoothing is not None:
        losses = losses * (1 - smoothing) + ((norm - scores) * weights).mean(axis, True) * smoothing
    losses = where(counted, losses, 0.0).reshape(expected)
    return losses.sum() / share.sum() if reduction == "mean" else reduced(op, losses, reduction)


@composite(lambda g: g)
def _shifted_logits(input: Tensor) -> Tensor:
    """An op of its own, so that the loss saves this result, and the logits may be overwritten."""
    return below_maximum("cross_entropy", input, (_class_axis("cross_entropy", input),))


@composite()
def _cross_entropy(
    scores: Tensor, target: Tensor, weight: Tensor | None, smoothing: Tensor | None, *,
    ignore_index: int, reduction: str, dtype: dtypes.DType,
) -> Tensor:  # fmt: skip
    op = "cross_entropy"
    axis = _class_axis(op, scores)
    norm = log(exp(scores).sum(axis, True))
    if target.ndim != scores.ndim or not target.is_floating_point():
        return _labelled(op, scores, norm, target, weight, smoothing, ignore_index, reduction).to(dtype)
    if sizes.differ(target.shape, scores.shape):
        raise ValueError(f"{op}: probabilities of {tuple(target.shape)} do not match scores of {tuple(scores.shape)}")
    wanted = target if smoothing is None else target * (1 - smoothing) + smoothing / scores.shape[axis]
    wanted = wanted if weight is None else wanted * _per_class(op, weight, scores, axis)
    return reduced(op, ((norm - scores) * wanted).sum(axis), reduction).to(dtype)


def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """The cross-entropy of logits of (N, C, ...) against labels of (N, ...), or against probabilities."""
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing={label_smoothing} is not between 0 and 1")
    settings = ignore_index, chosen_reduction(size_average, reduce, reduction), input.dtype
    return apply(_cross_entropy, (apply(_shifted_logits, (input,)), target, weight, label_smoothing or None), settings)


@composite()
def _nll_loss(input: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: str) -> Tensor:
    checks.require_floating("nll_loss", input._spec)
    return _labelled("nll_loss", input, 0.0, target, weight, None, ignore_index, reduction)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The negative log probability, from (N, C, ...), of labels of (N, ...)."""
    return apply(_nll_loss, (input, target, weight), (ignore_index, chosen_reduction(size_average, reduce, reduction)))
