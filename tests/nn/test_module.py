"""Module: its members, its state, its hooks, and the containers."""

import collections
import copy
import inspect
import itertools
import pickle

import pytest
import torch

import autoflow as af
from autoflow import nn
from tests.nn.twins import normal, twins
from tests.ops.harness import assert_same


def model(T=af):
    class Model(T.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = T.nn.Parameter(T.ones(2))
            self.register_buffer("count", T.zeros((), dtype=T.int64))
            self.cache = T.nn.Buffer(T.zeros(2), persistent=False)
            self.parts = T.nn.ModuleDict({"b": T.nn.Linear(2, 2), "a": T.nn.Sequential(T.nn.BatchNorm1d(2))})
            self.again = T.nn.ModuleList([self.parts["b"], T.nn.Linear(2, 2, bias=False)])
            self.again[1].weight = self.parts.b.weight
            self.listed = T.nn.ParameterList([T.ones(1), T.nn.Parameter(T.ones(2))])
            self.keyed = T.nn.ParameterDict([("x", T.nn.Parameter(T.ones(3)))])
            self._names, self._hooks = [], []

    return Model()


@pytest.mark.parametrize("walk", ["named_parameters", "named_buffers", "named_modules", "named_children"])
def test_members_are_named_and_ordered_as_in_pytorch(walk):
    ours, theirs = ([name for name, _ in getattr(each, walk)()] for each in twins(model))
    assert ours == theirs


def test_members_are_found_by_dotted_name():
    net = model()
    assert net.get_parameter("parts.b.weight") is net.get_submodule("again.1").weight
    net.set_submodule("parts.a.0", nn.BatchNorm1d(5))
    assert net.get_buffer("parts.a.0.running_mean").shape == (5,)
    with pytest.raises(AttributeError, match="no parameter 'count'"):
        net.get_parameter("count")


def test_assignment_keeps_a_member_of_its_kind():
    net = model()
    net.cache, net.count = af.ones(2), net.count + 1
    assert "cache" not in net.state_dict() and net.state_dict()["count"] == 1
    with pytest.raises(TypeError, match="the parameter 'scale' cannot be a Tensor"):
        net.scale = af.ones(2)
    del net.scale
    assert "scale" not in dict(net.named_parameters())


def test_a_member_before_super_init_is_refused():
    with pytest.raises(AttributeError, match="call super"):
        object.__new__(nn.Linear).weight = nn.Parameter(af.ones(1))


def test_double_converts_floats_in_place_with_their_gradients():
    net = model()
    scale = net.scale
    scale.sum().backward()
    assert net.double().scale is scale and net.again[1].weight is net.parts.b.weight
    assert (scale.dtype, scale.grad.dtype, net.cache.dtype, net.count.dtype) == (*[af.float64] * 3, af.int64)
    assert net.type(af.FloatTensor).to("cpu").scale.dtype is af.float32
    with pytest.raises(RuntimeError, match="cuda"):
        net.cuda()


def test_modes_and_gradients_reach_every_member():
    net = model().eval().requires_grad_(False)
    assert not any(part.training for part in net.modules()) and not any(p.requires_grad for p in net.parameters())
    net.requires_grad_().scale.sum().backward()
    net.zero_grad(set_to_none=False)
    assert net.scale.grad.tolist() == [0, 0] and net.listed[0].grad is None
    visited = []
    nn.Sequential(nn.ReLU()).apply(lambda part: visited.append(type(part)))
    assert visited == [nn.ReLU, nn.Sequential]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keyed.x": af.ones(4)}, "keyed.x has shape"),
        ({"keyed.x": [1, 2, 3]}, "not a tensor"),
        ({"again.1.weight": af.zeros(2, 2)}, "are tied"),
        ({"extra": af.ones(1)}, "unexpected keys"),
    ],
)
def test_a_bad_state_dict_changes_nothing(change, message):
    net = model()
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(RuntimeError, match=message):
        net.load_state_dict({name: value + 1 for name, value in before.items()} | change)
    assert_same(list(net.state_dict().values()), list(before.values()), 0)


def test_a_lenient_load_reports_the_keys_that_differ():
    layer = nn.Linear(2, 2)
    assert layer.load_state_dict({"bias": af.ones(2), "extra": af.ones(1)}, strict=False) == (["weight"], ["extra"])
    assert layer.bias.tolist() == [1, 1]


def test_loading_copies_even_from_the_module_itself():
    pair = nn.ParameterList([af.zeros(1), af.ones(1)])
    pair.load_state_dict({"0": pair[1], "1": pair[0]})
    assert [value.item() for value in pair] == [1, 0]


def test_assign_takes_the_values_memory_and_dtype():
    layer, values = nn.Linear(1, 1, bias=False), {"weight": af.ones(1, 1).double()}
    layer.load_state_dict(values, assign=True)
    values["weight"].add_(1)
    assert (layer.weight.item(), layer.weight.dtype, layer.weight.requires_grad) == (2, af.float64, True)


def test_a_batch_norm_checkpoint_may_lack_its_counter():
    values = {name: value for name, value in nn.BatchNorm1d(2).state_dict().items() if value.ndim}
    assert nn.BatchNorm1d(2).load_state_dict(values) == ([], [])


def test_copies_keep_ties_and_share_no_registry():
    net = model()
    twin = copy.deepcopy(net)
    assert twin.again[1].weight is twin.parts.b.weight is not net.parts.b.weight
    copy.copy(net).extra = nn.Linear(1, 1)
    assert list(net.state_dict()) == list(twin.state_dict())


def test_repr_shows_the_tree_and_the_settings():
    assert repr(nn.Sequential(nn.Linear(2, 3, bias=False), nn.ModuleList([nn.Dropout(0.1)]))).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3, bias=False)",
        "  (1): ModuleList(",
        "    (0): Dropout(p=0.1, inplace=False)",
        "  )",
        ")",
    ]


def test_lists_behave_as_pytorchs():
    def edited(T):
        layers = T.nn.Sequential(*(T.nn.Linear(1, size) for size in (1, 2, 3)))
        layers.insert(1, T.nn.Linear(1, 4)).append(T.nn.Linear(1, 5))
        layers[-2] = layers.pop(0)
        parts = (layers, layers[1:3], layers + layers[:1], T.nn.ModuleList(layers)[::2])
        return [[(name, layer.out_features) for name, layer in part._modules.items()] for part in parts]

    assert edited(af) == edited(torch)


def test_dictionaries_behave_as_dictionaries():
    layers = nn.ModuleDict({"a": nn.ReLU()})
    layers.update({"b": nn.Tanh()})
    assert isinstance(layers.pop("a"), nn.ReLU) and list(layers.keys()) == ["b"] and "training" not in layers
    with pytest.raises(KeyError, match="attribute 'train' already"):
        layers["train"] = nn.ReLU()


def test_a_stateless_layer_reads_its_settings_at_each_call():
    layer = nn.LeakyReLU(0.5)
    layer.negative_slope = 0.25
    assert layer(input=af.tensor(-4.0)).item() == -1
    with pytest.raises(TypeError, match="LeakyReLU.*slope_typo"):
        nn.LeakyReLU(slope_typo=1)


def test_a_compiled_module_keeps_its_results_and_copies():
    layer, x = nn.Linear(2, 2), af.ones(2)
    wanted = layer(x)
    layer.compile()
    twin = copy.deepcopy(layer)
    nn.init.zeros_(layer.weight)
    assert_same([twin(x), layer(x)], [wanted, layer.bias])


def test_pytorchs_base_classes_and_helpers_work():
    assert isinstance(nn.BatchNorm2d(1), nn.modules.batchnorm._BatchNorm) and nn.modules.utils._pair(3) == (3, 3)
    assert isinstance(nn.L1Loss(), nn.modules.loss._Loss) and nn.modules.loss._Loss(False).reduction == "sum"


def test_a_lazy_layer_becomes_the_plain_one_and_keeps_its_parameters():
    net = nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(2))
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(24, 2))
    parameters, x = list(net.parameters()), af.tensor(normal(2, 3, 4, 5))
    net(x).sum().backward()
    plain.load_state_dict(net.state_dict())
    assert repr(net) == repr(plain) and all(p.grad is not None and p.numel() for p in parameters)
    assert_same(net(x), plain(x))


@pytest.mark.parametrize("kind", ["LazyLinear", "LazyBatchNorm1d"])
@pytest.mark.parametrize(
    "initialise",
    [
        lambda init, layer: init.normal_(layer.weight),
        lambda init, layer: init.zeros_(layer.bias),
        lambda init, layer: init.kaiming_uniform_(layer.weight),
        lambda init, layer: init.trunc_normal_(layer.weight),
        lambda init, layer: init.orthogonal_(layer.weight),
        lambda init, layer: layer.bias.detach().fill_(1),
    ],
)
def test_a_lazy_layer_cannot_be_initialised_before_its_first_call(kind, initialise):
    for T in (af, torch):
        layer = getattr(T.nn, kind)(1).double()
        with pytest.raises((ValueError, RuntimeError)):
            initialise(T.nn.init, layer)


def test_a_lazy_layer_loses_nothing_that_is_given_through_data():
    layer = copy.deepcopy(nn.LazyLinear(2))
    with pytest.raises(ValueError, match="lazy layer has no values"):
        layer.bias.data.zero_()
    layer.bias.data = af.ones(2)
    assert layer(af.zeros(3)).tolist() == [1, 1]


def test_a_lazy_layer_can_be_prepared_before_its_first_call(tmp_path):
    def prepared(T):
        net = T.nn.Sequential(T.nn.LazyLinear(2), T.nn.LazyBatchNorm1d()).double()
        net[0].reset_parameters()
        net[0].bias.requires_grad = False
        net[0] = copy.deepcopy(net[0])
        T.save(net.state_dict(), tmp_path / T.__name__)
        net.load_state_dict(T.load(tmp_path / T.__name__, weights_only=T is af))
        optimizer = T.optim.Adam(net.parameters())
        net(T.tensor(normal(4, 3)).double()).sum().backward()
        optimizer.step()
        tensors = net.state_dict(keep_vars=True).values()
        return [(type(x).__name__, tuple(x.shape), x.element_size(), x.grad is None) for x in tensors]

    assert prepared(af) == prepared(torch)


def test_forward_hooks_run_in_order_and_may_replace_values():
    def run(T):
        layer, seen = T.nn.Bilinear(1, 1, 1, bias=False), []
        T.nn.init.ones_(layer.weight)
        layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
        layer.register_forward_pre_hook(lambda _, a, k: (a, {"input2": k["input2"] * 5}), with_kwargs=True)
        layer.register_forward_hook(lambda _, args, kwargs, result: seen.append(list(kwargs)), with_kwargs=True)
        layer.register_forward_hook(lambda _, args, result: result + 100)
        with layer.register_forward_hook(lambda _, args, result: -result, prepend=True):
            seen.append(layer(T.ones(1), input2=T.ones(1)).item())
        return [*seen, layer(T.ones(1), input2=T.ones(1)).item()]

    assert run(af) == run(torch)


def test_only_an_always_call_hook_runs_after_an_error():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda _, args, result: seen.append(result), always_call=True)
    with pytest.raises(RuntimeError):
        layer(af.ones(3))
    assert seen == [None]


def test_a_hook_from_another_process_is_not_replaced_by_a_new_one(python, tmp_path):
    start = "import pickle, autoflow as af; from pathlib import Path; "
    python(start + "Path('layer').write_bytes(pickle.dumps(af.nn.utils.weight_norm(af.nn.Linear(2, 2))))")
    second = "layer = pickle.loads(Path('layer').read_bytes()); layer.register_forward_pre_hook(lambda *_: None); "
    assert python(start + second + "layer(af.ones(2)).sum().backward(); print(layer.weight_g.grad is None)") == "False"


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("tracked", [(True, True), (False, True), (False, False)])
def test_backward_hooks_see_and_change_what_pytorchs_do(tracked, either_way):
    def run(T, layer):
        seen, inputs = [], [T.tensor(normal(2, seed=i), requires_grad=flag) for i, flag in enumerate(tracked)]

        def hook(_, grad_input, grad_output):
            seen.extend([*itertools.compress(grad_input, tracked), *grad_output])
            return tuple(g if g is None else g * 3 for g in grad_input)

        with layer.register_full_backward_hook(hook), layer.register_full_backward_pre_hook(lambda _, g: (g[0] + 1,)):
            layer(*inputs).sin().sum().backward()
        return [T.zeros(0) if g is None else g for g in (*seen, *(x.grad for x in inputs), layer.weight.grad)]

    ours, theirs = twins(lambda T: T.nn.Bilinear(2, 2, 3))
    either_way(lambda: assert_same(run(af, ours), run(torch, theirs)))


def test_a_slice_keeps_the_class_of_its_sequential():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    assert Residual(nn.ReLU(), nn.Tanh())[:1](af.ones(1)).item() == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda nn, ones: nn.ParameterDict({"b": ones, "a": ones + 1}),
        lambda nn, ones: nn.ParameterDict(collections.OrderedDict(b=ones, a=ones + 1)),
        lambda nn, ones: nn.Sequential(nn.ModuleDict({"a": nn.PReLU()})),
        lambda nn, ones: nn.TransformerDecoderLayer(2, 1, 2),
        lambda nn, ones: nn.Transformer(2, 1, 1, 1, 2, custom_encoder=nn.Sequential()),
        lambda nn, ones: nn.BCEWithLogitsLoss(ones, pos_weight=nn.Parameter(ones)),
        lambda nn, ones: nn.modules.loss._WeightedLoss(ones),
        lambda nn, ones: nn.Softplus(ones),
        lambda nn, ones: nn.utils.parametrizations.spectral_norm(
            nn.utils.parametrizations.weight_norm(nn.Linear(1, 1))
        ),
    ],
)
def test_layers_hold_pytorchs_members_in_its_order(build):
    ours, theirs = twins(lambda T: build(T.nn, T.ones(1)))
    assert list(dict(ours.named_modules())) == list(dict(theirs.named_modules()))


def test_the_settings_of_a_loss_can_change_after_the_older_arguments_chose_them():
    loss = nn.CrossEntropyLoss(size_average=False)
    assert loss.reduction == "sum"
    loss.reduction, loss.weight = "none", af.ones(3)
    assert loss(af.zeros(2, 3), af.tensor([0, 1])).shape == (2,) and list(loss.state_dict()) == ["weight"]


def test_a_subclass_of_a_stateless_layer_shows_its_own_arguments():
    assert list(inspect.signature(nn.UpsamplingNearest2d).parameters) == ["size", "scale_factor"]


def test_a_batch_norm_with_its_own_check_and_no_counter_tracks_statistics():
    def tracked(T):
        class AnyRank(T.nn.modules.batchnorm._BatchNorm):
            def _check_input_dim(self, input):
                assert input.ndim > 1

        layer = AnyRank(2)
        layer.num_batches_tracked = None
        return [layer(T.tensor(normal(4, 2))), *layer.buffers()]

    assert_same(tracked(af), tracked(torch))


def test_a_pickled_loss_keeps_what_the_older_arguments_chose():
    def losses(T):
        layers = pickle.loads(pickle.dumps([T.nn.MSELoss(size_average=False), T.nn.L1Loss(reduce=False)]))
        return [layer(T.ones(3), T.zeros(3)) for layer in layers]

    with pytest.warns(UserWarning, match="size_average"):
        assert_same(losses(af), losses(torch))


def test_pytorchs_optimizer_state_reaches_the_same_entries_of_a_parameter_dict(tmp_path):
    def parts(T):
        named = T.nn.ParameterDict({"b": T.ones(1), "a": T.ones(1)})
        return named, T.optim.SGD(named.parameters(), 0.1, momentum=0.9)

    named, optimizer = parts(torch)
    (named["a"] + 2 * named["b"]).backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), tmp_path / "theirs.pt")
    state = af.load(tmp_path / "theirs.pt")
    for _ in range(2):
        named, optimizer = parts(af)
        optimizer.load_state_dict(state)
        assert [optimizer.state[named[key]]["momentum_buffer"].item() for key in "ab"] == [1, 2]
        af.save(optimizer.state_dict(), tmp_path / "ours")
        state = af.load(tmp_path / "ours")


def test_a_subclass_of_parameter_may_take_other_arguments_in_new():
    class Scaled(nn.Parameter):
        def __new__(cls, data, factor):
            return super().__new__(cls, data * factor)

    parameter = copy.deepcopy(Scaled(af.ones(1), 0))
    assert (type(parameter), parameter.item(), parameter.requires_grad) == (Scaled, 0, True)


def test_hooks_can_be_removed_through_pytorchs_dictionaries():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
    layer.register_forward_hook(lambda _, args, result: result + 10)
    layer._forward_hooks = collections.OrderedDict()
    assert layer(0) == 1
    layer._forward_pre_hooks.clear()
    assert layer(0) == 0


def test_a_state_dict_may_be_added_to_another():
    destination = {"epoch": af.ones(1)}
    assert nn.PReLU().state_dict(destination, "net.") is destination and list(destination) == ["epoch", "net.weight"]


def test_a_module_does_not_become_integers():
    layer = nn.PReLU().requires_grad_(False)
    with pytest.raises(TypeError, match="give a floating dtype"):
        layer.to(af.int64)
    assert layer.weight.item() == 0.25
