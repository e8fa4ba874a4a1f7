"""The linear algebra that is also found outside `autoflow.linalg`, as functions and as methods."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from autoflow.autograd.dispatch import apply
from autoflow.core import sizes
from autoflow.core.tensor import Tensor
from autoflow.ops import factorisations
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import identity_like
from autoflow.ops.factorisations import require_matrices


def solved(op: str, a: Tensor, b: Tensor) -> Tensor:
    """The X with a @ X = b, for matrices whose batches broadcast."""
    require_matrices(op, a, square=True)
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise RuntimeError(f"{op}: a right-hand side of {tuple(b.shape)} does not suit {tuple(a.shape)}")
    if a.ndim == 2 and b.ndim > 2:  # one factorisation serves the whole batch
        columns = b.movedim(-2, 0)
        return solved(op, a, columns.flatten(1)).reshape(columns.shape).movedim(0, -2)
    batch = sizes.broadcast(op, a.shape[:-2], b.shape[:-2])
    return apply(factorisations.SOLVE, [x.expand(*batch, *x.shape[-2:]) for x in (a, b)])


def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `linalg.LinAlgError`."""
    return apply(factorisations.INVERSE, (input,))


def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix. Its gradient needs the matrix to be invertible."""
    return apply(factorisations.DETERMINANT, (input,))


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(input: Tensor) -> SignAndLogarithm:
    """The `sign` of each determinant, and the logarithm of its size, `logabsdet`."""
    return SignAndLogarithm(*apply(factorisations.SLOGDET, (input,)))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN for a negative one."""
    sign, logarithm = slogdet(input)
    return where(sign < 0, math.nan, logarithm)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudoinverse, without the singular values below `rcond` times the largest."""
    return apply(factorisations.PSEUDOINVERSE, (input,), (0.0, float(rcond)))


class SingularTriples(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def svd(input: Tensor, some: bool = True) -> SingularTriples:
    """`U`, `S` and `V` with input = U @ diag(S) @ V.mT. `linalg.svd` gives the transpose of `V` instead."""
    u, s, vh = apply(factorisations.SVD, (input,), (not some,))
    return SingularTriples(u, s, vh.mT)


class OrthogonalFactors(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(input: Tensor, some: bool = True) -> OrthogonalFactors:
    """`linalg.qr`, in the mode "reduced" or, unless `some`, "complete"."""
    return OrthogonalFactors(*apply(factorisations.QR, (input,), ("reduced" if some else "complete",)))


def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X with A @ X = input, given the Cholesky factor of A as `input2`."""
    require_matrices("cholesky_solve", input2, square=True)
    lower = (input2.mT if upper else input2).tril()
    return solved("cholesky_solve", lower.mT, solved("cholesky_solve", lower, input))


def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of A, given its Cholesky factor."""
    require_matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(identity_like(input).to(input.dtype), input, upper)


def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    return apply(factorisations.EXPONENTIAL, (input,))


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times. A negative `n` raises its inverse."""
    require_matrices("matrix_power", input, square=True)
    if operator.index(n) < 0:
        return matrix_power(inverse(input), -n)
    if n < 2:
        return (input if n else identity_like(input).to(input.dtype).expand(input.shape)).clone()
    half = matrix_power(input @ input, n // 2)
    return half @ input if n % 2 else half


__all__ = [
    "cholesky_inverse", "cholesky_solve", "det", "inverse", "logdet", "matrix_exp", "matrix_power", "pinverse", "qr",
    "slogdet", "svd",
]  # fmt: skip
