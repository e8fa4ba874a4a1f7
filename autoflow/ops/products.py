"""Matrix products."""

from __future__ import annotations

from autoflow.autograd.batching import Batch
from autoflow.autograd.dispatch import apply
from autoflow.compiler.products import contract
from autoflow.core import ir, sizes
from autoflow.core.op import Op
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor


def _require_alike(op: str, *specs: Spec | None) -> None:
    if len({spec.dtype for spec in specs if spec}) > 1:
        listed = " by ".join(repr(spec) for spec in specs if spec)
        raise RuntimeError(f"{op}: cannot multiply {listed}: the dtypes differ. Convert with float() or double()")


def _infer_matmul(a: Spec, b: Spec) -> Spec:
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(
            f"matmul: cannot multiply {tuple(a.shape)} by {tuple(b.shape)}: "
            f"the inner sizes {a.shape[-1]} and {b.shape[-2]} differ"
        )
    _require_alike("matmul", a, b)
    return dense((*sizes.broadcast("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


def _lower_matmul(builder: ir.Builder, out: ir.View, a: ir.View, b: ir.View) -> None:
    def batch(view: ir.View) -> list[int | None]:
        return [*[None] * (len(out.shape) - len(view.shape)), *range(len(view.shape) - 2)]

    contract(
        builder,
        out.arranged(*batch(out), -2, -1, None),
        a.arranged(*batch(a), -2, None, -1),
        b.arranged(*batch(b), None, -1, -2),
    )


def _as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.flatten(0, -2) if x.ndim > 2 else x.unsqueeze(0)


def _right_gradient(g: Tensor, a: Tensor, b_spec: Spec) -> Tensor:
    if b_spec.ndim > 2:
        return matmul(a.mT, g)
    # One matrix served the whole batch: sum over the batch inside the product, straight into that matrix's layout.
    rows, gradients = _as_rows(a), _as_rows(g)
    return matmul(gradients.mT, rows).mT if b_spec.order == (1, 0) else matmul(rows.mT, gradients)


def _batch_matmul(batch: Batch, a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    return matmul(batch.aligned(a, rank), batch.aligned(b, rank))


_matmul = Op(
    "matmul", _infer_matmul, _lower_matmul, (lambda g, b: matmul(g, b.mT), _right_gradient), batch=_batch_matmul
)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, broadcast over leading dimensions. A vector is a row on the left, else a column."""
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise TypeError(f"matmul: expected tensors, got {type(input).__name__} and {type(other).__name__}")
    left, right = input._spec.ndim, other._spec.ndim
    if left > 1 and right > 1:
        return apply(_matmul, (input, other))
    if not left or not right:
        raise RuntimeError(f"matmul: cannot multiply {tuple(input.shape)} by {tuple(other.shape)}: use * for scalars")
    return (
        matmul(input, other.unsqueeze(1)).squeeze(-1) if right == 1 else matmul(input.unsqueeze(0), other).squeeze(-2)
    )


def _of_rank(op: str, rank: int, input: Tensor, other: Tensor) -> Tensor:
    if input.ndim != rank or other.ndim != rank or sizes.differ(input.shape[:-2], other.shape[:-2]):
        shapes = f"{tuple(input.shape)} and {tuple(other.shape)}"
        raise RuntimeError(f"{op}: expected two tensors of {rank} dimensions, got {shapes}: matmul() broadcasts")
    return matmul(input, other)


def dot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return _of_rank("dot", 1, input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _of_rank("mm", 2, input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _of_rank("bmm", 3, input, mat2)


def _infer_linear(x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1]:
        raise RuntimeError(
            f"linear: cannot apply a {tuple(weight.shape)} weight to {tuple(x.shape)}: "
            "the input's last size must be the weight's second"
        )
    if bias is not None and sizes.differ(bias.shape, weight.shape[:1]):
        raise RuntimeError(f"linear: a bias of {tuple(bias.shape)} does not suit a weight of {tuple(weight.shape)}")
    _require_alike("linear", x, weight, bias)
    return dense((*x.shape[:-1], weight.shape[0]), x.dtype)


def _lower_linear(builder: ir.Builder, out: ir.View, x: ir.View, weight: ir.View, bias: ir.View | None) -> None:
    rows = range(len(x.shape) - 1)
    shared = [None] * len(rows)
    left, right = x.arranged(*rows, None, -1), weight.arranged(*shared, 0, 1)
    contract(builder, out.arranged(*rows, -1, None), left, right, bias and bias.arranged(*shared, 0, None))


def _batch_linear(batch: Batch, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not batch.maps(weight) and not batch.maps(bias):
        return linear(batch.stacked(x), weight, bias)
    product = matmul(x, weight.mT) if batch.maps(weight) else linear(x, weight)
    return batch.stacked(product if bias is None else product + bias)


_linear = Op(
    "linear",
    _infer_linear,
    _lower_linear,
    (lambda g, weight: matmul(g, weight), lambda g, x: matmul(_as_rows(g).mT, _as_rows(x)), lambda g: g),
    batch=_batch_linear,
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of (out_features, in_features)."""
    return apply(_linear, (input, weight, bias))


__all__ = ["bmm", "dot", "matmul", "mm"]
