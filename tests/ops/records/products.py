from tests.ops.harness import Record, integers, normal

_MISMATCHES = ((RuntimeError, lambda T, a, b: a @ b[1:]), (RuntimeError, lambda T, a, b: a @ b.double()))


def _matmul(name, a, b, **options):
    return Record(f"matmul/{name}", lambda T, a, b: a @ b, [a, b], **options)


def _conv(name, x, weight, **settings):
    def call(T, x, weight, bias):
        return getattr(T.nn.functional, name.partition("/")[0])(x, weight, bias, **settings)

    errors = ((RuntimeError, lambda T, x, weight, bias: call(T, x[:, 1:], weight, bias)),)
    return Record(name, call, [normal(*x), normal(*weight), normal(weight[0])], errors=errors, tolerance=1e-4)


def _max_pool(name, **settings):
    return Record(f"max_pool2d/{name}", lambda T, x: T.nn.functional.max_pool2d(x, **settings), [normal(2, 11, 9, 8)])


RECORDS = [
    _matmul("matrices", normal(7, 19), normal(19, 33), errors=_MISMATCHES),
    _matmul("blocks", normal(130, 530), normal(530, 270), tolerance=1e-3),
    _matmul("deep", normal(5, 3000), normal(3000, 9), tolerance=1e-3),
    _matmul("broadcast", normal(3, 1, 5, 7), normal(2, 7, 9)),
    _matmul("shared matrix", normal(3, 5, 7), normal(7, 9)),
    _matmul("vector right", normal(3, 5, 19), normal(19)),
    _matmul("vector left", normal(19), normal(3, 19, 5), batched=False),
    _matmul("outer", normal(5, 1), normal(1, 9)),
    _matmul("integers", integers(-9, 9, 5, 7), integers(-9, 9, 7, 3)),
    Record("dot", lambda T, a, b: T.dot(a, b), [normal(19), normal(19)]),
    Record("mm", lambda T, a, b: T.mm(a, b), [normal(3, 5), normal(5, 4)]),
    Record("bmm", lambda T, a, b: T.bmm(a, b), [normal(3, 5, 7), normal(3, 7, 4)]),
    Record(
        "linear",
        lambda T, x, w, b: [T.nn.functional.linear(x, w, b), T.nn.functional.linear(x[:, 0], w[:1], b[:1])],
        [normal(3, 5, 19), normal(21, 19), normal(21)],
        errors=((RuntimeError, lambda T, x, w, b: T.nn.functional.linear(x, w.T, b)),),
    ),
    _conv("conv1d", (2, 3, 11), (5, 3, 4), stride=2, padding=1),
    _conv("conv2d/padded", (2, 3, 9, 8), (19, 3, 3, 3), padding=1),
    _conv("conv2d/strided", (2, 5, 9, 8), (7, 5, 3, 2), stride=(2, 3), padding=(0, 3), dilation=(2, 1)),
    _conv("conv2d/pointwise", (2, 5, 9, 8), (7, 5, 1, 1), stride=2),
    _conv("conv2d/grouped", (2, 6, 7, 6), (9, 2, 2, 3), groups=3, padding="same"),
    _conv("conv2d/depthwise", (2, 9, 7, 6), (9, 1, 3, 3), groups=9, padding=1, stride=2),
    _conv("conv3d", (2, 3, 5, 6, 4), (5, 3, 2, 3, 2), padding=1),
    _max_pool("plain", kernel_size=2),
    _max_pool("overlapping", kernel_size=3, stride=2, padding=1, ceil_mode=True),
    _max_pool("indices", kernel_size=(2, 3), stride=1, dilation=2, return_indices=True),
]
