import math

from tests.ops.harness import Record, fixed, normal

SQUARES = normal(3, 4, 4)
_LOOSE = 2e-4


def _regular(T, x):
    return x + 4 * T.eye(x.shape[-1], dtype=x.dtype)


def _positive_definite(T, x):
    return _regular(T, x @ x.mT)


def _singular_factors(shape):
    def call(T, x):
        u, s, vh = T.linalg.svd(x, full_matrices=False)
        whole, legacy = T.linalg.svd(x), T.svd(x)
        return [s, u @ vh, u * u, vh * vh, T.linalg.svdvals(x), whole.U.detach().norm(dim=-1), legacy.V.square()]

    return Record(f"linalg.svd linalg.svdvals svd/{shape}", call, [normal(*shape)], tolerance=_LOOSE)


def _orthogonal_factors(shape):
    return Record(f"linalg.qr/{shape}", lambda T, x: T.linalg.qr(x), [normal(*shape)], tolerance=_LOOSE)


def _eigenpairs(T, x):
    values, vectors = T.linalg.eigh(x + x.mT)
    return [values, vectors * vectors, T.linalg.eigvalsh(x.tril().mT + x.tril(), "U")]


RECORDS = [
    Record(
        "linalg.inv inverse",
        lambda T, x: [T.linalg.inv(_regular(T, x)), _regular(T, x).inverse()],
        [SQUARES],
        errors=(
            (RuntimeError, lambda T, x: T.linalg.inv(x * 0)),
            (RuntimeError, lambda T, x: T.linalg.inv(x[:, 1:])),
            (RuntimeError, lambda T, x: T.linalg.inv(x.long())),
        ),
    ),
    Record(
        "linalg.solve",
        lambda T, a, b: [
            T.linalg.solve(_regular(T, a), b),
            T.linalg.solve(_regular(T, a), b[:, :, 0]),
            T.linalg.solve(_regular(T, a), b.mT, left=False),
            T.linalg.solve(_regular(T, a.sum(0)), b),
        ],
        [SQUARES, normal(3, 4, 2)],
        tolerance=_LOOSE,
        errors=((RuntimeError, lambda T, a, b: T.linalg.solve(a, b.mT)),),
    ),
    Record(
        "linalg.solve_triangular",
        lambda T, a, b: [
            T.linalg.solve_triangular(_regular(T, a).triu(), b, upper=True),
            T.linalg.solve_triangular(a.tril(), b.mT, upper=False, left=False, unitriangular=True),
        ],
        [SQUARES, normal(4, 2)],
    ),
    Record(
        "linalg.det det linalg.slogdet slogdet logdet",
        lambda T, x: [
            T.linalg.det(x),
            x.det(),
            *T.linalg.slogdet(x),
            T.slogdet(x).logabsdet,
            T.logdet(_positive_definite(T, x)),
        ],
        [SQUARES],
        tolerance=_LOOSE,
    ),
    Record(
        "linalg.cholesky",
        lambda T, x: [T.linalg.cholesky(_positive_definite(T, x), upper=upper) for upper in (False, True)],
        [SQUARES],
        errors=((RuntimeError, lambda T, x: T.linalg.cholesky(-_positive_definite(T, x))),),
    ),
    Record(
        "cholesky_solve cholesky_inverse",
        lambda T, a, b: [T.cholesky_solve(b, _regular(T, a).tril()), T.cholesky_inverse(_regular(T, a).triu(), True)],
        [SQUARES, normal(3, 4, 2)],
    ),
    Record("linalg.eigh linalg.eigvalsh", _eigenpairs, [SQUARES], tolerance=_LOOSE),
    *map(_singular_factors, [(3, 4, 4), (3, 5, 2), (3, 2, 5)]),
    *map(_orthogonal_factors, [(3, 4, 4), (3, 5, 2), (3, 2, 5)]),
    Record(
        "linalg.qr qr/modes",
        lambda T, x: [*T.qr(x), *T.linalg.qr(x, "complete"), *T.linalg.qr(x, "r")],
        [fixed(3, 5, 2)],
        errors=((RuntimeError, lambda T, x: T.linalg.qr(x, "raw")),),
    ),
    Record(
        "linalg.pinv pinverse linalg.matrix_rank linalg.cond",
        lambda T, x: [T.linalg.pinv(x), x.mT.pinverse(), T.linalg.matrix_rank(x @ x.mT), T.linalg.cond(x)],
        [normal(3, 6, 2)],
        tolerance=_LOOSE,
    ),
    Record(
        "linalg.pinv",
        lambda T, x: [T.linalg.pinv(x.detach(), 0.9), T.linalg.pinv(x, rcond=1e-6)],
        [fixed(3, 5, 2)],
        tolerance=_LOOSE,
        errors=((TypeError, lambda T, x: T.linalg.pinv(x, 0.1, rtol=0.1)),),
    ),
    Record(
        "linalg.lstsq",
        lambda T, a, b: [
            T.linalg.lstsq(a, b).solution,
            T.linalg.lstsq(a, b[..., 0]).solution,
            *T.linalg.lstsq(a.detach(), b.detach()),
            *T.linalg.lstsq(a.detach(), b.detach(), driver="gelsd"),
        ],
        [normal(3, 6, 2), normal(3, 6, 4)],
        batched=False,
        tolerance=_LOOSE,
        errors=((RuntimeError, lambda T, a, b: T.linalg.lstsq(a, b.mT)),),
    ),
    Record("linalg.matrix_exp matrix_exp", lambda T, x: [T.linalg.matrix_exp(x), (x / 9).matrix_exp()], [SQUARES]),
    Record(
        "linalg.matrix_power matrix_power",
        lambda T, x: [T.linalg.matrix_power(x / 2, 5), x.matrix_power(0), _regular(T, x).matrix_power(-2)],
        [SQUARES],
    ),
    Record(
        "linalg.norm linalg.vector_norm linalg.matrix_norm",
        lambda T, x: [
            T.linalg.norm(x),
            T.linalg.norm(x, 1, axis=1, keepdims=True),
            T.linalg.norm(x, "nuc", (2, 1), True),
            T.linalg.vector_norm(x, 3, (1, 2)),
            *(T.linalg.matrix_norm(x, order) for order in ("fro", 1, -1, 2, -2, math.inf, -math.inf)),
        ],
        [normal(3, 5, 2)],
        tolerance=_LOOSE,
        errors=(
            (RuntimeError, lambda T, x: T.linalg.norm(x, 2)),
            (RuntimeError, lambda T, x: T.linalg.matrix_norm(x, 3)),
        ),
    ),
    Record(
        "linalg.vecdot linalg.cross linalg.multi_dot linalg.matmul",
        lambda T, a, b: [
            T.linalg.vecdot(a, b[0]),
            T.linalg.cross(a, b[:1]),
            T.linalg.multi_dot([a, b.T, b]),
            T.linalg.matmul(a, b.T),
        ],
        [normal(4, 3), normal(5, 3)],
    ),
    Record(
        "special.entr special.ndtr special.expit special.gammaln special.psi",
        lambda T, x: [getattr(T.special, name)(x.abs() + 0.5) for name in ["entr", "ndtr", "expit", "gammaln", "psi"]],
        [normal(3, 19)],
        order=0,
    ),
]
