"""`autograd.functional` against PyTorch's, and `gradcheck` on right and wrong gradients."""

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow.autograd import GradcheckError, functional, gradcheck, gradgradcheck
from autoflow.func.containers import leaves, outline
from tests.ops.harness import assert_same

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 3)), RNG.standard_normal(3)


def several(a, b):
    return (a @ b).sin(), a.exp()


def scalar(a, b):
    return (a @ b).sin().prod()


CALLS = {
    "vjp": lambda F, a, b, **options: F.vjp(several, (a, b), (a[:, 0], a), **options),
    "vjp/scalar": lambda F, a, b, **options: F.vjp(lambda x: x.sin().sum(), a, **options),
    "jvp": lambda F, a, b, **options: F.jvp(several, (a, b), (a * 2, b.cos()), **options),
    "jacobian": lambda F, a, b, **options: F.jacobian(several, (a, b), **options),
    "jacobian/one": lambda F, a, b, **options: F.jacobian(lambda x: (x * b).sin(), a, **options),
    "jacobian/vectorized": lambda F, a, b, **options: F.jacobian(several, (a, b), vectorize=True, **options),
    "hessian": lambda F, a, b, **options: F.hessian(scalar, (a, b), **options),
    "hessian/vectorized": lambda F, a, b, **options: F.hessian(lambda x: scalar(x, b), a, vectorize=True, **options),
    "vhp": lambda F, a, b, **options: F.vhp(scalar, (a, b), (a, b), **options),
    "hvp": lambda F, a, b, **options: F.hvp(scalar, (a, b), (a, b), **options),
}


def inputs(T):
    return T.tensor(A, requires_grad=True), T.tensor(B, requires_grad=True)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_match_pytorch_and_have_no_history(call):
    ours, theirs = (call(T.autograd.functional, *inputs(T)) for T in (af, torch))
    assert outline(ours) == outline(theirs)
    assert_same(leaves(ours), leaves(theirs))
    assert not any(x.requires_grad for x in leaves(ours))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_with_create_graph_they_can_be_differentiated(call):
    def gradients(T):
        a, b = inputs(T)
        results = leaves(call(T.autograd.functional, a, b, create_graph=True))
        return T.autograd.grad(sum(x.square().sum() for x in results), [a, b], materialize_grads=True)

    assert_same(gradients(af), gradients(torch))


@pytest.mark.parametrize("vectorize", [False, True])
def test_forward_mode_gives_the_same_jacobian(vectorize):
    ours = functional.jacobian(several, inputs(af), vectorize=vectorize, strategy="forward-mode")
    assert_same(leaves(ours), leaves(torch.autograd.functional.jacobian(several, inputs(torch))))


def test_batched_seeds_give_a_gradient_each():
    def gradients(T):
        a, b = inputs(T)
        seeds = T.eye(2, dtype=a.dtype)
        return T.autograd.grad((a @ b).sin(), [a, b], seeds, is_grads_batched=True)

    assert_same(gradients(af), gradients(torch))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (RuntimeError, lambda a, b: functional.jacobian(several, (a, b), strict=True)),
        (RuntimeError, lambda a, b: functional.hessian(several, (a, b))),
        (RuntimeError, lambda a, b: functional.vjp(af.exp, a)),
        (RuntimeError, lambda a, b: functional.jvp(af.exp, a, b)),
        (TypeError, lambda a, b: functional.jacobian(several, (a, 2.0))),
        (TypeError, lambda a, b: functional.jacobian(lambda x: 2.0, a)),
        (ValueError, lambda a, b: functional.jacobian(af.exp, a, strategy="sideways")),
    ],
)
def test_bad_input_is_refused(error, call):
    with pytest.raises(error, match=r"^\w+: "):
        call(*inputs(af))


def squaring(backward):
    class Square(af.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

    Square.backward = staticmethod(lambda ctx, g: backward(g, *ctx.saved_tensors))
    return Square.apply


def test_right_gradients_pass_and_inputs_are_left_as_they_were():
    a, b = inputs(af)
    assert gradcheck(several, (a, b)) and gradgradcheck(several, (a, b))
    assert gradcheck(lambda _, n: (a * n).max(0), (a, 2))
    assert a.tolist() == A.tolist() and a.grad is None


def test_a_wrong_gradient_is_named():
    a, _ = inputs(af)
    with pytest.raises(GradcheckError, match="element 0 of output 0 and element 0 of input 0"):
        gradcheck(squaring(lambda g, x: g * x), a)
    assert not gradcheck(lambda x: x.detach() * 2, a, raise_exception=False)


def test_a_backward_that_drops_its_history_fails_only_at_second_order():
    for backward in (lambda g, x: 2 * g * x.detach(), lambda g, x: (2 * g * x).detach()):
        function, (a, _) = squaring(backward), inputs(af)
        assert gradcheck(function, a) and not gradgradcheck(function, a, raise_exception=False)


def test_gradcheck_wants_float64_that_requires_grad():
    with pytest.raises(ValueError, match="no input requires grad"):
        gradcheck(af.exp, af.ones(2))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(af.exp, af.ones(2, requires_grad=True), raise_exception=False)
