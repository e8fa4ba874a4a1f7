"""`summary` and `profile`."""

import json

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import autoflow as af
from autoflow import nn


def convolutional(layers):
    return layers.Sequential(
        layers.Conv2d(2, 4, 3, stride=2, groups=2),
        layers.Sequential(layers.BatchNorm2d(4), layers.Dropout(), layers.ConvTranspose2d(4, 3, 2, stride=2)),
        layers.Sequential(layers.Conv2d(3, 3, 3, padding=1, groups=3), layers.Flatten()),
        layers.Linear(192, 5),
    )


def test_summary_counts_what_pytorch_does(capsys):
    model, reference = convolutional(nn), convolutional(torch.nn)
    model[3].bias.requires_grad_(False)
    found = af.summary(model, np.zeros((6, 2, 9, 9)))
    with FlopCounterMode(display=False) as counter:
        reference(torch.zeros(6, 2, 9, 9))
    count = sum(parameter.numel() for parameter in reference.parameters())
    assert (found.parameters, found.trainable, found.flops) == (count, count - 5, counter.get_total_flops())
    assert [layer.name for layer in found.layers] == ["", "0", "1", "1.0", "1.1", "1.2", "2", "2.0", "2.1", "3"]
    assert ["3", "Linear", "(6,", "5)", "965", "11,520"] in map(str.split, capsys.readouterr().out.splitlines())


def test_summary_counts_the_products_inside_attention_and_recurrence():
    x = af.zeros(2, 5, 8)
    attention = nn.Module()
    attention.forward = nn.functional.scaled_dot_product_attention
    assert af.summary(attention, (x, x), x).flops == 2 * 2 * (2 * 5 * 5 * 8)
    assert af.summary(nn.LSTM(8, 3), x).flops == 2 * 10 * 4 * 3 * (8 + 3)


def test_summary_counts_the_parameters_of_lazy_layers():
    assert af.summary(nn.Sequential(nn.LazyLinear(2)), af.ones(3, 4), show=False).parameters == 10


def test_summary_leaves_the_model_as_it_was_even_after_an_error():
    model = convolutional(nn)
    model[1][1].eval()
    with pytest.raises(RuntimeError, match="linear"):
        af.summary(model, af.ones(6, 2, 7, 7))
    assert af.summary(af.jit(model), af.ones(6, 2, 9, 9), show=False).layers[0].shapes == "(6, 5)"
    assert model[1][0].num_batches_tracked == 0 and model[1][0].training and not model[1][1].training


def work(x):
    return ((x @ x).tanh() * 2).exp()


def test_a_profile_has_each_eager_op_and_each_fused_kernel():
    x, compiled = af.randn(8, 8), af.jit(work)
    expected = [compiled(x).tolist() for _ in range(3)][-1]
    with af.profile() as both:
        with af.profile() as eager:
            work(x), work(x)
        with af.profile() as fused:
            result = compiled(x)
    work(x)
    assert result.tolist() == expected
    assert {total.name: total.calls for total in eager.totals()} == {"matmul": 2, "tanh": 2, "mul": 2, "exp": 2}
    assert any("tanh + mul + exp" in total.name for total in fused.totals())
    assert {total.name for total in fused.totals("op")} == {"matmul", "tanh", "mul", "exp"}
    assert sum(total.seconds for total in fused.totals("op")) == pytest.approx(sum(s.seconds for s in fused.steps))
    assert both.steps == eager.steps + fused.steps


def test_a_profile_prints_as_a_table_and_saves_as_a_trace(tmp_path):
    x = af.randn(8, 8)
    with af.profile() as profile:
        work(x)
    assert "matmul" in str(profile) and "2 others" in profile.table(limit=2)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["matmul", "tanh", "mul", "exp"]
    with af.profile() as empty:
        pass
    assert "all kernels" in str(empty)
