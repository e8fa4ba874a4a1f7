"""Look-ups by integer label."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.autograd.modes import no_grad
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.spec import Spec
from autoflow.core.tensor import Tensor
from autoflow.ops import checks, gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions


def _checked(op: str, labels: Tensor, count: int) -> Tensor:
    if labels.dtype.kind != dtypes.Kind.INTEGER:
        raise RuntimeError(f"{op}: the indices are {labels.dtype}: convert them with long()")
    return checks.within(labels, 0, count, IndexError, f"{op}: {{value}} is out of range: use 0 to {{high}} - 1")


def _rows(indices: Tensor, weight: Tensor | Spec) -> Tensor:
    return _checked("embedding", indices, weight.shape[0]).reshape(indices.numel())


def _embedding_gradient(
    g: Tensor, indices: Tensor, weight_spec: Spec, padding: int | None, by_frequency: bool
) -> Tensor:
    rows, (count, width) = _rows(indices, weight_spec), weight_spec.shape
    g = g.reshape(indices.numel(), width)
    if padding is not None:
        g = where(rows[:, None] == padding, 0.0, g)
    if by_frequency:
        uses = gathering.put(rows.new_zeros(count), rows, rows.new_ones(rows.shape), 0, adds=True)
        g = g / gathering.take(uses, rows, 0)[:, None]
    return gathering.put(gathering.zeros_view(g, weight_spec.shape), rows, g, 0, adds=True)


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
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight is {tuple(weight.shape)}: give one row for each index")
    padding = padding_row(padding_idx, weight.shape[0])
    if max_norm is not None:
        with no_grad():
            rows = embedding(input, weight)
            norms = rows.norm(norm_type, -1, True)
            weight[input.long()] = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return apply(_embedding, (input, weight), (padding, bool(scale_grad_by_freq)))


@composite(differentiable=False)
def _one_hot(labels: Tensor, *, classes: int) -> Tensor:
    return (_checked("one_hot", labels, classes).unsqueeze(-1) == positions(classes)).long()


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension with 1 at each label and 0 elsewhere. By default the largest label sets its size."""
    if num_classes == -1 and tensor.numel() == 0:
        raise RuntimeError("one_hot: there is no label to count the classes by: give num_classes")
    return apply(_one_hot, (tensor,), (int(tensor.max()) + 1 if num_classes == -1 else int(num_classes),))
