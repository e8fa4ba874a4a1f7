"""Look-ups by integer label."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.autograd.modes import no_grad
from autoflow.core.op import composite
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops import checks, gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.logic import require


def _tally(labels: Tensor, count: int) -> Tensor:
    """How often each of `count` labels occurs in a checked vector."""
    return gathering.added(labels.new_ones(labels.shape), labels, 0, (count,))


def _rows(indices: Tensor, weight: Tensor | Spec) -> Tensor:
    return checks.indices("embedding", indices, weight.shape[0], IndexError).reshape(indices.numel())


def _embedding_gradient(
    g: Tensor, indices: Tensor, weight_spec: Spec, padding: int | None, by_frequency: bool
) -> Tensor:
    rows, (count, width) = _rows(indices, weight_spec), weight_spec.shape
    g = g.reshape(indices.numel(), width)
    if padding is not None:
        g = where(rows[:, None] == padding, 0.0, g)
    if by_frequency:
        g = g / gathering.take(_tally(rows, count), rows, 0)[:, None]
    return gathering.added(g, rows, 0, weight_spec.shape)


@composite((None, _embedding_gradient))
def _embedding(indices: Tensor, weight: Tensor, *, padding: int | None, by_frequency: bool) -> Tensor:
    return gathering.take(weight, _rows(indices, weight), 0).reshape(*indices.shape, weight.shape[1])


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the front."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"embedding: padding_idx={padding_idx} is out of range for {rows} rows")
    return padding_idx and padding_idx % rows


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    With `max_norm`, those rows that are longer are first scaled down to it, in place.
    """
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients: use sparse=False")
    if weight._spec.ndim != 2:
        raise RuntimeError(f"embedding: the weight is {tuple(weight.shape)}: give one row for each index")
    padding = None if padding_idx is None else padding_row(padding_idx, weight.shape[0])
    if max_norm is not None:
        with no_grad():
            rows = embedding(input, weight)
            norms = rows.norm(norm_type, -1, True)
            weight[input.long()] = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return apply(_embedding, (input, weight), (padding, bool(scale_grad_by_freq)))


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and how many bags there are. Indices past a last offset get that number."""
    if input.ndim == 2 and offsets is None:
        return positions(input.shape[0])[:, None].expand(input.shape).reshape(input.numel()), input.shape[0]
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(f"embedding_bag: got {tuple(input.shape)}: give rows of indices, or a vector with offsets")
    ordered = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all()
    require(ordered, ValueError, "embedding_bag: the offsets must start at 0 and never fall")
    starts = checks.indices("embedding_bag", offsets, input.shape[0] + 1, IndexError)
    marks = _tally(starts, input.shape[0] + 1)
    return (marks.cumsum(0)[:-1] - 1).clamp(min=0), offsets.shape[0] - include_last_offset


def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
    per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean" or "max" of each bag's embeddings: a bag is a row of `input`, or starts at an offset.

    `padding_idx` does not count, and an empty bag gives zeros.
    """
    if mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        raise ValueError(f"embedding_bag: got mode={mode!r}: use 'sum', or without per_sample_weights 'mean' or 'max'")
    bags, count = _bags(input, offsets, include_last_offset)
    indices = input.reshape(input.numel())
    rows = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(input.numel(), 1)
    if padding_idx is not None:
        bags = where(indices == padding_row(padding_idx, weight.shape[0]), count, bags)
    blank = rows.new_zeros(count + 1, rows.shape[1])  # the last row takes what is in no bag
    if mode == "max":
        return blank.scatter_reduce(0, bags[:, None].expand(rows.shape), rows, "amax", include_self=False)[:-1]
    totals = gathering.put(blank, bags, rows, 0, adds=True)
    return (totals if mode == "sum" else totals / _tally(bags, count + 1).clamp(min=1)[:, None])[:-1]


@composite(differentiable=False)
def _one_hot(labels: Tensor, *, classes: int) -> Tensor:
    return (checks.indices("one_hot", labels, classes, IndexError).unsqueeze(-1) == positions(classes)).long()


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension with 1 at each label and 0 elsewhere. By default the largest label sets its size."""
    if num_classes == -1 and tensor.numel() == 0:
        raise RuntimeError("one_hot: there is no label to count the classes by: give num_classes")
    return apply(_one_hot, (tensor,), (int(tensor.max()) + 1 if num_classes == -1 else int(num_classes),))
