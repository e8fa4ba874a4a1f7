from tests.ops.harness import Record, booleans, integers, normal, uniform

X = normal(3, 5, 7)


def _distinct(T, scores, dim, count):
    return scores.argsort(dim).narrow(dim, 0, count)


def _reducing(reduce):
    def call(T, x, i, values):
        return [x.scatter_reduce(1, i, values, reduce, include_self=keep) for keep in (True, False)]

    inputs = [uniform(0.5, 1.5, 3, 5, 7), integers(0, 4, 3, 9, 7), uniform(0.5, 1.5, 3, 9, 7)]
    errors = ((RuntimeError, lambda T, x, i, values: x.scatter_reduce(1, i, values, "median")),)
    return Record(f"scatter_reduce/{reduce}", call, inputs, errors=errors)


def _in_place(T, x, i, values):
    rows = i[0, :, 0] if len(i) else i.new_zeros(4)
    tracked = [
        (x * 1).scatter_add_(1, i, values),
        (x * 1).index_add_(1, rows, values, alpha=2),
        (x * 1).index_fill_(1, rows, 3.0),
    ]
    x, values = x.detach(), values.detach()
    plain = [
        x.clone().scatter_add_(1, i, values),
        x.transpose(1, 2).clone().transpose(1, 2).scatter_(1, i, 2.0),
        x.clone().index_add_(1, rows, values),
        x.clone().index_copy_(1, rows[:1], values[:, :1]),
    ]
    return tracked + plain


RECORDS = [
    Record(
        "gather",
        lambda T, x, i: [x.gather(1, i), T.gather(x, -1, i[:, :2]), x.gather(1, i[:, :, :1].expand(-1, -1, 7))],
        [X, integers(0, 5, 3, 9, 6)],
        errors=(
            (RuntimeError, lambda T, x, i: x.gather(1, i + 5)),
            (RuntimeError, lambda T, x, i: x.gather(1, i - 5)),
            (RuntimeError, lambda T, x, i: x.gather(2, i)),
            (RuntimeError, lambda T, x, i: x.gather(1, i[0])),
            (RuntimeError, lambda T, x, i: x.gather(1, i.float())),
        ),
    ),
    Record(
        "gather/many rows",
        lambda T, x, i: [x.gather(1, i), x.T.gather(0, i.T), x.gather(1, i[:, :1])],
        [normal(150, 130), integers(0, 130, 150, 200)],
    ),
    Record(
        "take_along_dim take",
        lambda T, x, i: [T.take_along_dim(x, i, 1), T.take_along_dim(x, i), x.take(i - 2)],
        [X, integers(0, 5, 1, 9, 7)],
        batched=False,
    ),
    Record(
        "scatter",
        lambda T, x, scores, values: [
            x.scatter(1, _distinct(T, scores, 1, 2), values[:, :2]),
            T.scatter(x, 2, _distinct(T, scores, 2, 3), 1.5),
        ],
        [X, X, X],
        errors=(
            (RuntimeError, lambda T, x, scores, values: x.scatter(1, scores.argsort(1), values[:, :2])),
            (RuntimeError, lambda T, x, scores, values: x.scatter(1, scores.argsort(1), values.double())),
            (RuntimeError, lambda T, x, scores, values: x.scatter(1, scores.argsort(2), values)),
        ),
    ),
    Record(
        "scatter_add",
        lambda T, x, i, values: [
            x.scatter_add(1, i, values),
            x.scatter_add(1, i[:, :, :1].expand(-1, -1, 70), values),
            x.scatter_add(2, i[:, :4], values[:, :4]),
            (x * 9).long().scatter_add(1, i[:, :2, :3], i),
        ],
        [normal(3, 5, 70), integers(0, 5, 3, 9, 70), normal(3, 9, 70)],
    ),
    *map(_reducing, ["sum", "prod", "mean", "amax", "amin"]),
    Record(
        "scatter_reduce/zeros",
        lambda T, x, i, values: x.scatter_reduce(1, i, values * (values > -0.5), "prod"),
        [X, integers(0, 4, 3, 9, 7), normal(3, 9, 7)],
        order=1,
    ),
    Record(
        "index_add index_fill",
        lambda T, x, i, values: [x.index_add(1, i, values, alpha=0.5), x.index_fill(2, i - 2, 4.0)],
        [X, integers(0, 5, 9), normal(3, 9, 7)],
        errors=(
            (IndexError, lambda T, x, i, values: x.index_add(1, i + 5, values)),
            (RuntimeError, lambda T, x, i, values: x.index_add(1, i, values[:, 1:])),
        ),
    ),
    Record("index_copy", lambda T, x, values: x.index_copy(1, T.tensor([4, 0]), values), [X, normal(3, 2, 7)]),
    Record(
        "scatter_ scatter_add_ index_add_ index_copy_ index_fill_",
        _in_place,
        [X, integers(0, 5, 3, 4, 7), normal(3, 4, 7)],
        batched=False,
        symbolic=False,
    ),
    Record(
        "index_put index_put_",
        lambda T, x, i, j, values: [x.index_put((i, j), values, True), (x * 1).index_put_((i[:1],), values[0])],
        [X, integers(0, 3, 9), integers(0, 5, 9), normal(9, 7)],
        batched=False,
    ),
    Record(
        "masked_select argwhere",
        lambda T, x, mask: [T.masked_select(x, mask), mask.argwhere()],
        [X, booleans(5, 1)],
        symbolic=False,
        errors=((RuntimeError, lambda T, x, mask: x.masked_select(mask.long())),),
    ),
    Record(
        "masked_scatter",
        lambda T, x, mask, source: x.masked_scatter(mask, source),
        [X, booleans(5, 7), normal(11, 11)],
        errors=((RuntimeError, lambda T, x, mask, source: x.masked_scatter(mask, source[0])),),
    ),
]
