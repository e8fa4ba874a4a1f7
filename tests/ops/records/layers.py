from tests.ops.harness import Record, fixed, integers, normal, positive, uniform


def _function(name, *inputs, errors=(), order=2, batched=True, **settings):
    def call(T, *tensors):
        return getattr(T.nn.functional, name.partition("/")[0])(*tensors, **settings)

    return Record(name, call, list(inputs or [uniform(-7, 7, 3, 19)]), errors=errors, order=order, batched=batched)


def _batch_norm(training):
    def call(T, x, weight, bias):
        mean, variance = (T.linspace(0.5, 2, 5, dtype=x.dtype) for _ in range(2))
        return T.nn.functional.batch_norm(x, mean, variance, weight, bias, training)

    return call


_BAD_LABELS = (
    (IndexError, lambda T, x, labels: T.nn.functional.cross_entropy(x, labels + 19)),
    (ValueError, lambda T, x, labels: T.nn.functional.cross_entropy(x, labels[1:])),
)

RECORDS = [
    *map(_function, ["relu", "relu6", "leaky_relu", "hardtanh", "elu", "silu", "gelu", "softplus"]),
    _function("gelu/tanh", approximate="tanh"),
    _function("softmax", normal(3, 5, 19), dim=-1),
    _function("softmax/middle", normal(3, 5, 19), dim=1),
    _function("log_softmax", normal(3, 19), dim=1),
    _function(
        "mse_loss",
        normal(3, 19),
        normal(3, 19),
        errors=((RuntimeError, lambda T, a, b: T.nn.functional.mse_loss(a[:, :1], b)),),
    ),
    _function("cross_entropy", normal(7, 19), integers(0, 19, 7), errors=_BAD_LABELS),
    _function(
        "cross_entropy/options",
        normal(7, 4),
        integers(0, 4, 7),
        fixed(4, bounds=(1, 2)),
        ignore_index=2,
        label_smoothing=0.1,
        batched=False,
    ),
    _function("cross_entropy/images", normal(2, 5, 3, 4), integers(0, 5, 2, 3, 4), reduction="none"),
    _function("cross_entropy/probabilities", normal(7, 4), uniform(0, 1, 7, 4), reduction="sum", label_smoothing=0.1),
    _function("nll_loss", normal(7, 19), integers(0, 19, 7), reduction="sum"),
    Record("batch_norm/training", _batch_norm(True), [normal(3, 5, 4, 6), positive(5), normal(5)], batched=False),
    Record("batch_norm/evaluation", _batch_norm(False), [normal(3, 5), positive(5), normal(5)], batched=False),
]
