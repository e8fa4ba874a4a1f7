import math

from tests.ops.harness import Record, normal


def _einsum(equation, *shapes, **options):
    inputs = [normal(*shape) for shape in shapes]
    return Record(f"einsum/{equation}", lambda T, *tensors: T.einsum(equation, *tensors), inputs, **options)


_BAD_EQUATIONS = tuple(
    (RuntimeError, lambda T, a, b, equation=equation: T.einsum(equation, a, b))
    for equation in ["ij,jk", "bij", "bij,bjk->bz", "bij,bjk->bb", "bij,bik", "bi1,b1k", "bii,bjk"]
)

RECORDS = [
    _einsum("bij,bjk->bik", (3, 4, 5), (3, 5, 6), errors=_BAD_EQUATIONS),
    _einsum("b h i d, b h j d -> b j h i", (3, 2, 4, 5), (3, 2, 6, 5)),
    _einsum("...ij,...j", (3, 2, 4, 5), (1, 5)),
    _einsum("bi,oij,bj->bo", (3, 4), (2, 4, 5), (3, 5)),
    _einsum("bii,bj->jb", (3, 4, 4), (3, 1)),
    _einsum("bi,bi->b", (3, 1), (3, 5)),
    _einsum("i,j", (3,), (4,)),
    _einsum("ba", (3, 4)),
    Record(
        "tensordot inner",
        lambda T, a, b: [T.tensordot(a, b), T.tensordot(a, b, ([2], [1])), T.tensordot(a, b, 0), T.inner(a, b[..., 0])],
        [normal(3, 4, 5), normal(4, 5, 2)],
        errors=((RuntimeError, lambda T, a, b: T.tensordot(a, b, 1)),),
    ),
    Record(
        "outer ger kron",
        lambda T, a, b: [T.outer(a, b), a.ger(b), T.kron(a.outer(b), b)],
        [normal(3), normal(4)],
        errors=((RuntimeError, lambda T, a, b: T.outer(a[None], b)),),
    ),
    Record(
        "addmm addmv mv baddbmm",
        lambda T, a, b, c: [
            T.addmm(c, a, b),
            T.addmm(c, a, b, beta=0.5, alpha=2),
            T.addmv(c[0], a, b[:, 0]),
            a.mv(b[:, 1]),
            T.baddbmm(c * math.nan, a[None], b[None], beta=0).detach(),
            T.baddbmm(c, a[None], b[None], alpha=3),
        ],
        [normal(3, 4), normal(4, 5), normal(5)],
        batched=False,
        errors=((RuntimeError, lambda T, a, b, c: T.addmm(c.expand(2, 1, 5), a, b)),),
    ),
    Record(
        "cross",
        lambda T, a, b: T.cross(a, b, dim=-1),
        [normal(4, 3), normal(1, 3)],
        errors=((RuntimeError, lambda T, a, b: T.cross(a, b, dim=0)),),
    ),
    Record(
        "norm dist",
        lambda T, x: [
            x.norm(),
            T.norm(x, dim=1, keepdim=True),
            T.dist(x, x * x),
            *(x.norm(p, (1, 2)) for p in (1, 3, 0.5, math.inf, -math.inf, "fro")),
            x.detach().relu().norm(0, 2),
        ],
        [normal(3, 4, 5)],
        tolerance=1e-4,
        errors=((RuntimeError, lambda T, x: x.long().norm()),),
    ),
    Record(
        "cdist",
        lambda T, a, b: [T.cdist(a, b), T.cdist(a, b, 1), T.cdist(a, a)],
        [normal(3, 4, 5), normal(6, 5)],
        order=1,
        errors=((RuntimeError, lambda T, a, b: T.cdist(a, b.T)),),
    ),
]
