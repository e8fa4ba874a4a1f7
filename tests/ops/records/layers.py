from tests.ops.harness import Record, booleans, fixed, integers, normal, positive, uniform


def _function(name, *inputs, refuses=(), order=2, batched=True, symbolic=True, **settings):
    """A use of `nn.functional`. `refuses` pairs an exception type with the changed settings that must raise it."""

    def calling(changes):
        return lambda T, *tensors: getattr(T.nn.functional, name.partition("/")[0])(*tensors, **(settings | changes))

    errors = tuple((error, change if callable(change) else calling(change)) for error, change in refuses)
    return Record(name, calling({}), list(inputs or [uniform(-7, 7, 3, 19)]), order, batched, symbolic, errors)


def _signed(name):
    """A loss whose last input is a target of 1 or -1."""
    return lambda T, *tensors: getattr(T.nn.functional, name)(*tensors[:-1], tensors[-1].sign(), reduction="none")


def _in_place(name):
    return Record(name, lambda T, x: getattr(T.nn.functional, name)(x * 1.5), [normal(3, 19)])


def _batch_norm(training):
    def call(T, x, weight, bias):
        mean, variance = (T.linspace(0.5, 2, 5, dtype=x.dtype) for _ in range(2))
        return T.nn.functional.batch_norm(x, mean, variance, weight, bias, training)

    return call


_BAD_LABELS = (
    (IndexError, lambda T, x, labels: T.nn.functional.cross_entropy(x, labels + 19)),
    (ValueError, lambda T, x, labels: T.nn.functional.cross_entropy(x, labels[1:])),
)


def _bagged(mode):
    return lambda T, indices, weight: T.nn.functional.embedding_bag(indices, weight, T.tensor([0, 2, 2, 6]), mode=mode)


def _unpooled(T, x):
    return T.nn.functional.max_unpool2d(*T.nn.functional.max_pool2d(x, 2, return_indices=True), 2, output_size=(7, 10))


def _one_hot(T, labels):
    return T.nn.functional.one_hot(labels, 4)


_PAIR = normal(3, 19), normal(3, 19)
_ENLARGED = ((RuntimeError, lambda T, a, b: T.nn.functional.mse_loss(a[:, :1], b)),)
_LINE, _PLANE, _VOLUME = normal(2, 3, 11), normal(2, 3, 7, 10), normal(2, 3, 5, 4, 7)
_HEADS = normal(2, 3, 5, 8), normal(2, 3, 7, 8), normal(2, 3, 7, 4)
_ATTENTION = "scaled_dot_product_attention"

_ACTIVATIONS = [
    *map(_function, ["relu", "relu6", "leaky_relu", "hardtanh", "elu", "silu", "gelu", "softplus", "selu", "mish"]),
    *map(_function, ["softsign", "logsigmoid", "tanhshrink", "hardshrink", "softshrink", "hardswish"]),
    *map(_in_place, ["relu_", "elu_", "hardtanh_", "leaky_relu_", "selu_"]),
    _function("hardsigmoid", order=0),  # PyTorch's float64 gradient is a sixth in float32; hardswish covers ours
    _function("celu", alpha=0.5),
    _function("threshold", threshold=1.0, value=-2.0),
    _function("prelu", _LINE, normal(3), refuses=[(RuntimeError, lambda T, x, w: T.nn.functional.prelu(x, w[1:]))]),
    _function("glu", normal(3, 6, 5), dim=1, refuses=[(RuntimeError, {"dim": 2})]),
    _function("gelu/tanh", approximate="tanh"),
    _function("softmax", normal(3, 5, 19), dim=-1),
    _function("softmax/middle", normal(3, 5, 19), dim=1),
    _function("log_softmax", normal(3, 19), dim=1),
    _function("softmin", normal(3, 19), dim=1),
    Record(  # what is random is tested in tests/nn
        "gumbel_softmax", lambda T, x: T.nn.functional.gumbel_softmax(x, hard=True).sum(1), [normal(3, 19)], order=0
    ),
    _function("dropout", p=1.0, refuses=[(ValueError, {"p": 1.5})]),
    _function("dropout1d", _LINE, p=1.0),
    _function("dropout2d", _PLANE, p=1.0),
    _function("dropout3d", _VOLUME, p=1.0),
    _function("alpha_dropout", p=1.0, training=True),
]

_LOSSES = [
    _function("mse_loss", *_PAIR, refuses=_ENLARGED),
    _function("l1_loss", *_PAIR, refuses=[(ValueError, {"reduction": "total"})]),
    _function("huber_loss", *_PAIR, delta=0.7, refuses=[(RuntimeError, {"delta": 0})]),
    _function("smooth_l1_loss", *_PAIR, beta=0.7, reduction="none"),
    _function(
        "binary_cross_entropy", uniform(0.1, 0.9, 3, 19), fixed(3, 19, bounds=(0, 1)), fixed(19),
        refuses=[
            (RuntimeError, lambda T, p, t, w: T.nn.functional.binary_cross_entropy(p + 1, t)),
            (ValueError, lambda T, p, t, w: T.nn.functional.binary_cross_entropy(p[:, :1], t)),
        ],
    ),
    Record(
        "binary_cross_entropy_with_logits",
        lambda T, x, t, w, pos: T.nn.functional.binary_cross_entropy_with_logits(x, t, w, pos_weight=pos),
        [uniform(-9, 9, 3, 19), uniform(0, 1, 3, 19), fixed(19), fixed(19, bounds=(1, 3))],
    ),
    _function("kl_div", normal(3, 19), positive(3, 19), reduction="batchmean"),
    _function("kl_div/logarithms", *_PAIR, reduction="sum", log_target=True),
    _function("gaussian_nll_loss", *_PAIR, positive(3), full=True, eps=0.5),
    _function("poisson_nll_loss", normal(3, 19), fixed(3, 19, bounds=(0, 4)), full=True),
    _function("triplet_margin_loss", *_PAIR, normal(3, 19), swap=True),
    Record("soft_margin_loss", _signed("soft_margin_loss"), [normal(3, 19), fixed(3, 19)]),
    Record("hinge_embedding_loss", _signed("hinge_embedding_loss"), [normal(3, 19), fixed(3, 19)]),
    Record("margin_ranking_loss", _signed("margin_ranking_loss"), [*_PAIR, fixed(3, 19)]),
    Record("cosine_embedding_loss", _signed("cosine_embedding_loss"), [normal(9, 4), normal(9, 4), fixed(9)]),
    _function("cross_entropy", normal(7, 19), integers(0, 19, 7), refuses=_BAD_LABELS),
    _function(
        "cross_entropy/options", normal(7, 4), integers(0, 4, 7), fixed(4, bounds=(1, 2)),
        ignore_index=2, label_smoothing=0.1, batched=False,
    ),
    _function("cross_entropy/images", normal(2, 5, 3, 4), integers(0, 5, 2, 3, 4), reduction="none"),
    _function("cross_entropy/probabilities", normal(7, 4), uniform(0, 1, 7, 4), reduction="sum", label_smoothing=0.1),
    _function("nll_loss", normal(7, 19), integers(0, 19, 7), reduction="sum"),
]  # fmt: skip

_NORMS = [
    Record("batch_norm/training", _batch_norm(True), [normal(3, 5, 4, 6), positive(5), normal(5)], batched=False),
    Record("batch_norm/evaluation", _batch_norm(False), [normal(3, 5), positive(5), normal(5)], batched=False),
    Record(
        "layer_norm", lambda T, x, w, b: T.nn.functional.layer_norm(x, (3, 11), w, b),
        [_LINE, normal(3, 11), normal(3, 11)],
        errors=((RuntimeError, lambda T, x, w, b: T.nn.functional.layer_norm(x, (11,), w, b)),),
    ),
    _function("layer_norm/plain", normalized_shape=(19,), refuses=[(RuntimeError, {"normalized_shape": (3,)})]),
    Record("rms_norm", lambda T, x, w: T.nn.functional.rms_norm(x, (11,), w), [_LINE, normal(11)]),
    Record(
        "group_norm", lambda T, x, w, b: T.nn.functional.group_norm(x, 2, w, b), [normal(3, 6, 4, 5), *[normal(6)] * 2],
        batched=False, errors=((RuntimeError, lambda T, x, w, b: T.nn.functional.group_norm(x, 4)),),
    ),
    _function("group_norm/rows", normal(3, 12), num_groups=2, batched=False),
    _function("instance_norm", _PLANE, batched=False),
    _function("local_response_norm", normal(2, 7, 3), size=4, alpha=0.5),
    _function("normalize", _LINE),
    _function("cosine_similarity", normal(3, 1, 19), normal(4, 19), dim=-1),
    _function("pairwise_distance", *_PAIR, p=3),
]  # fmt: skip

_IMAGES = [
    _function("max_pool1d", _LINE, kernel_size=3, stride=2, padding=1, dilation=2, return_indices=True),
    _function("max_pool3d", _VOLUME, kernel_size=(2, 3, 3), stride=2, padding=1, ceil_mode=True, return_indices=True),
    _function("avg_pool1d", _LINE, kernel_size=4, stride=3, padding=2, ceil_mode=True),
    _function("avg_pool2d", _PLANE, kernel_size=2, refuses=[(RuntimeError, {"kernel_size": 8})]),
    _function("avg_pool2d/padded", _PLANE, kernel_size=3, stride=(2, 1), padding=1, count_include_pad=False),
    _function("avg_pool3d", _VOLUME, kernel_size=2, ceil_mode=True, divisor_override=3),
    _function("adaptive_avg_pool1d", _LINE, output_size=15),
    _function("adaptive_avg_pool2d", _PLANE, output_size=1, refuses=[(RuntimeError, {"output_size": (1, 2, 3)})]),
    _function("adaptive_avg_pool2d/tiles", _PLANE, output_size=(1, 5)),
    _function("adaptive_avg_pool3d", _VOLUME, output_size=(3, None, 2)),
    _function("adaptive_max_pool1d", _LINE, output_size=1),
    _function("adaptive_max_pool2d", _PLANE, output_size=(3, 4), return_indices=True),
    _function("adaptive_max_pool3d", _VOLUME, output_size=2, return_indices=True),
    _function("pad", _PLANE, pad=(1, 2, -1, 3, 1, 0), refuses=[(RuntimeError, {"pad": (1, 2, 3)})]),
    _function("pad/value", _PLANE, pad=(2, -3, 0, 1), value=-2.5, refuses=[(RuntimeError, {"pad": (-6, -6)})]),
    _function("pad/reflect", _PLANE, pad=(3, 9, 2, -1), mode="reflect", refuses=[(RuntimeError, {"pad": (10, 0)})]),
    _function("pad/replicate", _VOLUME, pad=(3, 9, 2, 0, -1, 1), mode="replicate"),
    _function("pad/circular", _PLANE, pad=(3, 10, 2, -1), mode="circular"),
    _function("unfold", _PLANE, kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=2),
    _function(
        "fold", normal(2, 12, 20), output_size=(7, 10), kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=2,
        refuses=[(RuntimeError, {"stride": 1})],
    ),
    _function("interpolate", _PLANE, scale_factor=2, refuses=[(ValueError, {"size": 3})]),
    _function("interpolate/nearest-exact", _VOLUME, size=(3, 9, 4), mode="nearest-exact"),
    _function("interpolate/linear", _LINE, scale_factor=1.7, mode="linear"),
    _function("interpolate/bilinear", _PLANE, size=(12, 6), mode="bilinear", align_corners=True),
    _function("interpolate/bicubic", _PLANE, size=(12, 6), mode="bicubic"),
    _function("interpolate/trilinear", _VOLUME, scale_factor=1.5, mode="trilinear", recompute_scale_factor=True),
    _function("interpolate/antialias", _PLANE, size=(9, 3), mode="bicubic", antialias=True),
    _function("upsample", _PLANE, size=3),
    _function("interpolate/area", _PLANE, size=(3, 4), mode="area"),
    _function("pixel_shuffle", normal(2, 8, 3, 5), upscale_factor=2, batched=False),  # PyTorch's empty gradient fails
    _function("grid_sample", _PLANE, uniform(-2, 2, 2, 4, 3, 2), order=1, refuses=[(ValueError, {"mode": "cubic"})]),
    _function("grid_sample/reflected", _VOLUME, uniform(-4, 4, 2, 3, 4, 3, 3), padding_mode="reflection", order=1),
    _function(
        "grid_sample/nearest", _PLANE, fixed(2, 4, 3, 2),
        mode="nearest", padding_mode="border", align_corners=True, order=1,
    ),
    _function("affine_grid", normal(2, 2, 3), size=(2, 1, 4, 5), align_corners=False, batched=False),
    _function("affine_grid/volume", normal(2, 3, 4), size=(2, 1, 4, 1, 5), align_corners=True, batched=False),
    Record("max_unpool2d", _unpooled, [_PLANE]),
    _function("pixel_unshuffle", normal(2, 3, 4, 6), downscale_factor=2, batched=False),
    _function("conv_transpose1d", _LINE, normal(3, 4, 3), dilation=3, output_padding=2),
    _function(
        "conv_transpose2d", normal(2, 4, 3, 5), normal(4, 3, 3, 2), normal(6),
        stride=(2, 3), padding=(1, 0), output_padding=1, groups=2,
        refuses=[(RuntimeError, {"output_padding": 3}), (RuntimeError, {"groups": 3}), (RuntimeError, {"padding": 9})],
    ),
    _function("conv_transpose3d", _VOLUME, normal(3, 4, 2, 2, 2), stride=2, padding=2),
]  # fmt: skip

_SEQUENCES = [
    _function(
        "embedding", integers(0, 5, 3, 7), normal(5, 19),
        refuses=[(IndexError, lambda T, i, w: T.nn.functional.embedding(i - 5, w)), (IndexError, {"padding_idx": 5})],
    ),
    _function("embedding/options", integers(0, 5, 9), normal(5, 3), padding_idx=-2, scale_grad_by_freq=True),
    _function("embedding_bag", integers(0, 5, 3, 7), normal(5, 19), padding_idx=1, order=1, batched=False),
    Record("embedding_bag/sum", _bagged("sum"), [integers(0, 5, 7), normal(5, 3)], order=1, batched=False),
    Record("embedding_bag/max", _bagged("max"), [integers(0, 5, 7), normal(5, 3)], order=1, batched=False),
    _function("bilinear", normal(3, 4), normal(3, 5), normal(2, 4, 5), normal(2)),
    Record("one_hot", _one_hot, [integers(0, 4, 3, 5)], errors=((IndexError, lambda T, i: _one_hot(T, i + 4)),)),
    _function(_ATTENTION, *_HEADS, refuses=[(ValueError, {"dropout_p": 2})]),
    _function(f"{_ATTENTION}/causal", *_HEADS, is_causal=True, scale=0.3),
    _function(f"{_ATTENTION}/boolean", *_HEADS, booleans(5, 7), refuses=[(RuntimeError, {"is_causal": True})]),
    _function(f"{_ATTENTION}/additive", *_HEADS, normal(3, 1, 7)),
    _function(f"{_ATTENTION}/groups", normal(2, 6, 5, 8), *_HEADS[1:], enable_gqa=True),
]  # fmt: skip

RECORDS = [*_ACTIVATIONS, *_LOSSES, *_NORMS, *_IMAGES, *_SEQUENCES]
