"""Modules that save and load their state in their own way."""

import copy

import pytest
import torch

import autoflow as af


def model(T, wrap=lambda module: module):
    class Counting(T.nn.PReLU):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    class Hiding(T.nn.PReLU):
        def state_dict(self, *args, **kwargs):
            named = super().state_dict(*args, **kwargs)
            del named[kwargs["prefix"] + "weight"]
            return named

        def _load_from_state_dict(self, *args):
            pass

    class Renaming(T.nn.Sequential):
        def __init__(self):
            super().__init__(T.nn.PReLU())
            self.register_buffer("table", T.ones(1))
            self.total = 1

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            destination[prefix + "halves"] = self.table / 2

        def _load_from_state_dict(self, state_dict, prefix, metadata, strict, missing, unexpected, errors):
            state_dict[prefix + "table"] = table = state_dict.pop(prefix + "halves") * 2
            if prefix + "slope" in state_dict:
                state_dict[prefix + "0.weight"] = state_dict.pop(prefix + "slope")
            self.table = T.zeros_like(table)
            super()._load_from_state_dict(state_dict, prefix, metadata, strict, missing, unexpected, errors)
            self.total = self.table.sum().item()
            if self.total < 0:
                errors.append("the table is negative")

    return T.nn.Sequential(wrap(Counting()), wrap(Hiding()), wrap(Renaming()))


def older_state(T):
    return {"0.weight": T.ones(1), "0._extra_state": {"count": 3}, "2.halves": T.ones(2), "2.slope": T.zeros(1)}


def described(net):
    values = [(key, value if isinstance(value, dict) else value.tolist()) for key, value in net.state_dict().items()]
    return values, net[2].total


@pytest.mark.parametrize("wrap", [lambda module: module, af.jit])
def test_a_childs_overrides_and_extra_state_act_as_in_pytorch(wrap, tmp_path):
    ours, theirs, values = model(af, wrap), model(torch), older_state(af)
    assert described(ours) == described(theirs)
    assert ours.load_state_dict(values) == theirs.load_state_dict(older_state(torch))
    assert described(ours) == described(theirs) and list(values) == list(older_state(af))
    af.save(ours.state_dict(), tmp_path / "ours")
    torch.save(theirs.state_dict(), tmp_path / "theirs")
    for name in ("ours", "theirs"):
        fresh = model(af, wrap)
        fresh.load_state_dict(af.load(tmp_path / name))
        assert described(fresh) == described(theirs)


def test_a_lenient_load_reports_pytorchs_keys():
    def keys(T):
        values = {"2.halves": T.ones(1), "2._extra_state": 1, "0.a.b": 1, "3.weight": 1, "2.0": 1}
        return tuple(model(T).load_state_dict(values, strict=False))

    assert keys(af) == keys(torch)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"2.slope": af.ones(2)}, "has shape"), ({"2.halves": -af.ones(1)}, "negative"), ({"other": 1}, "unexpected")],
)
def test_a_refused_load_is_undone_after_overrides_have_run(change, message, assign):
    net = model(af, af.jit)
    before, memory = described(net), net[0].weight.data_ptr()
    with pytest.raises(RuntimeError, match=message):
        net.load_state_dict(older_state(af) | change, assign=assign)
    assert (described(net), net[0].weight.data_ptr()) == (before, memory)


def test_without_overrides_a_refused_load_writes_and_sets_nothing():
    layer = model(af)[0]
    loss, state = layer(-af.ones(1, requires_grad=True)), copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match="unexpected"):
        layer.load_state_dict(state | {"_extra_state": "which set_extra_state cannot take", "other": 1})
    loss.backward()
    assert layer.weight.grad.item() == -1


def test_ties_are_checked_after_an_override_has_renamed_a_key():
    net = model(af)
    net[2][0].weight = net[0].weight
    with pytest.raises(RuntimeError, match="are tied"):
        net.load_state_dict(older_state(af))
    assert net[0].weight.item() == 0.25
