from tests.ops.harness import Record, booleans, integers, normal

X = [normal(3, 4, 10)]


def _assigned(subscript):
    def call(T, x, values, *indices):
        result = x * 1
        result[subscript(*indices)] = values
        return result

    return call


def _assigned_without_history(T, x, i):
    results = [x.detach().clone() for _ in range(4)]
    results[0][:, i] = 2.0
    results[1].transpose(1, 2)[:, i, i] = x.detach()[None, :, :1, 0]
    results[2][:, [1, 0]] = results[2][:, :2].clone()
    results[3].index_put_((i % 1,), x.detach()[:1], accumulate=True)
    return results


def _written_through_views(T, x):
    base = x * 2
    earlier = base.transpose(1, 2)[:, 1:]
    base[:, 1].mul_(x[:, 2])
    base += 1
    return base, earlier * 1


RECORDS = [
    Record(
        "reshape", lambda T, x: x.reshape(x.shape[0], 2, 20), X, errors=((RuntimeError, lambda T, x: x.reshape(7, -1)),)
    ),
    Record("view view_as reshape_as", lambda T, x: x.contiguous().view(-1, 5).view_as(x).reshape_as(x), X),
    Record("permute", lambda T, x: x.permute(2, 0, 1), X, errors=((RuntimeError, lambda T, x: x.permute(0, 0, 1)),)),
    Record("transpose t", lambda T, x: [x.transpose(0, -1), x[:, 0].t(), x.mT], X),
    Record("movedim", lambda T, x: T.movedim(x, (0, 1), (2, 0)), X),
    Record("flatten unflatten", lambda T, x: [x.flatten(), x.flatten(1), x.unflatten(2, (2, 5))], X),
    Record("squeeze unsqueeze", lambda T, x: x.unsqueeze(-2).unsqueeze(0).squeeze(3), X),
    Record(
        "expand expand_as broadcast_to",
        lambda T, x: [x[:, :1].expand(2, -1, 7, -1), x[:, :1].expand_as(x), T.broadcast_to(x[:, :, :1], x.shape)],
        X,
        errors=((RuntimeError, lambda T, x: x.expand(3, 8, 10)),),
    ),
    Record(
        "narrow select",
        lambda T, x: [x.narrow(2, -4, 3), x.select(1, -1)],
        X,
        errors=((IndexError, lambda T, x: x.narrow(1, 2, 3)),),
    ),
    Record("detach", lambda T, x: x.detach() * x, X),
    Record(
        "split",
        lambda T, x: x.split([3, 7], 2)[1:] + x.split(3, 1),
        X,
        errors=((RuntimeError, lambda T, x: x.split([1, 1], 1)),),
    ),
    Record("chunk unbind", lambda T, x: x.chunk(3, 2) + x.unbind(1), X),
    Record(
        "cat",
        lambda T, a, b: [T.cat([a, b, a], 1), T.cat([a, a])],
        [normal(3, 4, 10), normal(3, 2, 10)],
        errors=((RuntimeError, lambda T, a, b: T.cat([a, b], 2)),),
    ),
    Record("stack", lambda T, x: T.stack([x, x * x], -1), X, errors=((RuntimeError, lambda T, x: T.stack([x, x[0]])),)),
    Record(
        "__getitem__/basic",
        lambda T, x: [x[1:], x[:, -1, None, 1:9:3], x[..., 2], x[:, 3:1]],
        X,
        errors=(
            (IndexError, lambda T, x: x[3]),
            (IndexError, lambda T, x: x[0, 0, 0, 0]),
            (ValueError, lambda T, x: x[::-1]),
        ),
    ),
    Record(
        "__getitem__/tensors",
        lambda T, x, i, j: [x[:, i], x[:, i, j], x[:, 0, j], x[:, [1, 1, 0]]],
        [*X, integers(-4, 4, 5, 1), integers(-10, 10, 6)],
        errors=((IndexError, lambda T, x, i, j: x[:, i + 9]), (IndexError, lambda T, x, i, j: x[i.float()])),
    ),
    Record("__getitem__/apart", lambda T, x, i: x[i, :, i], [*X, integers(0, 3, 7)], batched=False),
    Record("__getitem__/mask", lambda T, x, m: [x[:, m], x[x > 0]], [*X, booleans(4)], symbolic=False),
    Record("__setitem__/slice", _assigned(lambda: (slice(None), slice(1, 3))), [*X, normal(10)]),
    Record("__setitem__/tensor", _assigned(lambda: (slice(None), [3, 0])), [*X, normal(2, 10)]),
    Record("__setitem__/mask", _assigned(lambda mask: mask), [*X, normal(), booleans(3, 4)]),
    Record("__setitem__/no history", _assigned_without_history, [*X, integers(0, 4, 7)], order=0, batched=False),
    Record("mul_/views", _written_through_views, X),
    Record(
        "index_select",
        lambda T, x, i: x.index_select(2, i),
        [*X, integers(0, 10, 13)],
        errors=((IndexError, lambda T, x, i: x.index_select(1, i - 20)),),
    ),
    Record("nonzero", lambda T, x: x.nonzero(), [booleans(3, 4)], symbolic=False),
    Record(
        "arange linspace eye",
        lambda T, x: [T.arange(x.shape[0]), T.arange(1, 2, 0.3), T.arange(9, 0, -2), T.linspace(-1, 1, 7), T.eye(2, 3)],
        X,
        order=0,
    ),
    Record(
        "zeros ones full zeros_like ones_like full_like",
        lambda T, x: [T.zeros(2), T.ones(x.shape), T.full((2,), 7), T.zeros_like(x), T.ones_like(x), T.full_like(x, 3)],
        X,
        order=0,
    ),
]
