"""Loss functions."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, sizes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.ops import checks
from autoflow.ops.activations import below_maximum
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.elementary import exp, log


def reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: unknown reduction {reduction!r}: use 'none', 'mean' or 'sum'")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def require_same_shape(op: str, input: Tensor, target: Tensor) -> None:
    """The target may broadcast to the prediction, but not enlarge it: that would compare everything with everything."""
    if sizes.differ(sizes.broadcast(op, input.shape, target.shape), input.shape):
        raise RuntimeError(
            f"{op}: a target of {tuple(target.shape)} would enlarge a prediction of {tuple(input.shape)}: "
            "give both one shape, for instance with squeeze()"
        )


@composite()
def _mse_loss(input: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    require_same_shape("mse_loss", input, target)
    return reduced("mse_loss", (input - target).square(), reduction)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences: their "mean", their "sum", or with "none" each of them."""
    return apply(_mse_loss, (input, target), (reduction,))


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


@composite()
def _cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, smoothing: Tensor | None, *, ignore_index: int, reduction: str
) -> Tensor:
    op = "cross_entropy"
    axis = _class_axis(op, input)
    scores = below_maximum(op, input, (axis,))
    norm = log(exp(scores).sum(axis, True))
    if target.ndim != input.ndim or not target.is_floating_point():
        return _labelled(op, scores, norm, target, weight, smoothing, ignore_index, reduction).to(input.dtype)
    if sizes.differ(target.shape, input.shape):
        raise ValueError(f"{op}: probabilities of {tuple(target.shape)} do not match scores of {tuple(input.shape)}")
    wanted = target if smoothing is None else target * (1 - smoothing) + smoothing / input.shape[axis]
    wanted = wanted if weight is None else wanted * _per_class(op, weight, input, axis)
    return reduced(op, ((norm - scores) * wanted).sum(axis), reduction).to(input.dtype)


def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *,
    ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """The cross-entropy of logits of (N, C, ...) against labels of (N, ...), or against probabilities."""
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing={label_smoothing} is not between 0 and 1")
    return apply(_cross_entropy, (input, target, weight, label_smoothing or None), (ignore_index, reduction))


@composite()
def _nll_loss(input: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: str) -> Tensor:
    checks.require_floating("nll_loss", input._spec)
    return _labelled("nll_loss", input, 0.0, target, weight, None, ignore_index, reduction)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The negative log probability, from (N, C, ...), of labels of (N, ...)."""
    return apply(_nll_loss, (input, target, weight), (ignore_index, reduction))
