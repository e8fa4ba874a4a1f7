"""Linear algebra on matrices, or on batches of them in the last two dimensions, in float32 or float64.

Factorisations come from `numpy.linalg`. The signs of singular vectors and eigenvectors may differ from PyTorch's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes, sizes
from autoflow.core.dtypes import DType
from autoflow.core.tensor import Tensor
from autoflow.ops import contraction, factorisations, norms
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import identity_like
from autoflow.ops.factorisations import LinAlgError, require_matrices
from autoflow.ops.keywords import with_keywords
from autoflow.ops.matrices import OrthogonalFactors, det, matrix_exp, matrix_power, slogdet, solved
from autoflow.ops.matrices import inverse as inv
from autoflow.ops.products import matmul
from autoflow.ops.reductions import Dims


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X with A @ X = B, or unless `left` with X @ A = B. `B` may be a vector, or one vector for each matrix."""
    require_matrices("solve", A, square=True)
    if not left:
        require_matrices("solve", B)
        return solved("solve", A.mT, B.mT).mT
    return solved("solve", A, B.unsqueeze(-1)).squeeze(-1) if _are_vectors(A, B) else solved("solve", A, B)


def _are_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or not sizes.differ(B.shape, A.shape[:-1])


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` for matrices `B`, reading only one triangle of `A`, and with `unitriangular` ones for its diagonal."""
    require_matrices("solve_triangular", A, square=True)
    require_matrices("solve_triangular", B)
    triangle = A.triu() if upper else A.tril()
    triangle = where(identity_like(A), 1.0, triangle) if unitriangular else triangle
    return solved("solve_triangular", triangle, B) if left else solved("solve_triangular", triangle.mT, B.mT).mT


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with A = L @ L.mT, or its transpose. `A` must be symmetric and positive definite."""
    require_matrices("cholesky", A, square=True)
    return apply(factorisations.CHOLESKY, (A.mT,)).mT if upper else apply(factorisations.CHOLESKY, (A,))


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The ascending `eigenvalues` of a symmetric matrix, and its `eigenvectors` as columns. One triangle is read."""
    require_matrices("eigh", A, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"eigh: unknown UPLO={UPLO!r}: use 'L' or 'U'")
    return Eigenpairs(*apply(factorisations.EIGH, (A if UPLO.upper() == "L" else A.mT,)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a symmetric matrix."""
    return eigh(A, UPLO).eigenvalues


class SingularFactors(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(A: Tensor, full_matrices: bool = True) -> SingularFactors:
    """`U`, the descending `S` and `Vh` with A = U @ diag(S) @ Vh.

    The extra vectors of `full_matrices` are an arbitrary basis, and no gradient flows through them.
    """
    return SingularFactors(*apply(factorisations.SVD, (A,), (bool(full_matrices),)))


def svdvals(A: Tensor) -> Tensor:
    """The descending singular values."""
    return svd(A, full_matrices=False).S


def qr(A: Tensor, mode: str = "reduced") -> OrthogonalFactors:
    """`Q` with orthonormal columns and the upper triangular `R`, with A = Q @ R. "complete" makes `Q` square."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: unknown mode={mode!r}: use 'reduced', 'complete' or 'r'")
    q, r = apply(factorisations.QR, (A,), ("reduced" if mode == "r" else mode,))
    return OrthogonalFactors(q.new_zeros(0) if mode == "r" else q, r)


def _tolerances(op: str, A: Tensor, atol: float | None, rtol: float | None) -> tuple[float, float]:
    require_matrices(op, A)
    if rtol is None:
        rtol = 0.0 if atol else sizes.derived(max, *A.shape[-2:]) * dtypes.finfo(A.dtype).eps
    return atol or 0.0, rtol


def pinv(A: Tensor, rcond: float | None = None, *, atol: float | None = None, rtol: float | None = None) -> Tensor:
    """The pseudoinverse, without the singular values up to `atol`, or up to `rtol` or `rcond` times the largest."""
    if rcond is not None and (atol, rtol) != (None, None):
        raise TypeError("pinv: rcond is the older name of rtol: give it alone, or give atol and rtol")
    return apply(factorisations.PSEUDOINVERSE, (A,), _tolerances("pinv", A, atol, rtol if rcond is None else rcond))


def matrix_rank(A: Tensor, *, atol: float | None = None, rtol: float | None = None) -> Tensor:
    """How many singular values `pinv` would keep."""
    (absolute, relative), values = _tolerances("matrix_rank", A, atol, rtol), svdvals(A.detach())
    return (values > (values[..., :1] * relative).clamp(min=absolute)).sum(-1)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The shortest `solution` X among those that bring A @ X nearest to B.

    Every `driver` solves by singular values here. As in PyTorch, it decides which other fields are not empty.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: unknown driver={driver!r}: use 'gels', 'gelsy', 'gelsd' or 'gelss'")
    tolerances = _tolerances("lstsq", A, None, rcond)
    columns = B.unsqueeze(-1) if _are_vectors(A, B) else B
    if columns.ndim != A.ndim or columns.shape[-2] != A.shape[-2] or B.dtype is not A.dtype:
        raise RuntimeError(f"lstsq: a right-hand side of {B._spec} does not suit a {A._spec}")
    solution = (apply(factorisations.PSEUDOINVERSE, (A.double(),), tolerances) @ columns.double()).to(A.dtype)
    has_residuals = driver not in (None, "gelsy") and A.shape[-2] > A.shape[-1]
    return LeastSquares(
        solution if columns is B else solution.squeeze(-1),
        (A @ solution - columns).square().sum(-2) if has_residuals else A.new_zeros(0),
        A.new_zeros(0, dtype=dtypes.int64) if driver == "gels" else matrix_rank(A, rtol=tolerances[1]),
        svdvals(A) if driver in ("gelsd", "gelss") else A.new_zeros(0),
    )


vector_norm = with_keywords(norms.vector_norm, module=__name__)


@with_keywords
def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False, *,
    dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    """A norm over two dimensions: "fro", "nuc", or that induced by 1, 2 or inf. Negated, those take the least."""
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf) or A.ndim < 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: there is no norm {ord!r} over dimensions {dim} of {tuple(A.shape)}")
    x = A.to(dtype).movedim(tuple(dim), (-2, -1))
    if isinstance(ord, str):
        result = vector_norm(x, 2, (-2, -1)) if ord == "fro" else svdvals(x).sum(-1)
    else:
        stretches = svdvals(x) if abs(ord) == 2 else vector_norm(x, 1, -2 if abs(ord) == 1 else -1)
        result = stretches.amax(-1) if ord > 0 else stretches.amin(-1)
    return result[..., None, None].movedim((-2, -1), tuple(dim)) if keepdim else result


@with_keywords
def norm(
    A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With no `ord`, the length of all that is reduced."""
    dims = tuple(range(A.ndim)) if dim is None else sizes.as_shape((dim,))
    if ord is None or (len(dims) == 1 and not isinstance(ord, str)):
        return vector_norm(A, 2 if ord is None else ord, dims, keepdim, dtype=dtype)
    return matrix_norm(A, ord, dims, keepdim, dtype=dtype)


def cond(A: Tensor) -> Tensor:
    """The largest singular value over the smallest."""
    values = svdvals(A)
    return values[..., 0] / values[..., -1]


@with_keywords
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products along a dimension."""
    return (x * y).sum(dim)


@with_keywords
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product along a dimension of size 3."""
    return contraction.cross(input, other, dim)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, from left to right."""
    if len(tensors) < 2:
        raise RuntimeError(f"multi_dot: expected at least two tensors, got {len(tensors)}")
    return functools.reduce(matmul, tensors)


__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "eigh", "eigvalsh", "inv", "lstsq", "matmul", "matrix_exp",
    "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "vecdot", "vector_norm",
]  # fmt: skip
