from tests.ops.harness import Record, booleans, integers, normal, uniform

X = [normal(3, 6, 19)]

RECORDS = [
    Record(
        "cumsum",
        lambda T, x: [x.cumsum(0), x.cumsum(1), T.cumsum(x, -1), (x > 0).cumsum(1), x.sum().cumsum(0)],
        X,
        errors=((IndexError, lambda T, x: x.cumsum(3)),),
    ),
    Record("cumsum/wide", lambda T, x: x.cumsum(1), [normal(2, 5, 600)]),
    Record("cumprod", lambda T, x: [x.cumprod(0), x.cumprod(1), x.cumprod(2)], [uniform(0.5, 1.5, 3, 6, 19)]),
    Record("cumprod/zeros", lambda T, x, keep: (x * keep + x - x.detach()).cumprod(1), [normal(9, 4), booleans(9, 4)]),
    Record("cummax cummin", lambda T, x: [*x.cummax(1), *T.cummin(x, -1), *x.round().cummax(2)], X),
    Record("logcumsumexp", lambda T, x: [x.logcumsumexp(1), x.logcumsumexp(-1)], X),
    Record("diff", lambda T, x: [x.diff(), T.diff(x, 2, 1, prepend=x[:, :1] * 2), (x > 0).diff()], X),
    Record(
        "trapezoid trapz",
        lambda T, y, x: [T.trapezoid(y, x, dim=1), T.trapz(y, dx=0.5), T.trapezoid(y, y * y)],
        [*X, normal(6)],
    ),
    Record("sort", lambda T, x: [*x.sort(), *T.sort(x, 1, descending=True), *x.sort(0), *x.sum().sort()], X),
    Record(
        "argsort",
        lambda T, x: [
            T.argsort(x, stable=True),
            x.int().argsort(dim=1, descending=True, stable=True),
            (x > 0).argsort(stable=True),
        ],
        [integers(-3, 3, 3, 6, 40)],
    ),
    Record(
        "topk",
        lambda T, x: [*x.topk(3), *T.topk(x, 2, 1, largest=False), *x.topk(0)],
        X,
        errors=((RuntimeError, lambda T, x: x.topk(20)),),
    ),
    Record("topk/long rows", lambda T, x: [*x.topk(5), *x.topk(70), *x.sort()], [normal(3, 1000)]),
    Record(
        "kthvalue",
        lambda T, x: [*x.kthvalue(3), *x.kthvalue(6, 1, True)],
        X,
        errors=((RuntimeError, lambda T, x: x.kthvalue(0)),),
    ),
    Record("median", lambda T, x: [x.median(), *x.median(1), *T.median(x, -1, keepdim=True)], X, batched=False),
    Record(
        "quantile",
        lambda T, x: [
            x.quantile(0.3),
            T.quantile(x, x.new_tensor([0, 0.35, 1]), 1, keepdim=True),
            *(x.quantile(0.52, -1, interpolation=way) for way in ("lower", "higher", "nearest", "midpoint")),
        ],
        X,
        batched=False,
        errors=((RuntimeError, lambda T, x: x.quantile(1.5)),),
    ),
    Record(
        "searchsorted bucketize",
        lambda T, values, edges: [
            T.searchsorted(edges.sort().values, values),
            T.searchsorted(edges, values, side="right", sorter=edges.argsort(), out_int32=True),
            T.bucketize(values, T.arange(0, 9, 2), right=True),
            T.searchsorted(T.arange(5.0), 2.5),
        ],
        [integers(0, 9, 3, 19), integers(0, 9, 3, 6)],
        errors=((RuntimeError, lambda T, values, edges: T.searchsorted(edges[1:], values)),),
    ),
]
