import math

from tests.ops.harness import Record, booleans, fixed, integers, normal, positive, uniform

X, UNIT = normal(3, 19), uniform(-0.95, 0.95, 3, 19)


def _same(names, *inputs, **options):
    """Several names, or one, for a function of all the inputs."""
    return Record(names, lambda T, *x: [getattr(T, name)(*x) for name in names.split()], list(inputs), **options)


def _spoilt(T, x):
    return T.where(x > 1, math.inf, T.where(x < -1, -math.inf, T.where(x.abs() < 0.2, math.nan, x)))


def _relabelled(T, x):
    y = x * 2
    y.unsqueeze_(1).transpose_(0, 2).squeeze_(1).t_()
    return y.mul_(x), x.detach().clone().unsqueeze_(0)


RECORDS = [
    _same("tan", UNIT),
    _same("asin arcsin", UNIT),
    _same("acos arccos", UNIT),
    _same("atanh arctanh", UNIT),
    _same("atan arctan", X),
    _same("sinh cosh", X),
    _same("asinh arcsinh", X),
    _same("acosh arccosh", uniform(1.1, 9, 3, 19)),
    _same("atan2 arctan2", X, normal(19)),
    _same("hypot", X, normal(19)),
    _same("sinc deg2rad rad2deg", X, tolerance=2e-4),
    _same("log2 log10 exp2", positive(3, 19)),
    _same("logaddexp", X, normal(19)),
    _same("xlogy", X, positive(19)),
    Record("logit", lambda T, x: [T.logit(x), x.logit(0.2)], [uniform(0.05, 0.95, 3, 19)]),
    _same("erfinv", UNIT, tolerance=1e-4),
    _same("lgamma", positive(3, 19), tolerance=1e-2),  # PyTorch's own trigamma is good to nine digits
    _same("digamma", uniform(-2.9, -2.1, 3, 19), order=1, tolerance=1e-2),
    _same("absolute fix sgn negative frac", X),
    _same("multiply divide subtract copysign", X, positive(19)),
    _same("greater greater_equal less less_equal not_equal", integers(0, 3, 3, 19), integers(0, 3, 19)),
    _same("nextafter", X, normal(19), order=0),
    Record(
        "add addcmul addcdiv/value first",
        lambda T, a, b: [
            a.add(0.5, b),
            (a * 1).addcmul_(2, a, b),
            a.detach().clone().addcdiv_(-1, a.detach(), b.detach()),
        ],
        [X, positive(19)],
    ),
    Record(
        "__getitem__/list of indices",
        lambda T, x, i: [x[[slice(None), i]], x[[[0, 1], [2, 3]]]],
        [X, integers(0, 9, 5)],
        batched=False,
        symbolic=False,
    ),
    Record("clip", lambda T, x: T.clip(x, -0.5, 0.5), [X]),
    Record("fmax fmin", lambda T, a, b: [T.fmax(a, b.log()), T.fmin(b.log(), a)], [X, fixed(19)]),
    Record("heaviside", lambda T, a, b: T.heaviside(a.round(), b), [fixed(3, 19), fixed(19)]),
    Record("nan_to_num", lambda T, x: _spoilt(T, x).nan_to_num(1.0, 2.0, -3.0), [X]),
    Record(
        "isposinf isneginf signbit",
        lambda T, x: [_spoilt(T, x).isposinf(), _spoilt(T, x).isneginf(), (x * 0).signbit(), x.long().signbit()],
        [X],
    ),
    Record(
        "bitwise_left_shift bitwise_right_shift",
        lambda T, a, b: [a << b, a >> b, T.bitwise_left_shift(a.int(), 3), T.bitwise_right_shift(a.byte(), 2), 1 << b],
        [integers(-99, 99, 3, 19), integers(0, 70, 19)],
        errors=((RuntimeError, lambda T, a, b: a.float() << b),),
    ),
    Record("where/positions", lambda T, x: T.where(x), [booleans(3, 4)], symbolic=False),
    Record(
        "squeeze_ unsqueeze_ transpose_ t_",
        _relabelled,
        [X],
        symbolic=False,
        errors=((RuntimeError, lambda T, x: x.unsqueeze_(0)),),
    ),
    Record(
        "count_nonzero nansum nanmean",
        lambda T, x: [x.relu().count_nonzero(1), T.count_nonzero(x), x.log().nansum(1), T.nanmean(x.log(), 1, True)],
        [fixed(3, 19)],
    ),
    Record("std_mean", lambda T, x: [*T.std_mean(x, 1), *T.std_mean(x, 1, correction=0, keepdim=True)], [X]),
    Record("aminmax", lambda T, x: [*T.aminmax(x.detach()), *x.detach().aminmax(dim=1)], [X], batched=False),
    Record("mode", lambda T, x: [T.mode(x).values, x.gather(1, x.mode(1, True).indices)], [integers(0, 5, 3, 19)]),
    Record("cov corrcoef", lambda T, x: [T.cov(x), x[0].cov(correction=0), T.corrcoef(x)[0, 1:]], [X], batched=False),
    Record(
        "renorm",
        lambda T, x: x.renorm(2, 0, 4.3),
        [X],
        errors=((RuntimeError, lambda T, x: x[0].renorm(2, 0, 1.0)),),
    ),
    Record(
        "bincount",
        lambda T, i, weights: [T.bincount(i), i.bincount(weights, minlength=12)],
        [integers(0, 9, 19), fixed(19)],
        batched=False,
        symbolic=False,
        errors=((RuntimeError, lambda T, i, weights: T.bincount(i - 9)),),
    ),
    Record("histc", lambda T, x: [T.histc(x, 5), x.histc(4, -1, 1), (x * 0).histc(3)], [fixed(3, 19)], batched=False),
    Record(
        "isin",
        lambda T, a, b: [T.isin(a, b), T.isin(a, 3, invert=True)],
        [integers(0, 9, 3, 19), integers(0, 9, 4)],
    ),
    Record(
        "unique unique_consecutive",
        lambda T, x: [
            T.unique(x),
            *x.unique(return_inverse=True, return_counts=True),
            *x.unique(return_inverse=True, return_counts=True, dim=1),
            *T.unique_consecutive(x, return_inverse=True, return_counts=True),
            x.float().unique_consecutive(dim=1),
        ],
        [integers(0, 3, 2, 19)],
        batched=False,
        symbolic=False,
    ),
    Record(
        "logspace empty empty_like",
        lambda T, x: [T.logspace(-1, 2, 5), T.logspace(0, 3, 4, 2), T.empty(2, 3).fill_(1), T.empty_like(x).zero_()],
        [X],
        order=0,
    ),
    Record(
        "new_full new_ones new_zeros new_empty new_tensor new",
        lambda T, x: [
            x.new_full((2,), 3),
            x.new_ones(x.shape),
            x.new_zeros(size=(2, 3)),
            x.new_empty(2).fill_(4),
            x.new_tensor([1, 2]),
            x.new([3, 4]),
            x.new(x.sum(0).size()).zero_(),
        ],
        [X],
        order=0,
    ),
    Record(
        "tensor as_tensor asarray from_numpy",
        lambda T, x: [
            T.tensor([[1, 2.5]]),
            T.tensor([x[0, 0].detach(), x[1, 1].detach()]),
            T.as_tensor(x) * 2,
            T.asarray([True]),
            T.from_numpy(x.detach().numpy()),
        ],
        [X],
        batched=False,
        symbolic=False,
        errors=((ValueError, lambda T, x: T.tensor([[1], [2, 3]])), (TypeError, lambda T, x: T.tensor(None))),
    ),
    Record(
        "bool byte char short int long half bfloat16 float double type type_as cpu cuda contiguous",
        lambda T, x: [
            *(getattr(x * 9, name)() for name in ["bool", "byte", "char", "short", "int", "long", "half", "double"]),
            x.bfloat16().float(),
            x.type(T.LongTensor),
            x.type("torch.DoubleTensor"),
            x.long().type_as(x).cpu().contiguous(),
        ],
        [positive(3, 19)],
        order=0,
        errors=((TypeError, lambda T, x: x.type("Tensor")), (RuntimeError, lambda T, x: x.cuda())),
    ),
    Record(
        "copy_ fill_ zero_",
        lambda T, a, b: [(a * 1).copy_(b), (a * 1).fill_(2), (a * 1).zero_() + a],
        [X, normal(19)],
        errors=((RuntimeError, lambda T, a, b: (b * 1).copy_(a)), (RuntimeError, lambda T, a, b: (a * 1).fill_(b))),
    ),
    Record(
        "equal allclose",
        lambda T, x: T.tensor([T.equal(x, x * 1), x.equal(x.T), x.equal(-x), T.allclose(x, x + 1e-9), x.allclose(-x)]),
        [X],
        order=0,
        symbolic=False,
    ),
    Record(
        "swapaxes swapdims moveaxis",
        lambda T, x: [T.swapaxes(x, 0, 1), x.swapdims(1, 0), T.moveaxis(x, 0, 1), reversed(x)],
        [X],
    ),
]
