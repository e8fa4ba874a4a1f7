from tests.ops.harness import Record, booleans, integers, normal, uniform

_BAD_DIMENSION = ((IndexError, lambda T, x: x.sum(3)), (RuntimeError, lambda T, x: x.sum((1, -2))))


def _along(name, *dims, spec=None, **options):
    def call(T, x):
        return [
            getattr(T, name)(x, dim, keepdim=keepdim) for dim, keepdim in zip(dims, [False, True, False], strict=False)
        ]

    return Record(name, call, [spec or normal(3, 5, 19)], **options)


RECORDS = [
    _along("sum", 1, -1, (0, 2), errors=_BAD_DIMENSION),
    _along("mean", 1, -1, (0, 2), errors=((RuntimeError, lambda T, x: x.long().mean()),)),
    _along("prod", 1, -1, spec=uniform(0.5, 1.5, 3, 5, 19)),
    _along("amax", 1, -1, errors=((IndexError, lambda T, x: x[:, :0].amax(1)),)),
    _along("amin", 1, (1, 2)),
    _along("argmax", 1, -1),
    _along("argmin", 1, -1),
    _along("var", 1, (1, 2)),
    _along("std", 1, -1),
    _along("logsumexp", 1, (1, 2)),
    _along("any", 1, -1, spec=booleans(3, 2, 3)),
    _along("all", 1, -1, spec=booleans(3, 2, 3)),
    Record("sum/everything", lambda T, x: [x.sum(), x.mean(), x.max(), x.argmin()], [normal(3, 19)], batched=False),
    Record("sum/many blocks", lambda T, x: [x.sum(0), x.sum(1), x.sum()], [normal(300, 1100)]),
    Record("sum/long rows", lambda T, x: [x.sum(1), x.softmax(1), x.amax(1)], [normal(2, 20_001)]),
    Record("sum/short rows", lambda T, x: [x.sum(0), x.sum(1)], [normal(5000, 2)]),
    Record("sum/integers", lambda T, x: [x.sum(1), (x > 0).sum()], [integers(-99, 99, 3, 19, dtype="int8")]),
    Record("sum_to_size", lambda T, x: x.sum_to_size(5, 1), [normal(3, 5, 19)]),
    Record("max", lambda T, x: x.max(1), [normal(3, 5, 19)]),
    Record("min", lambda T, x: x.min(-1, keepdim=True), [normal(3, 5, 19)]),
    Record("var_mean", lambda T, x: T.var_mean(x, 0, correction=0), [normal(3, 19)], batched=False),
]
