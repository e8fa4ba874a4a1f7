"""`autograd.Function`, against PyTorch's running the same classes."""

import weakref

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow.autograd.function import once_differentiable
from tests.ops.harness import assert_same

VALUES = np.random.default_rng(0).standard_normal((3, 4))


def leaf(T=af):
    return T.tensor(VALUES, requires_grad=True)


def cubic(T):
    class Cubic(T.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, weight):
            assert not T.is_grad_enabled()
            grown, signs = x.exp(), x.sign()
            ctx.scale = scale
            ctx.save_for_backward(x, grown, weight, None)
            ctx.mark_non_differentiable(signs)
            return x**3 * scale * weight, grown, signs, "label"

        @staticmethod
        def backward(ctx, g, grown_g, signs_g, label_g):
            x, grown, weight, nothing = ctx.saved_tensors
            assert nothing is None and label_g is None and not signs_g.any()
            for_weight = g * x**3 * ctx.scale if ctx.needs_input_grad[2] else None
            return g * 3 * x**2 * ctx.scale * weight + grown_g * grown, None, for_weight

    return Cubic


class Sine(af.autograd.Function):
    @staticmethod
    def forward(x, factor=2.0):
        return af.from_numpy(np.sin(x.detach().numpy() * factor))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        x = ctx.saved_tensors[0].detach().numpy()
        return af.from_numpy(g.numpy() * np.cos(x * ctx.factor) * ctx.factor), None


def returning(*gradients):
    class Returning(af.autograd.Function):
        forward = staticmethod(lambda ctx, x, n: x * n)
        backward = staticmethod(lambda ctx, g: gradients)

    return Returning


def two_orders(T):
    x, weight = leaf(T), T.tensor(VALUES[0], requires_grad=True)
    y, grown, signs, label = cubic(T).apply(x * 1, 0.5, weight)
    assert label == "label" and not signs.requires_grad
    first = T.autograd.grad((y.sin() + grown).sum(), [x, weight], create_graph=True)
    return [y, *first, *T.autograd.grad(first[0].square().sum() + first[1].sum(), [x, weight])]


def test_several_results_match_pytorch_to_second_order(either_way):
    either_way(lambda: assert_same(two_orders(af), two_orders(torch)))


def test_an_unused_result_gets_zeros_or_none():
    seen = []

    class Pair(af.autograd.Function):
        @staticmethod
        def forward(ctx, x, materializes):
            ctx.set_materialize_grads(materializes)
            return x * 2, x[0] * 3

        @staticmethod
        def backward(ctx, first, second):
            seen.append(second)
            return first * 2, None

    x = leaf()
    for materializes in (True, False):
        Pair.apply(x, materializes)[0].sum().backward()
    assert seen[0].tolist() == [0] * 4 and seen[1] is None


def test_setup_context_gets_defaults_and_keywords():
    for settings, factor in (({}, 2), ({"factor": 3}, 3)):
        x = leaf()
        Sine.apply(x, **settings).sum().backward()
        assert_same(x.grad, np.cos(VALUES * factor) * factor)


def test_a_second_derivative_of_a_once_differentiable_backward_raises():
    x = leaf()
    (first,) = af.autograd.grad(Sine.apply(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        (first + x).sum().backward()
    with pytest.raises(RuntimeError, match="once_differentiable"):
        af.func.jvp(Sine.apply, (x,), (x,))


def test_returning_the_argument_leaves_it_alone():
    class Reversal(af.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, g: -g)

    x = leaf()
    inner = x * 1
    (Reversal.apply(inner).mul_(3) + inner.square()).sum().backward()
    assert_same(x.grad, 2 * VALUES - 3)


def test_a_dirty_argument_takes_the_new_history_even_if_it_is_a_view():
    def run(T):
        class Grow(T.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x.exp_())
                ctx.save_for_backward(x)
                return x

            backward = staticmethod(lambda ctx, g: g * ctx.saved_tensors[0])

        x = leaf(T)
        base = x * 1
        row = base[1]
        assert Grow.apply(row) is row
        return base, *T.autograd.grad(base.square().sum(), x)

    assert_same(run(af), run(torch))


def test_backward_can_use_a_history_that_forward_made():
    class Nested(af.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with af.enable_grad():
                start = x.detach().requires_grad_()
                end = start.sin()
            ctx.save_for_backward(start, end)
            return end.detach()

        @staticmethod
        def backward(ctx, g):
            start, end = ctx.saved_tensors
            return af.autograd.grad(end, start, g)

    x = leaf()
    Nested.apply(x).sum().backward()
    assert_same(x.grad, np.cos(VALUES))


def test_overwritten_and_freed_tensors_are_caught():
    source = leaf()
    x = source * 1
    y = cubic(af).apply(x, 1.0, af.ones(4))[0].sum()
    y.backward()
    with pytest.raises(RuntimeError, match="freed the values that Cubic saved"):
        y.backward()
    y = cubic(af).apply(x, 1.0, af.ones(4))[0].sum()
    x += 1
    with pytest.raises(RuntimeError, match="Cubic's saved .* operand was overwritten"):
        y.backward()


def test_numpy_cannot_change_what_was_saved():
    array = VALUES.copy()
    x = af.from_numpy(array).requires_grad_()
    y = Sine.apply(x)
    array[:] = 0
    y.sum().backward()
    assert_same(x.grad, np.cos(VALUES * 2) * 2)


def test_saved_results_form_no_cycle(no_cycle_collector):
    results = cubic(af).apply(leaf(), 1.0, af.ones(4))
    references = [weakref.ref(results[1]), weakref.ref(results[1].grad_fn), weakref.ref(results[1]._data)]
    del results
    assert [reference() for reference in references] == [None] * 3


def test_without_gradients_nothing_is_recorded():
    with af.no_grad():
        assert not Sine.apply(leaf()).requires_grad
    assert Sine.apply(leaf().detach()).grad_fn is None
    assert Sine.apply(leaf()).grad_fn.op == "Sine"


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        ((af.ones(3, 4),), RuntimeError, "1 gradients for 2 arguments"),
        ((af.ones(4, 3), None), RuntimeError, r"gradient of \(4, 3\) for argument 0"),
        ((af.ones(3, 4), af.ones(())), TypeError, "for argument 1"),
        ((1.0, None), TypeError, "returned float"),
    ],
)
def test_wrong_gradients_are_refused(gradients, error, message):
    x = leaf()
    with pytest.raises(error, match=f"^Returning.backward: .*{message}"):
        returning(*gradients).apply(x, 2).sum().backward()


def test_a_graph_refuses_a_python_backward():
    with pytest.raises(NotImplementedError, match="Graph"):
        returning().apply(af.Graph().placeholder("x", af.float32, (3,)), 2)


def test_transforms_follow_from_a_backward_in_tensor_ops():
    Cubic = cubic(af)

    def custom(x, weight):
        y, grown, _, _ = Cubic.apply(x, 0.5, weight)
        return (y.sin() + grown).sum()

    def plain(x, weight):
        return ((x**3 * 0.5 * weight).sin() + x.exp()).sum()

    def results(function):
        x, weight = leaf(), af.tensor(VALUES[0], requires_grad=True)
        inside = af.func.vmap(af.func.grad(function, (0, 1)), (0, None))(x, weight)
        total = af.func.vmap(function, (0, None))(x, weight).square().sum() + inside[1].square().sum()
        return [*inside, *af.autograd.grad(total, [x, weight]), af.func.jacfwd(function)(x, weight)]

    assert_same(results(custom), results(plain))


def test_numpy_functions_take_their_own_jvp_and_vmap():
    class Full(Sine):
        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.save_for_forward(inputs[0])

        backward = staticmethod(lambda ctx, g: (g * (ctx.saved_tensors[0] * 2).cos() * 2, None))
        jvp = staticmethod(lambda ctx, t, _: t * (ctx.saved_tensors[0] * 2).cos() * 20)
        vmap = staticmethod(lambda info, in_dims, x, factor: (Full.apply(x, factor), in_dims[0]))

    x, slope = leaf(), np.cos(VALUES * 2) * 2
    assert_same(af.func.jvp(Full.apply, (x,), (x,))[1], VALUES * slope * 10)
    assert_same(af.func.vmap(af.func.grad(lambda row: Full.apply(row).sum()))(x), slope)
    assert_same(af.autograd.grad(af.func.vmap(Full.apply)(x).sum(), x), [slope])


def test_jvp_refuses_a_backward_that_leaves_no_history():
    with pytest.raises(RuntimeError, match="define jvp"):
        af.func.jvp(lambda x: returning(af.ones(3, 4), None).apply(x, 1), (leaf(),), (leaf(),))


def test_a_result_that_is_kept_as_an_attribute_has_its_history_and_its_version():
    class Exp(af.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x.exp()
            return ctx.result

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.result

    x = af.tensor([0.5, -1.0], dtype=af.float64, requires_grad=True)
    assert af.autograd.gradgradcheck(Exp.apply, x)
    with pytest.raises(RuntimeError, match="overwritten"):
        Exp.apply(x).mul_(2).sum().backward()
