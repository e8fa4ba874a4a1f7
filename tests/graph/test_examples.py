"""The two examples of graphs, run as a user would."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "files"), [("graph_session", {"loss.png"}), ("finetune_graph", {"loss.png", "tuned.pb"})]
)
def test_an_example_learns(name, files, monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sys.argv", [name, "--epochs", "2", "--out", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert float(capsys.readouterr().out.splitlines()[-1].removeprefix("test accuracy ")) > 0.7
    assert {path.name for path in tmp_path.iterdir()} == files
