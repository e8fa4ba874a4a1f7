"""The pretrained examples, on small random weights in a folder. benchmarks/pretrained.py checks the published ones."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import autoflow as af
from autoflow.compiler.plan import Plan

CONFIG = {"vocab_size": 50, "n_positions": 32, "n_embd": 16, "n_head": 2, "n_layer": 2, "layer_norm_epsilon": 1e-5}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    af.manual_seed(0)
    return importlib.import_module


def test_gpt2_reads_a_folder_in_the_published_layout(example, tmp_path):
    gpt2 = example("gpt2")
    original = gpt2.GPT2(CONFIG)
    projections = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
    stored = {
        f"transformer.{name}": x.T if name.endswith(projections) else x for name, x in original.state_dict().items()
    }
    af.save(stored, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    tokens = af.randint(0, 50, (2, 5))
    assert af.allclose(gpt2.load_model(str(tmp_path))(tokens), original(tokens), atol=1e-4)


def test_the_cache_gives_the_logits_of_the_whole_text(example):
    model, tokens = example("gpt2").GPT2(CONFIG), af.randint(0, 50, (2, 6))
    with af.no_grad():
        whole, cache = model(tokens), model.new_cache(2, 8)
        for start, stop in ((0, 4), (4, 5), (5, 6)):
            assert af.allclose(
                model(tokens[:, start:stop], af.arange(start, stop), cache), whole[:, stop - 1], atol=1e-4
            )


@pytest.mark.parametrize("temperature", [0, 5.0])
def test_nothing_is_compiled_per_token(example, monkeypatch, temperature):
    gpt2 = example("gpt2")
    tokens = gpt2.generate(gpt2.GPT2(CONFIG), [1, 2, 3], 20, temperature)
    first = [next(tokens) for _ in range(4)]
    monkeypatch.delattr(Plan, "__init__")
    assert len([*first, *tokens]) == 20


def test_finetune_resnet_trains_and_plots(example, tmp_path, monkeypatch, capsys):
    finetune, small = example("finetune_resnet"), example("resnet").ResNet18(width=4)
    af.save(small.state_dict(), tmp_path / "model.safetensors")
    before = small.conv1.weight.detach().clone()
    options = ["--model", tmp_path, "--out", tmp_path, "--images", 8, "--size", 32, "--epochs", 1]
    monkeypatch.setattr(sys, "argv", ["finetune_resnet.py", *map(str, options)])
    monkeypatch.setattr(finetune, "ResNet18", lambda: small)
    finetune.main()
    tuned = af.load(tmp_path / "resnet18.safetensors")
    assert tuned["fc.weight"].shape == (10, 32) and not af.equal(tuned["conv1.weight"], before)
    assert (tmp_path / "loss.png").stat().st_size and "test accuracy" in capsys.readouterr().out
