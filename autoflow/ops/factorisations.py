"""The primitives of linear algebra. NumPy's LAPACK does the work, and the gradient rules are written in ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autoflow.autograd.dispatch import apply
from autoflow.core import dtypes
from autoflow.core.op import Op, Rule
from autoflow.core.sizes import Shape, derived
from autoflow.core.spec import Spec, dense
from autoflow.core.tensor import Tensor
from autoflow.ops.arithmetic import where
from autoflow.ops.creation import identity_like
from autoflow.ops.host import numpy_op
from autoflow.ops.joining import cat

Gradients = Sequence[Tensor | None]


class LinAlgError(RuntimeError):
    """A matrix cannot be factorised: it is singular, not positive definite, or not finite."""

    __module__ = "autoflow.linalg"


def require_matrices(op: str, x: Tensor | Spec, *, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise RuntimeError(f"{op}: expected {'square ' * square}matrices in the last dimensions, got {tuple(x.shape)}")


def _results(op: str, a: Spec, shapes: Callable[[int, int], Sequence[Shape]], *, square: bool = True) -> Any:
    """The specs of an op's results, whose last sizes follow from the rows and the columns of `a`."""
    require_matrices(op, a, square=square)
    if a.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{op}: expected float32 or float64, got a {a}: convert it with float() or double()")
    specs = [dense((*a.shape[:-2], *shape), a.dtype) for shape in shapes(*a.shape[-2:])]
    return specs if len(specs) > 1 else specs[0]


def _factorisation(name: str, infer: Callable[..., Any], function: Callable[..., Any], gradient: Rule) -> Op:
    def run(*arrays: np.ndarray, **settings: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return function(*arrays, **settings)
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"{name}: failed on an input of {arrays[0].shape}: {str(error).lower()}") from None

    return numpy_op(name, infer, run, gradient)


def _square_function(name: str, function: Callable[[np.ndarray], np.ndarray], gradient: Rule) -> Op:
    return _factorisation(name, lambda a: _results(name, a, lambda m, n: [(m, n)]), function, gradient)


def _or_zeros(g: Gradients, out: Sequence[Tensor]) -> list[Tensor]:
    return [result.new_zeros(result.shape) if each is None else each for each, result in zip(g, out, strict=True)]


def _infer_solve(a: Spec, b: Spec) -> Spec:
    if b.dtype is not a.dtype:
        raise RuntimeError(f"solve: the dtypes of a {a} and a {b} differ: convert with float() or double()")
    return _results("solve", a, lambda m, n: [b.shape[-2:]])


def _solve_gradient(g: Tensor, a: Tensor, out: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
    right = apply(SOLVE, (a.mT, g))
    return [-(right @ out.mT) if needed[0] else None, right]


SOLVE = _factorisation("solve", _infer_solve, np.linalg.solve, _solve_gradient)
INVERSE = _square_function("inv", np.linalg.inv, lambda g, out: -(out.mT @ g @ out.mT))


def _slogdet_gradient(g: Gradients, a: Tensor) -> Tensor:
    return a.new_zeros(a.shape) if g[1] is None else g[1][..., None, None] * apply(INVERSE, (a,)).mT


SLOGDET = _factorisation(
    "slogdet", lambda a: _results("slogdet", a, lambda m, n: [(), ()]), np.linalg.slogdet, _slogdet_gradient
)
DETERMINANT = _factorisation(
    "det",
    lambda a: _results("det", a, lambda m, n: [()]),
    np.linalg.det,
    lambda g, a, out: _slogdet_gradient([None, g * out], a),
)


def _mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrices with this lower triangle."""
    return lower.tril() + lower.tril(-1).mT


def _cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    inverse = apply(INVERSE, (out,))
    return inverse.mT @ _mirrored(out.mT @ g) @ inverse * 0.5


CHOLESKY = _square_function("cholesky", np.linalg.cholesky, _cholesky_gradient)


def _over_gaps(numerators: Tensor, values: Tensor) -> Tensor:
    """numerators[i, j] / (values[j] - values[i]), and zero on the diagonal."""
    return numerators / where(identity_like(numerators), math.inf, values.unsqueeze(-2) - values.unsqueeze(-1))


def _skew(x: Tensor) -> Tensor:
    return x - x.mT


def _eigh_gradient(g: Gradients, out: Sequence[Tensor]) -> Tensor:
    values, vectors = out
    core = _or_zeros(g, out)[0].diag_embed()
    if g[1] is not None:  # only the vectors' gradient is undefined at a repeated eigenvalue
        core = core + _over_gaps(_skew(vectors.mT @ g[1]) * 0.5, values)
    return vectors @ core @ vectors.mT


EIGH = _factorisation(
    "eigh", lambda a: _results("eigh", a, lambda m, n: [(n,), (n, n)]), np.linalg.eigh, _eigh_gradient
)


def _infer_svd(a: Spec, *, full_matrices: bool) -> Any:
    def shapes(m: int, n: int) -> list[Shape]:
        rank = derived(min, m, n)
        return [(m, m), (rank,), (n, n)] if full_matrices else [(m, rank), (rank,), (rank, n)]

    return _results("svd", a, shapes, square=False)


def _svd_gradient(g: Gradients, out: Sequence[Tensor]) -> Tensor:
    rank = out[1].shape[-1]
    (u, s, vh), (gu, gs, gvh) = (
        (x.narrow(-1, 0, rank), y, z.narrow(-2, 0, rank)) for x, y, z in (out, _or_zeros(g, out))
    )
    if g[0] is None and g[2] is None:
        return u * gs.unsqueeze(-2) @ vh
    left, right = u.mT @ gu, vh @ gvh.mT
    turns = _over_gaps(_skew(left) * s.unsqueeze(-2) + s.unsqueeze(-1) * _skew(right), s.square())
    result = u @ (turns + gs.diag_embed()) @ vh
    if u.shape[-2] != rank:
        result = result + (gu - u @ left) / s.unsqueeze(-2) @ vh
    if vh.shape[-1] != rank:
        result = result + u @ ((gvh - right.mT @ vh) / s.unsqueeze(-1))
    return result


SVD = _factorisation("svd", _infer_svd, np.linalg.svd, _svd_gradient)


def _infer_qr(a: Spec, *, mode: str) -> Any:
    def shapes(m: int, n: int) -> list[Shape]:
        rank = m if mode == "complete" else derived(min, m, n)
        return [(m, rank), (rank, n)]

    return _results("qr", a, shapes, square=False)


def _qr_gradient(g: Gradients, out: Sequence[Tensor]) -> Tensor:
    (q, r), (gq, gr) = out, _or_zeros(g, out)
    rank, columns = r.shape[-2:]
    if rank > columns:
        raise RuntimeError("qr: the complete factors of a tall matrix have no gradient: use mode='reduced'")
    (square, rest), (gsquare, grest) = (x.split([rank, columns - rank], -1) for x in (r, gr))
    gq = gq + q @ rest @ grest.mT  # the columns beyond the square are Q's transpose times those of A
    unscaled = gq + q @ _mirrored(square @ gsquare.mT - gq.mT @ q)
    return cat([apply(SOLVE, (square, unscaled.mT)).mT, q @ grest], -1)


QR = _factorisation("qr", _infer_qr, np.linalg.qr, _qr_gradient)


def _infer_pseudoinverse(a: Spec, *, atol: float, rtol: float) -> Spec:
    return _results("pinv", a, lambda m, n: [(n, m)], square=False)


def _pseudoinverse(a: np.ndarray, *, atol: float, rtol: float) -> np.ndarray:
    u, s, vh = np.linalg.svd(a.astype(np.float64), full_matrices=False)
    inverses = np.where(s > np.maximum(atol, rtol * s[..., :1]), 1 / s, 0)
    return vh.mT * inverses[..., None, :] @ u.mT


def _pseudoinverse_gradient(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    beyond_columns, beyond_rows = g.mT - a @ (out @ g.mT), g.mT - (g.mT @ out) @ a
    return beyond_columns @ (out @ out.mT) + out.mT @ (out @ beyond_rows) - out.mT @ (g @ out.mT)


PSEUDOINVERSE = _factorisation("pinv", _infer_pseudoinverse, _pseudoinverse, _pseudoinverse_gradient)


def _exponential(a: np.ndarray) -> np.ndarray:
    """Taylor's series of each matrix halved until its norm is below 1, and then as many squarings."""
    halvings = np.frexp(np.abs(a).sum(-1).max(-1))[1].clip(0)[..., None, None]
    small, identity = np.ldexp(a.astype(np.float64), -halvings), np.eye(a.shape[-1])
    result = identity
    for term in range(18, 0, -1):
        result = identity + small @ result / term
    for done in range(halvings.max()):
        result = np.where(done < halvings, result @ result, result)
    return result


def _exponential_gradient(g: Tensor, a: Tensor) -> Tensor:
    """The exponential of [[A, E], [0, A]] holds the derivative at A in the direction E."""
    size = a.shape[-1]
    blocks = cat([cat([a.mT, g], -1), cat([a.new_zeros(a.shape), a.mT], -1)], -2)
    return apply(EXPONENTIAL, (blocks,))[..., :size, size:]


EXPONENTIAL = _square_function("matrix_exp", _exponential, _exponential_gradient)
