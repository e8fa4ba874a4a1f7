"""The package's public names, and the keywords that whole families of functions share."""

import importlib
import inspect
import pickle

import numpy as np
import pytest
import torch

import autoflow as af
from tests.ops.harness import assert_same
from tests.ops.test_random import DRAWS
from tests.ops.test_records import RECORDS

NOT_OPS = {
    "data_ptr", "get_rng_state", "initial_seed", "is_complex", "is_contiguous", "is_floating_point", "is_tensor",
    "item", "manual_seed", "numel", "numpy", "pin_memory", "result_type", "seed", "set_default_tensor_type",
    "set_printoptions", "set_rng_state", "tolist",
}  # fmt: skip
"""These compute no tensor."""


def _ops(owner):
    """The public functions of a module or class that the ops define."""
    defined = ("autoflow.ops", "autoflow.nn", "autoflow.linalg", "autoflow.special")
    functions = inspect.getmembers(owner, inspect.isfunction)
    return {
        name: inspect.unwrap(function)
        for name, function in functions
        if name in getattr(owner, "__all__", [name])
        and not name.startswith("_")
        and inspect.unwrap(function).__module__.startswith(defined)
    }


def test_every_public_op_has_a_record():
    """An in-place form, or another name for the same function, shares the record. Draws have theirs in test_random."""
    owners = {
        "": af,
        "Tensor.": af.Tensor,
        "functional.": af.nn.functional,
        "linalg.": af.linalg,
        "special.": af.special,
    }
    named = {
        name for title in (*(record.name for record in RECORDS), *DRAWS) for name in title.partition("/")[0].split()
    }
    ops = {(prefix, name): op for prefix, owner in owners.items() for name, op in _ops(owner).items()}
    covered = {
        op for (prefix, name), op in ops.items() if prefix + name in named or (prefix != "linalg." and name in named)
    }
    missing = [prefix + name for (prefix, name), op in ops.items() if op not in covered and name not in NOT_OPS]
    assert missing == []


def test_no_helper_leaks_into_the_top_level():
    """A name that PyTorch lacks must be one that a feature of autoflow's own exports on purpose."""
    features = (af.boundary, af.checkpoint, af.graph, af.training)
    own = {"ClosedError", "string", *(name for feature in features for name in feature.__all__)}
    public = {name for name, value in vars(af).items() if not name.startswith("_") and not inspect.ismodule(value)}
    assert sorted(name for name in public - own if not hasattr(torch, name)) == []


def test_ops_are_functions_and_methods_only_where_pytorch_has_them():
    assert [name for name in _ops(af) if not hasattr(torch, name)] == []
    assert [name for name in _ops(af.Tensor) if not hasattr(torch.Tensor, name)] == []


def test_every_op_has_a_docstring():
    for owner in (af, af.Tensor, af.linalg):
        assert [name for name in _ops(owner) if not getattr(owner, name).__doc__] == []


@pytest.mark.parametrize(
    "path", ["linalg", "special", "random", "testing", "distributions", "amp", "cuda", "cuda.amp", "backends.cudnn"]
)
def test_submodules_can_be_imported_and_reached_as_attributes(path):
    owner = af
    for name in path.split("."):
        owner = getattr(owner, name)
    assert importlib.import_module(f"autoflow.{path}") is owner


def test_functions_can_be_pickled_as_a_models_attributes_are():
    for function in (af.tanh, af.relu, af.softmax, af.concat, af.atan, af.linalg.norm, af.linalg.vector_norm):
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    "call",
    [
        lambda T, x: [x.sum(axis=1, keepdims=True), T.mean(x, axis=(0, 1)), x.argmax(axis=0), *T.max(x, axis=1)],
        lambda T, x: [T.cat([x, x], axis=1), T.stack([x], axis=2), x.unsqueeze(axis=0), x.softmax(axis=1)],
        lambda T, x: [x.cumsum(axis=1), x.clone().cumsum_(axis=0), T.swapaxes(x, axis0=0, axis1=1)],
    ],
)
def test_numpys_keywords_are_taken(call):
    assert_same(*(call(T, T.arange(6.0).reshape(2, 3)) for T in (af, torch)))


def test_a_keyword_cannot_be_given_under_both_names():
    with pytest.raises(TypeError, match="sum: got both axis and dim"):
        af.ones(2).sum(dim=0, axis=0)


def test_a_dimension_that_is_given_under_neither_name_is_missed():
    with pytest.raises(TypeError, match="cumsum: the argument dim is missing"):
        af.ones(2).cumsum()


def test_out_is_written_and_returned():
    x, row, grown = af.arange(3.0), af.zeros(2, 3), af.empty(0)
    assert af.add(x, 1, out=row[1]).tolist() == [1, 2, 3] and row.tolist() == [[0, 0, 0], [1, 2, 3]]
    assert af.cat([x, x], out=grown) is grown and grown.shape == (6,)
    values, indices = af.zeros(()), af.zeros((), dtype=af.int64)
    assert af.max(x, 0, out=(values, indices)).indices is indices and values.item() == 2


def test_an_out_that_does_not_suit_is_refused_and_left_alone():
    out = af.zeros(3, dtype=af.int64)
    for operand in (af.ones(3), af.ones(2, dtype=af.int64), af.ones(3, requires_grad=True)):
        with pytest.raises(RuntimeError, match=r"^mul: "):
            af.mul(operand, 2, out=out)
    assert out.tolist() == [0, 0, 0]


def test_the_old_tensor_classes_make_and_recognise_tensors():
    assert af.FloatTensor(2, 3).shape == af.Tensor(af.Size([2, 3])).shape == (2, 3)
    assert_same(af.LongTensor(np.array([1.5, 2])), torch.LongTensor([1, 2]))
    assert isinstance(af.arange(2), af.LongTensor) and not isinstance(af.arange(2), af.FloatTensor)
    assert af.ones(1).type(af.arange(2).type()).dtype is af.int64


def test_the_default_dtype_can_be_set_by_class():
    try:
        af.set_default_tensor_type("torch.DoubleTensor")
        assert af.Tensor([1]).dtype is af.float64
    finally:
        af.set_default_tensor_type(af.FloatTensor)


def test_print_options_last_until_a_profile_resets_them():
    x = af.tensor([1 / 3, 1e-6])
    before = repr(x)
    af.set_printoptions(precision=2, sci_mode=False)
    changed = repr(x)
    af.set_printoptions(profile="default")
    assert (changed, repr(x)) == ("tensor([0.33, 0.00])", before)


def test_wrapping_a_tensor_in_the_class_keeps_its_history():
    x = af.ones(2, requires_grad=True)
    af.Tensor(x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_numpy_functions_give_tensors_back():
    assert_same(*([np.exp(T.ones(2)), T.ones(2) @ np.ones((2, 3), np.float32)] for T in (af, torch)))
    assert isinstance(np.exp(af.ones(2)), af.Tensor)


def test_a_script_written_for_a_gpu_trains_as_a_plain_one():
    def train(boilerplate):
        af.manual_seed(0)
        model = af.nn.Linear(3, 1).to("cuda" if af.cuda.is_available() else "cpu")
        optimizer, scaler = af.optim.SGD(model.parameters(), 0.1), af.amp.GradScaler("cuda", enabled=True)
        if boilerplate:
            af.cuda.manual_seed_all(1)
            af.backends.cudnn.benchmark = af.backends.cuda.matmul.allow_tf32 = True
            with af.autocast("cpu", dtype=af.bfloat16):
                loss = af.compile(model, mode="max-autotune")(af.randn(4, 3)).sum()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        else:
            model(af.randn(4, 3)).sum().backward()
            optimizer.step()
        return model.weight

    assert_same(train(boilerplate=True), train(boilerplate=False))


@pytest.mark.parametrize(
    "move", [lambda: af.ones(1, device="cuda"), lambda: af.ones(1).to("mps"), lambda: af.set_default_device("cuda:0")]
)
def test_other_devices_are_refused(move):
    with pytest.raises(RuntimeError, match="runs on the CPU"):
        move()


def test_inference_mode_records_no_history():
    x = af.ones(1, requires_grad=True)
    with af.inference_mode():
        assert not (x * 2).requires_grad
    assert not af.inference_mode(lambda: x * 2)().requires_grad
    assert af.inference_mode(False)(lambda: x * 2)().requires_grad


def test_assert_close_says_what_differs():
    af.testing.assert_close({"a": [af.ones(2), 1.0]}, {"a": [af.ones(2) + 1e-6, 1.0]})
    for actual, message in [(af.tensor([1.0, 1.1]), r"1 of 2 .* at \(1,\)"), (af.ones(2).double(), "float64")]:
        with pytest.raises(AssertionError, match=message):
            af.testing.assert_close(actual, af.ones(2))
