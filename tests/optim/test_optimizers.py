"""Optimizers follow PyTorch's from the same weights, and are safer where it is not."""

import copy
import pickle

import numpy as np
import pytest
import torch

import autoflow as af

DECAY = {"weight_decay": 0.1}
UPHILL = {"maximize": True, **DECAY}
DECOUPLED = {"decoupled_weight_decay": True, **DECAY}
TUNED = {"lr": 0.05, "betas": (0.7, 0.8), "eps": 1e-2}
CASES = {
    "SGD": [
        {}, UPHILL, {"momentum": 0.9}, {"momentum": 0.9, "dampening": 0.3, **DECAY},
        {"lr": 0.05, "momentum": 0.8, "nesterov": True, "foreach": True},
    ],
    "Adam": [{}, UPHILL, DECOUPLED, {"amsgrad": True, **TUNED}, {"betas": (0.0, 0.0)}],
    "AdamW": [{}, {"amsgrad": True, **TUNED, **UPHILL}],
    "Adamax": [{}, TUNED | UPHILL],
    "NAdam": [{}, {"momentum_decay": 0.1, **TUNED, **UPHILL}, DECOUPLED],
    "RAdam": [{}, TUNED | UPHILL, DECOUPLED],
    "Adagrad": [{}, {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 1e-2, **UPHILL}],
    "Adadelta": [{}, {"lr": 0.5, "rho": 0.7, "eps": 1e-2, **UPHILL}],
    "RMSprop": [{}, {"alpha": 0.8, "eps": 1e-2, "momentum": 0.7, "centered": True, **UPHILL}],
}  # fmt: skip
EVERY_CASE = [pytest.param(name, case, id=f"{name}-{'-'.join(case)}") for name in CASES for case in CASES[name]]


class Problem:
    """A small regression, the same in either library."""

    def __init__(self, library, name, options, dtype=np.float64):
        random = np.random.default_rng(0)
        values = [random.normal(size=shape).astype(dtype) for shape in ((3, 5), (5, 2), (7, 3), (7, 2))]
        self.weights = [library.tensor(value, requires_grad=True) for value in values[:2]]
        self.x, self.y = map(library.tensor, values[2:])
        self.optimizer = getattr(library.optim, name)(self.weights, **options)

    def loss(self):
        self.optimizer.zero_grad()
        loss = ((self.x @ self.weights[0]).tanh() @ self.weights[1] - self.y).square().mean()
        loss.backward()
        return loss.detach()

    def step(self):
        self.optimizer.param_groups[0]["lr"] *= 0.95
        return self.optimizer.step(self.loss)

    def train(self, steps, wrap=lambda step: step):
        step = wrap(self.step)
        for _ in range(steps):
            step()
        return np.concatenate([weight.detach().numpy().ravel() for weight in self.weights])


@pytest.fixture(params=[lambda step: step, af.jit], ids=["eager", "jit"])
def wrap(request):
    return request.param


@pytest.mark.parametrize(("name", "options"), EVERY_CASE)
def test_weights_and_state_track_pytorch(name, options, wrap):
    ours, theirs = Problem(af, name, options), Problem(torch, name, options)
    tolerance = 1e-6 if name == "NAdam" else 1e-10  # PyTorch keeps NAdam's product of momenta in float32
    np.testing.assert_allclose(ours.train(12, wrap), theirs.train(12), rtol=tolerance)
    state, expected = (problem.optimizer.state_dict()["state"].get(0, {}) for problem in (ours, theirs))
    assert state.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(state[key].numpy(), value.numpy(), rtol=tolerance * 100, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_float32_tracks_pytorch(name):
    ours, theirs = (Problem(library, name, CASES[name][-1], np.float32) for library in (af, torch))
    np.testing.assert_allclose(ours.train(12), theirs.train(12), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"nesterov": False, "momentum": 0.5, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}]
)
def test_muon_tracks_pytorch_to_the_rounding_of_its_bfloat16(options, wrap):
    ours, theirs = (Problem(library, "Muon", {"lr": 0.02, **options}, np.float32) for library in (af, torch))
    start = ours.train(0)
    moved, expected = ours.train(8, wrap) - start, theirs.train(8) - start
    assert np.linalg.norm(moved - expected) < 0.03 * np.linalg.norm(expected)


def test_muon_applies_its_polynomial_to_the_singular_values():
    gradient = np.random.default_rng(0).normal(size=(6, 3))
    weight = af.zeros(6, 3, dtype=af.float64, requires_grad=True)
    weight.grad = af.tensor(gradient)
    af.optim.Muon([weight], lr=1.0).step()
    left, values, right = np.linalg.svd(gradient / np.linalg.norm(gradient), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(weight.detach().numpy(), -(2**0.5) * left * values @ right, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 4},
        {"lr": 0.3, "max_iter": 5, "max_eval": 3, "history_size": 2},
        {"max_iter": 8, "line_search_fn": "strong_wolfe"},
        {"lr": 30, "max_iter": 6, "max_eval": 40, "history_size": 3, "line_search_fn": "strong_wolfe"},
        {"lr": 0.001, "max_iter": 6, "line_search_fn": "strong_wolfe"},
        {"tolerance_grad": 0.05, "tolerance_change": 1e-3, "line_search_fn": "strong_wolfe"},
    ],
)
def test_lbfgs_tracks_pytorch(options, wrap):
    ours, theirs = Problem(af, "LBFGS", options), Problem(torch, "LBFGS", options)
    np.testing.assert_allclose(ours.train(3, wrap), theirs.train(3), rtol=1e-7)
    for count in ("func_evals", "n_iter"):
        assert ours.optimizer.state[ours.weights[0]][count] == theirs.optimizer.state[theirs.weights[0]][count]


def test_the_line_search_backs_away_from_nan():
    x = af.tensor([3.0], requires_grad=True)
    optimizer = af.optim.LBFGS([x], lr=50, max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("name", [*CASES, "Muon", "LBFGS"])
def test_a_loaded_state_resumes_exactly_and_shares_nothing(name):
    options = {"Muon": {}, "LBFGS": {"lr": 0.1, "max_iter": 2}}.get(name) or CASES.get(name, [{}])[-1]
    first, second = Problem(af, name, options), Problem(af, name, {})
    first.train(3)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    for ours, theirs in zip(second.weights, first.weights, strict=True):
        ours.data.copy_(theirs.data)
    clones = copy.deepcopy(first), pickle.loads(pickle.dumps((first.weights, first.optimizer)))
    expected = first.train(3)
    np.testing.assert_array_equal(second.train(3), expected)
    np.testing.assert_array_equal(clones[0].train(3), expected)
    second.weights, second.optimizer = clones[1]
    np.testing.assert_array_equal(second.train(3), expected)


def test_a_state_that_does_not_fit_changes_nothing():
    adam, sgd = Problem(af, "Adam", {}), Problem(af, "SGD", {"momentum": 0.9})
    adam.train(1), sgd.train(1)
    with pytest.raises(ValueError, match="another kind of optimizer"):
        adam.optimizer.load_state_dict(sgd.optimizer.state_dict())
    other = af.optim.Adam([af.zeros(5, 3), af.zeros(5, 2)], lr=0.5)
    with pytest.raises(ValueError, match=r"exp_avg has shape \(3, 5\)"):
        other.load_state_dict(adam.optimizer.state_dict())
    assert not other.state and other.param_groups[0]["lr"] == 0.5


def test_groups_have_their_own_settings_and_parameters_without_gradients_stay():
    a, b, unused = (af.ones(2, requires_grad=True) for _ in range(3))
    groups = [{"params": [("a", a), ("unused", unused)]}, {"params": b, "lr": af.tensor(0.25)}]
    optimizer = af.optim.SGD(groups, lr=0.5, weight_decay=1)
    (a + 0 * b).sum().backward()
    optimizer.step()
    assert (a.tolist(), b.tolist(), unused.tolist()) == ([0, 0], [0.75, 0.75], [1, 1])
    assert optimizer.param_groups[0]["param_names"] == ["a", "unused"]


def test_a_subclass_written_for_pytorch_works(wrap):
    def trained(library, wrap):
        class SignMomentum(library.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {"lr": 0.01})

            @library.no_grad()
            def step(self, closure):
                library.enable_grad()(closure)()
                for group in self.param_groups:
                    for p in group["params"]:
                        state = self.state[p]
                        state["count"] = state.get("count", 0) + 1
                        state.setdefault("mean", library.zeros_like(p)).mul_(0.9).add_(p.grad, alpha=0.1)
                        p.add_(state["mean"].sign(), alpha=-group["lr"] / state["count"])

        problem = Problem(library, "SGD", {})
        problem.optimizer = SignMomentum(problem.weights)
        problem.train(3, wrap)
        problem.optimizer.load_state_dict(problem.optimizer.state_dict())
        return problem.train(3, wrap)

    np.testing.assert_allclose(trained(af, wrap), trained(torch, lambda step: step), rtol=1e-12)


@pytest.mark.parametrize("name", [*CASES, "Muon"])
def test_a_step_before_a_pending_backward_is_caught(name, wrap):
    problem = Problem(af, name, {})

    def stale():
        pending = problem.weights[0].square().sum()
        problem.step()
        pending.backward()

    for _ in range(3):
        with pytest.raises(RuntimeError, match="overwritten"):
            wrap(stale)()


def test_a_failed_first_step_leaves_no_trace(wrap):
    options = {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}
    problem = Problem(af, "SGD", options)

    def failing():
        problem.x[af.tensor([99])]
        problem.optimizer.step(problem.loss)

    with pytest.raises(IndexError):
        wrap(failing)()
    np.testing.assert_allclose(problem.train(3, wrap), Problem(torch, "SGD", options).train(3))


def test_float16_parameters_get_float32_state():
    weight = af.ones(4, dtype=af.float16, requires_grad=True)
    optimizer = af.optim.Adam([weight], lr=0.125)
    weight.grad = af.tensor([0, 1e-4, 1, 1000], dtype=af.float16)
    optimizer.step()
    assert weight.tolist() == [1, 0.875, 0.875, 0.875]
    assert optimizer.state[weight]["exp_avg_sq"].dtype is af.float32


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: af.optim.SGD([w, w]), ValueError, "listed twice"),
        (lambda w: af.optim.SGD([{"params": [w]}, {"params": [w]}]), ValueError, "listed twice"),
        (lambda w: af.optim.SGD([]), ValueError, "no parameters"),
        (lambda w: af.optim.SGD(w), TypeError, "put it in a list"),
        (lambda w: af.optim.SGD([w * 2]), ValueError, "result of an op"),
        (lambda w: af.optim.SGD([w], nesterov=True), ValueError, "needs a momentum"),
        (lambda w: af.optim.Adam([w], lr=-1), ValueError, "Adam: lr=-1"),
        (lambda w: af.optim.Adam([w], lr=float("nan")), ValueError, "lr=nan"),
        (lambda w: af.optim.AdamW([w], betas=(0.9, 1)), ValueError, "betas"),
        (lambda w: af.optim.AdamW([w], momentum=0.9), TypeError, "AdamW: unexpected keyword 'momentum'"),
        (lambda w: af.optim.RMSprop([w], differentiable=True), ValueError, "not supported"),
        (lambda w: af.optim.Muon([w]), ValueError, "not a matrix"),
        (lambda w: af.optim.LBFGS([w]).step(), TypeError, "needs a closure"),
        (lambda w: af.optim.LBFGS([{"params": [w]}, {"params": []}]), ValueError, "one group"),
        (lambda w: af.optim.Optimizer([w], {"lr": af.optim.optimizer.required}), ValueError, "lr has no default"),
    ],
)
def test_bad_arguments_raise(make, error, message):
    with pytest.raises(error, match=message):
        make(af.ones(2, requires_grad=True))
