"""The transforms, alone and composed, against `torch.func`."""

import collections
import itertools

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import func
from autoflow.func.containers import leaves, outline
from autoflow.ops import arithmetic, views
from tests.ops.harness import assert_same

Pair = collections.namedtuple("Pair", "left right")


def draw(T, *shape, requires_grad=False):
    return T.tensor(np.random.default_rng(shape).standard_normal(shape), requires_grad=requires_grad)


def agree(experiment):
    ours, theirs = experiment(af), experiment(torch)
    assert outline(ours) == outline(theirs)
    assert_same(leaves(ours), leaves(theirs))
    assert [x.requires_grad for x in leaves(ours)] == [x.requires_grad for x in leaves(theirs)]


def nested(parts, scale):
    return {"y": Pair((parts["a"] @ parts["b"][0]).sin() * scale, parts["a"].exp())}


def with_aux(parts, scale):
    result = nested(parts, scale)
    return result["y"].left.sum(), result


def arguments(T):
    return {"a": draw(T, 2, 3), "b": [draw(T, 3), draw(T, 1)]}, draw(T)


EXPERIMENTS = {
    "grad": lambda T: T.func.grad(with_aux, (1, 0), has_aux=True)(*arguments(T)),
    "grad_and_value": lambda T: T.func.grad_and_value(with_aux, -1, has_aux=True)(*arguments(T)),
    "vjp": lambda T: (lambda y, pull: (y, pull(y), pull(y)))(*T.func.vjp(nested, *arguments(T))),
    "jvp": lambda T: T.func.jvp(with_aux, arguments(T), arguments(T), has_aux=True),
    "jacrev": lambda T: T.func.jacrev(nested, (0, 1))(*arguments(T)),
    "jacrev/chunks": lambda T: T.func.jacrev(nested, chunk_size=4)(*arguments(T)),
    "jacrev/aux": lambda T: T.func.jacrev(with_aux, has_aux=True)(*arguments(T)),
    "jacfwd": lambda T: T.func.jacfwd(nested, (0, 1))(*arguments(T)),
    "hessian": lambda T: T.func.hessian(lambda *args: with_aux(*args)[0], (0, 1))(*arguments(T)),
    "constant": lambda T: T.func.grad(lambda x: T.ones(()))(draw(T, 2)),
    "same tensor twice": lambda T: (lambda x: T.func.grad(lambda a, b: (a * b * x).sum())(x, x))(draw(T, 2)),
    "inner closes over outer": lambda T: T.func.grad(lambda x: x * T.func.grad(lambda y: x * y * y)(x))(draw(T)),
    "vmap/dims": lambda T: T.func.vmap(nested, ({"a": -1, "b": None}, 0), {"y": Pair(1, -1)})(
        {"a": draw(T, 2, 3, 5), "b": [draw(T, 3)]}, draw(T, 5)
    ),
    "vmap/chunks": lambda T: T.func.vmap(lambda a, b: (a @ b, b), (1, None), (1, 0), chunk_size=2)(
        draw(T, 2, 5, 3), draw(T, 3)
    ),
    "vmap/nested": lambda T: T.func.vmap(T.func.vmap(T.dot, (None, 0)), (0, None))(draw(T, 4, 3), draw(T, 2, 3)),
    "vmap/closure": lambda T: T.func.vmap(lambda a: T.func.vmap(lambda b: a * b)(draw(T, 4)))(draw(T, 2, 3)),
    "vmap/keywords": lambda T: T.func.vmap(lambda x, by: x * by)(draw(T, 3), by=draw(T, 2)),
    "vmap/empty": lambda T: T.func.vmap(lambda x: x.sin().sum())(draw(T, 0, 3)),
    "vmap/labels": lambda T: T.func.vmap(lambda x, i: x[i])(draw(T, 3, 4), T.tensor([3, 0, -1])),
}


@pytest.mark.parametrize("experiment", EXPERIMENTS.values(), ids=EXPERIMENTS)
def test_results_match_pytorch(experiment, either_way):
    either_way(lambda: agree(experiment))


TRANSFORMS = {
    "grad": lambda T, f: T.func.grad(lambda x: f(x).sin().sum()),
    "jvp": lambda T, f: lambda x: T.func.jvp(f, (x,), (x.cos(),))[1],
    "jacrev": lambda T, f: T.func.jacrev(f),
    "jacfwd": lambda T, f: T.func.jacfwd(f),
    "vmap": lambda T, f: lambda x: T.func.vmap(f)(T.stack([x, x * x])),
    "jit": lambda T, f: af.jit(f) if T is af else f,
}


TRIPLES = [("vmap", "vmap", "grad"), ("grad", "vmap", "jvp"), ("jvp", "jacfwd", "vmap"), ("jacrev", "jit", "jacfwd")]


@pytest.mark.parametrize("names", [*itertools.product(TRANSFORMS, repeat=2), *TRIPLES], ids="-".join)
def test_they_compose_in_any_order_under_an_ordinary_backward_pass(names):
    def experiment(T):
        x, weight = draw(T, 2, requires_grad=True), draw(T, 2, 2, requires_grad=True)

        def function(x):
            return (weight @ x).tanh() * x

        for name in names:
            function = TRANSFORMS[name](T, function)
        y = function(x)
        return y, T.autograd.grad(y.square().sum(), [x, weight])

    agree(experiment)


def test_history_is_kept_only_where_it_can_be_used():
    def experiment(T):
        weight, x = draw(T, 2, requires_grad=True), draw(T, 2)
        closed = T.func.grad_and_value(lambda x: (x * x * weight).sum())
        with T.no_grad():
            quiet = closed(x)
        return quiet, closed(x), T.func.grad(lambda x: T.func.grad(T.sin)(x))(x[0])

    agree(experiment)


def test_writes_reach_the_arguments_and_new_tensors():
    def experiment(T):
        def function(x, counter):
            counter += 1
            out, doubled = x.new_zeros(2, 3), T.zeros_like(x)
            earlier = out[1]
            doubled += x * 2
            out[0], out[1, 1:] = doubled, x[:2]
            out.mul_(x).sigmoid_()
            return (out * earlier).sum()

        x, counters = draw(T, 4, 3, requires_grad=True), draw(T, 4)
        inside = T.func.vmap(T.func.grad(lambda x: function(x, x.new_zeros(()))))(x)
        return inside, counters, T.autograd.grad(T.func.vmap(function)(x, counters).sum() + inside.sum(), x)

    agree(experiment)


def test_views_follow_writes_at_every_level():
    def experiment(T):
        def function(row):
            base = row * 1
            tail = base[1:]
            base[0] = row[1] * row[2]
            tail.mul_(row[:3])
            left, right = base.tanh_().chunk(2)
            return tail.square().sum() + (left * right).sum()

        x = draw(T, 2, 3, 4, requires_grad=True)
        gradients, values = T.func.vmap(T.func.vmap(T.func.grad_and_value(function)))(x)
        return gradients, values, T.autograd.grad(gradients.square().sum() + values.sum(), x)

    agree(experiment)


def test_an_op_without_a_batch_rule_takes_the_samples_in_turn(monkeypatch):
    for op in (arithmetic.mul.op, views._slice):
        monkeypatch.setattr(op, "batch", None)
    for size in (0, 3):
        agree(lambda T, size=size: T.func.vmap(T.func.grad(lambda x: (x[1:] * x[:2]).sum()))(draw(T, size, 3)))
    with pytest.raises(RuntimeError, match="cannot write through"):
        func.vmap(lambda x: x[1:].add_(1))(draw(af, 2, 3))


def test_a_mapped_scalar_gives_way_in_promotion():
    result = func.vmap(lambda scale: scale * af.ones(2))(af.arange(3.0, dtype=af.float64))
    assert result.dtype is af.float32 and result.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_linearize_runs_the_function_once():
    calls, x = [], draw(af, 3)
    y, push = func.linearize(lambda x: calls.append(0) or x.sin(), x)
    assert_same([y, push(x), push(y)], [x.sin(), x * x.cos(), y * x.cos()])
    assert len(calls) == 1


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize(
    "sample", [lambda x: af.randn(64), af.rand_like, lambda x: af.nn.functional.dropout(x), lambda x: x.uniform_()]
)
def test_random_draws_are_the_same_or_different_as_asked(sample, chunk_size):
    def distinct(randomness):
        rows = func.vmap(sample, randomness=randomness, chunk_size=chunk_size)(af.ones(5, 64))
        return len(set(map(tuple, rows.tolist())))

    af.manual_seed(0)
    assert (distinct("same"), distinct("different")) == (1, 5)
    with pytest.raises(RuntimeError, match="randomness='different'"):
        distinct("error")


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["same", "different"], repeat=2)))
def test_each_level_has_its_own_randomness(outer, inner):
    af.manual_seed(0)
    drawn = func.vmap(func.vmap(af.rand_like, randomness=inner), randomness=outer)(af.ones(2, 3))
    assert len(set(drawn.flatten().tolist())) == (2 if outer == "different" else 1) * (3 if inner == "different" else 1)


def escaped(x):
    kept = []
    func.vmap(lambda row: kept.append(row) or row)(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"sizes \[2, 3\]", lambda x: func.vmap(af.add)(x, x.T)),
        (ValueError, "dimension 2 of", lambda x: func.vmap(af.exp, 2)(x)),
        (ValueError, "dimension 0 of a float:", lambda x: func.vmap(af.add)(x, 1.0)),
        (ValueError, "in_dims nested as", lambda x: func.vmap(af.add, (0,))(x, x)),
        (ValueError, "at least one", lambda x: func.vmap(af.exp, None)(x)),
        (ValueError, "must return tensors", lambda x: func.vmap(lambda x: 1)(x)),
        (ValueError, "out_dims is None", lambda x: func.vmap(af.exp, out_dims=None)(x)),
        (ValueError, "unknown randomness", lambda x: func.vmap(af.exp, randomness="some")),
        (ValueError, "not positive", lambda x: func.vmap(af.exp, chunk_size=0)),
        (RuntimeError, r"cannot broadcast \(3,\) and \(2,\)", lambda x: func.vmap(lambda row: row + x[:, 0])(x)),
        (RuntimeError, "that they share", lambda x: func.vmap(af.zeros(3).double().add_)(x)),
        (RuntimeError, "use func.grad", lambda x: func.vmap(lambda row: row.sum().backward())(x)),
        (RuntimeError, "has ended", escaped),
        (TypeError, "no value to read", lambda x: func.vmap(lambda row: row if row.sum() > 0 else -row)(x)),
        (RuntimeError, "one 0-d tensor", lambda x: func.grad(af.exp)(x)),
        (RuntimeError, "argnums=1", lambda x: func.grad(af.sum, 1)(x)),
        (RuntimeError, "a pair", lambda x: func.grad(af.sum, has_aux=True)(x)),
        (RuntimeError, "floating dtype", lambda x: func.grad(af.sum)(x.long())),
        (RuntimeError, "cannot write", lambda x: func.grad(lambda x: x.mul_(2).sum())(x)),
        (RuntimeError, "cotangents of", lambda x: func.vjp(af.exp, x)[1](x[0])),
        (RuntimeError, "tuple of primals", lambda x: func.jvp(af.exp, x, x)),
        (ValueError, "tangents nested as", lambda x: func.jvp(af.exp, (x,), x)),
        (RuntimeError, "does not depend", lambda x: func.jvp(af.ones_like, (x,), (x,), strict=True)),
    ],
)
def test_bad_input_is_refused(error, message, call):
    with pytest.raises(error, match=message):
        call(draw(af, 2, 3))
