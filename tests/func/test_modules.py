"""Modules under the transforms: per-sample gradients and ensembles."""

import pytest

import autoflow as af
from autoflow import func, nn
from autoflow.autograd.batching import Batch
from autoflow.nn import functional as F
from tests.ops.harness import assert_same


def convolutional():
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.ReLU(inplace=True)
    model = nn.Sequential(*layers, nn.Conv2d(4, 4, 2, groups=2), nn.Flatten(), nn.Linear(16, 5))
    return model.double(), af.randn(3, 2, 6, 6, dtype=af.float64)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(5, 8), nn.LayerNorm(8)
        self.mixing, self.head = nn.Linear(8, 24), nn.Linear(8, 5, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        heads = [part.view(len(x), -1, 2, 4).transpose(1, 2) for part in self.mixing(self.norm(x)).chunk(3, -1)]
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return self.head(F.gelu(x[:, -1]))


def transformer():
    return Transformer().double(), af.randint(5, (3, 6))


@pytest.fixture
def no_turns(monkeypatch):
    monkeypatch.setattr(Batch, "_in_turn", lambda batch, _: pytest.fail(f"{batch.call.op} has no batch rule"))


@pytest.mark.parametrize("build", [convolutional, transformer])
def test_per_sample_gradients_match_a_loop_and_need_none(build, either_way, no_turns):
    af.manual_seed(0)
    (model, x), labels = build(), af.tensor([4, 0, 2])
    parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}

    def loss(parameters, sample, label):
        return F.cross_entropy(func.functional_call(model, parameters, sample[None]), label[None])

    rows = [af.autograd.grad(loss({}, *pair), list(model.parameters())) for pair in zip(x, labels, strict=True)]
    expected = [af.stack(column) for column in zip(*rows, strict=True)]
    per_sample = func.vmap(func.grad(loss), (None, 0, 0))
    either_way(lambda: assert_same(list(per_sample(parameters, x, labels).values()), expected))


@pytest.mark.parametrize("build", [convolutional, transformer])
def test_an_ensemble_trains_as_its_members_would(build, no_turns):
    af.manual_seed(0)
    models, (x, _) = zip(build(), build(), strict=True)
    parameters, buffers = func.stack_module_state(models)
    func.vmap(lambda *state: func.functional_call(models[0], state, x))(parameters, buffers).square().sum().backward()
    for index, model in enumerate(models):
        model(x).square().sum().backward()
        assert_same([stack.grad[index] for stack in parameters.values()], [each.grad for each in model.parameters()])


def test_each_member_of_an_ensemble_updates_its_own_statistics():
    af.manual_seed(0)
    models, x = [nn.BatchNorm1d(3), nn.BatchNorm1d(3)], af.randn(2, 8, 3)
    parameters, buffers = func.stack_module_state(models)
    results = func.vmap(lambda *args: func.functional_call(models[0], args[:2], args[2]))(parameters, buffers, x)
    for index, model in enumerate(models):
        expected = [model(x[index]), *model.buffers()]
        assert_same([results[index], *(stack[index] for stack in buffers.values())], expected)


def test_the_module_is_restored_after_an_error():
    model = nn.Linear(2, 2)
    before = list(model.parameters())
    with pytest.raises(RuntimeError, match="linear"):
        func.functional_call(model, {"weight": af.ones(3, 3)}, af.ones(2))
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))


def test_wrong_names_and_clashing_ties_are_refused():
    model, tokens = transformer()
    weight = model.head.weight.detach()
    with pytest.raises(RuntimeError, match=r"nothing named \['head.wieght'\]"):
        func.functional_call(model, {"head.wieght": weight}, tokens)
    with pytest.raises(RuntimeError, match="are missing"):
        func.functional_call(model, {"head.weight": weight}, tokens, strict=True)
    with pytest.raises(ValueError, match="are tied"):
        func.functional_call(model, {"head.weight": weight, "embedding.weight": weight * 2}, tokens)
    untied = func.functional_call(model, {"head.weight": weight * 2}, tokens, tie_weights=False)
    assert_same(untied, model(tokens) * 2)
    with pytest.raises(RuntimeError, match="of one class"):
        func.stack_module_state([model, model.head])


def test_a_buffer_that_forward_assigns_comes_back_in_the_dictionary():
    class Total(af.nn.Module):
        def forward(self, x):
            self.total = self.total + x

    module, buffers = Total(), {"total": af.ones(1)}
    module.register_buffer("total", af.zeros(1))
    af.func.functional_call(module, buffers, af.ones(1))
    assert (buffers["total"].item(), module.total.item()) == (2, 0)
