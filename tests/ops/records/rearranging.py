from tests.ops.harness import Record, integers, normal

X = [normal(3, 4, 10)]


def _written_diagonals(T, x):
    first, second = x * 2, x[0] * 2
    first.diagonal(1, 1, 2).mul_(x[:, :, 0])
    return first, second.fill_diagonal_(5.0)


RECORDS = [
    Record(
        "flip flipud fliplr rot90",
        lambda T, x: [x.flip(0, 2), T.flip(x, dims=[1]), x.flipud(), x.fliplr(), x.rot90(1, (1, 2)), x.rot90(-1)],
        X,
        errors=((RuntimeError, lambda T, x: x.flip(1, 1)),),
    ),
    Record(
        "roll",
        lambda T, x: [x.roll(1, 0), T.roll(x, (-13, 2), (2, 1)), x.roll(5), x.roll(0, 1)],
        X,
        errors=((RuntimeError, lambda T, x: x.roll((1, 2), 1)),),
    ),
    Record(
        "repeat tile",
        lambda T, x: [x.repeat(2, 1, 3), x.repeat((2, 1, 1, 1)), T.tile(x, (2,)), x.tile(1, 0, 1)],
        X,
        errors=((RuntimeError, lambda T, x: x.repeat(2)), (RuntimeError, lambda T, x: x.repeat(1, 1, -1))),
    ),
    Record("repeat_interleave", lambda T, x: [x.repeat_interleave(2), T.repeat_interleave(x, 3, dim=1)], X),
    Record(
        "repeat_interleave/counts",
        lambda T, x, counts: [x.repeat_interleave(counts, 1), T.repeat_interleave(counts)],
        [*X, integers(0, 4, 4)],
        symbolic=False,
        errors=((RuntimeError, lambda T, x, counts: x.repeat_interleave(counts, 2)),),
    ),
    Record(
        "hstack vstack row_stack dstack column_stack concat concatenate ravel",
        lambda T, x: [
            join([part, part * 2])
            for join in (T.hstack, T.vstack, T.row_stack, T.dstack, T.column_stack, T.concat, T.concatenate)
            for part in (x, x[0], x[0].T.ravel())
        ],
        X,
        batched=False,
    ),
    Record(
        "atleast_1d atleast_2d atleast_3d",
        lambda T, x: [T.atleast_1d(x.sum()), *T.atleast_2d(x.sum(), x[:, 0, 0]), *T.atleast_3d([x[:, 0], x[:, 0, 0]])],
        X,
    ),
    Record(
        "tensor_split hsplit vsplit",
        lambda T, x: [*x.tensor_split(4, 2), *x.hsplit(2), *x.vsplit([1]), *T.tensor_split(x, [1, 3, 9], 1)],
        X,
    ),
    Record(
        "broadcast_tensors broadcast_shapes",
        lambda T, x: [
            *T.broadcast_tensors(x[:, :1], x[..., :1]),
            x.new_ones(T.broadcast_shapes(x.shape, (2, 1, 1, 1))),
        ],
        X,
    ),
    Record(
        "meshgrid cartesian_prod",
        lambda T, a, b: [
            *T.meshgrid(a, b, a, indexing="xy"),
            *T.meshgrid([a, b], indexing="ij"),
            T.cartesian_prod(a, b),
        ],
        [normal(3), normal(4)],
        errors=((RuntimeError, lambda T, a, b: T.meshgrid(a, b, indexing="yx")),),
    ),
    Record(
        "tril triu",
        lambda T, x: [x.tril(), T.triu(x, 2), x.tril(diagonal=-1), (x > 0).triu(), (x * 1).triu_(1)],
        X,
        errors=((RuntimeError, lambda T, x: x[0, 0].tril()),),
    ),
    Record("tril_indices triu_indices", lambda T, x: [T.tril_indices(3, 4), T.triu_indices(4, 3, 1), x * 1], X),
    Record(
        "diagonal",
        lambda T, x: [x.diagonal(), x.diagonal(2, 1, 2), T.diagonal(x, -1, 2, 1), x.diagonal(50, -1, -2)],
        X,
        errors=((RuntimeError, lambda T, x: x.diagonal(0, 1, -2)),),
    ),
    Record("fill_diagonal_", _written_diagonals, X, batched=False),
    Record(
        "diag diag_embed trace",
        lambda T, x: [x.diag(), x[:, 0].diag(-1), T.diag(x, 2), x.diag_embed(), x.diag_embed(1, 0, 2), x.trace()],
        [normal(3, 4)],
        errors=((RuntimeError, lambda T, x: x[None].diag()), (RuntimeError, lambda T, x: x[0].trace())),
    ),
    Record("block_diag", lambda T, a, b: T.block_diag(a, b, a), [normal(3, 4), normal(2)]),
    Record(
        "unfold",
        lambda T, x: [x.unfold(2, 4, 3), x.unfold(1, 2, 1).unfold(2, 5, 5)],
        X,
        errors=((RuntimeError, lambda T, x: x.unfold(1, 5, 1)),),
    ),
    Record(
        "as_strided",
        lambda T, x: [x.contiguous().as_strided((5, 3), (2, 1)), T.as_strided(x.contiguous(), (2, 4), (0, 11), 7)],
        X,
        batched=False,
        errors=((RuntimeError, lambda T, x: x.as_strided((11, 11), (11, 1))),),
    ),
]
