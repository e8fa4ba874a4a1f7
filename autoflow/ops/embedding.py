"""Look-ups by integer label."""

from __future__ import annotations

from autoflow.autograd.dispatch import apply
from autoflow.autograd.modes import no_grad
from autoflow.core import dtypes
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.kernels.lanes import Lanes
from autoflow.ops import checks, gathering
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import positions
from autoflow.ops.elementwise import elementwise


def _checked(op: str, labels: Tensor, count: int) -> Tensor:
    if labels.dtype.kind != dtypes.Kind.INTEGER:
        raise RuntimeError(f"{op}: the indices are {labels.dtype}: convert them with long()")
    return checks.within(labels, 0, count, IndexError, f"{op}: {{value}} is out of range: use 0 to {{high}} - 1")


@elementwise(lambda g, factor: where(factor == 0.0, 0.0, g * factor), None)
def _with_gradient_scaled(x: Lanes, factor: Lanes) -> Lanes:
    return x


@composite()
def _embedding(indices: Tensor, weight: Tensor, *, padding: int | None, by_frequency: bool) -> Tensor:
    flat = _checked("embedding", indices, weight.shape[0]).reshape(indices.numel())
    rows = gathering.take(weight, flat, 0)
    if padding is not None or by_frequency:
        factor = (flat != (-1 if padding is None else padding)).to(weight.dtype)
        if by_frequency:
            counts = gathering.put(flat.new_zeros(weight.shape[0]), flat, flat.new_ones(flat.shape), 0, adds=True)
            factor = factor / gathering.take(counts, flat, 0)
        rows = _with_gradient_scaled(rows, factor[:, None])
    return rows.reshape(*indices.shape, weight.shape[1])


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
