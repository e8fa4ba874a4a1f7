"""`fit` does what a plain loop would, stops when it should, and resumes exactly."""

import ast
import csv
import itertools
import re
import signal
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import autoflow as af
from autoflow import nn
from autoflow.optim import lr_scheduler
from autoflow.utils import data

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(70, 4))
Y = (X[:, 0] + X[:, 1] > 0).astype(np.int32) + (X[:, 2] > 1)
TRAIN, VALIDATION = (X[:50], Y[:50]), (X[50:], Y[50:])


def network(library=af, *extra):
    library.manual_seed(0)
    return library.nn.Sequential(library.nn.Linear(4, 8), library.nn.Tanh(), *extra, library.nn.Linear(8, 3))


def run(model=None, train=TRAIN, validation=VALIDATION, loss=nn.functional.cross_entropy, lr=0.05, **options):
    model = network() if model is None else model
    options = {"epochs": 3, "batch_size": 16} | options
    return af.fit(model, loss, af.optim.Adam(model.parameters(), lr), train, validation, **options)


def weights(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("by_step", [False, True])
def test_fit_is_pytorchs_plain_loop(by_step):
    def training(library, model):
        optimizer, schedulers = library.optim.SGD(model.parameters(), 0.5, 0.9), library.optim.lr_scheduler
        return optimizer, schedulers.OneCycleLR(optimizer, 0.5, 12) if by_step else schedulers.StepLR(optimizer, 1, 0.5)

    ours, theirs = network(), network(torch)
    theirs.load_state_dict({name: torch.tensor(value) for name, value in weights(ours).items()})
    optimizer, scheduler = training(af, ours)
    options = {"batch_size": 16, "shuffle": False, "clip": 0.3, "metrics": ["accuracy"], "scheduler": scheduler}
    history = af.fit(ours, nn.CrossEntropyLoss(), optimizer, TRAIN, VALIDATION, epochs=3, **options)

    (optimizer, scheduler), x, y = training(torch, theirs), torch.tensor(X).float(), torch.tensor(Y).long()
    losses, rates, scores = [], [], []
    for _ in range(3):
        for inputs, targets in zip(x[:50].split(16), y[:50].split(16), strict=True):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(theirs(inputs), targets)).backward()
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
            optimizer.step()
            losses.append(loss.item())
            rates.append(scheduler.get_last_lr()[0])
            if by_step or len(inputs) < 16:
                scheduler.step()
        logits = theirs(x[50:]).detach()
        scores.append([torch.nn.functional.cross_entropy(logits, y[50:]), (logits.argmax(1) == y[50:]).float().mean()])
    np.testing.assert_allclose([history.losses, history.rates], [losses, rates], rtol=1e-4)
    np.testing.assert_allclose(history["loss"], np.reshape(losses, (3, 4)) @ [16, 16, 16, 2] / 50, rtol=1e-4)
    np.testing.assert_allclose([history["validation_loss"], history["validation_accuracy"]], np.transpose(scores), 1e-4)
    assert history["step"] == [4, 8, 12] and not ours.training


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(*TRAIN, strict=True)


@pytest.mark.parametrize(
    "train",
    [
        lambda: [af.tensor(part) for part in TRAIN],
        lambda: list(zip(*TRAIN, strict=True)),
        lambda: data.DataLoader(data.TensorDataset(*map(af.tensor, TRAIN)), 16),
        Stream,
    ],
    ids=["tensors", "samples", "loader", "stream"],
)
def test_every_form_of_data_trains_alike(train):
    np.testing.assert_allclose(run(train=train(), shuffle=False).losses, run(shuffle=False).losses, rtol=1e-5)


def test_several_inputs_and_a_float64_target_under_no_grad_and_lbfgs():
    class Sum(nn.Linear):
        def forward(self, first, second):
            return super().forward(first + second)

    model = Sum(4, 1)
    optimizer = af.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    with af.no_grad():
        af.fit(model, nn.MSELoss(), optimizer, (X, X, X[:, :1] * 4), epochs=2, batch_size=70)
    np.testing.assert_allclose(model.weight.tolist(), [[2, 0, 0, 0]], atol=1e-3)


def test_accuracy_of_one_logit():
    model = nn.Linear(4, 1)
    model.load_state_dict({"weight": af.tensor([[1.0, 0, 0, 0]]), "bias": af.zeros(1)})
    history = run(model, (X, 1.0 * (X[:, :1] > 1)), None, nn.BCEWithLogitsLoss(), 0, epochs=1, metrics="accuracy")
    assert history["accuracy"] == pytest.approx([np.mean((X[:, 0] > 0) == (X[:, 0] > 1))])


def test_accuracy_of_probabilities_and_of_labels_in_a_column():
    model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
    model[0].load_state_dict({"weight": af.tensor([[1.0, 0, 0, 0]]), "bias": af.zeros(1)})
    history = run(model, (X, 1.0 * (X[:, :1] > 0)), None, nn.BCELoss(), 0, epochs=1, metrics={"hits": "accuracy"})
    assert history["hits"] == [1]

    def loss(output, target):
        return nn.functional.cross_entropy(output, target.flatten())

    flat, column = (run(None, (X, y), None, loss, metrics="accuracy")["accuracy"] for y in (Y, Y[:, None]))
    assert column == flat


def test_nested_targets_take_the_models_dtype():
    samples = [(x, (x[:3], {"again": x[1:]})) for x in X]

    def loss(output, target):
        assert target[0].dtype is target[1]["again"].dtype is af.float32
        return output.sum()

    assert list(run(None, samples, None, loss, epochs=1)) == ["epoch", "step", "loss", "lr"]


def test_fit_stands_on_public_names():
    public = (af, af.autograd, af.distributed, af.testing, nn, nn.functional, nn.utils, af.optim, lr_scheduler, data)
    members = {id(member) for module in public for member in vars(module).values()}
    for name in ("batches", "fitting", "metrics", "progress", "resuming", "stepping"):
        module = getattr(af.training, name)
        for node in ast.walk(ast.parse(Path(module.__file__).read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and re.match(r"autoflow\.(?!training)", node.module):
                assert all(id(getattr(module, alias.name)) in members for alias in node.names), ast.unparse(node)
            assert not (
                isinstance(node, ast.Attribute) and re.fullmatch(r"(?!self\._).*\._[a-z]\w*", ast.unparse(node))
            )


def test_early_stopping_ends_with_the_best_weights():
    model, snapshots = network(), []
    scores = itertools.chain.from_iterable([0.0, score] for score in [1, 3, 5, 5, 2, 4, 9])
    history = run(
        model, epochs=7, batch_size=50, metrics={"score": lambda output, target: next(scores)}, patience=3,
        monitor="validation_score", mode="max", callbacks=[lambda _: snapshots.append(weights(model))],
    )  # fmt: skip
    assert (len(history), history.best_epoch) == (6, 3)
    assert weights(model) == snapshots[2] != snapshots[-1]


def test_a_plateau_scheduler_follows_the_monitored_value():
    model = network()
    optimizer = af.optim.SGD(model.parameters(), 0.1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=100)
    history = af.fit(model, nn.CrossEntropyLoss(), optimizer, TRAIN, VALIDATION, epochs=2, scheduler=scheduler)
    assert scheduler.best == min(history["validation_loss"])
    options = {"scheduler": scheduler, "metrics": "accuracy", "monitor": "accuracy"}
    with pytest.raises(ValueError, match="give the scheduler mode='max'"):
        af.fit(model, nn.CrossEntropyLoss(), optimizer, TRAIN, epochs=1, **options)


def test_a_callback_stops_the_run_only_by_returning_true():
    assert len(run(epochs=9, callbacks=[lambda history: len(history) == 2, len])) == 2


def test_a_layer_left_in_eval_mode_stays_frozen():
    model = network(af, nn.BatchNorm1d(8).eval(), nn.BatchNorm1d(8))
    run(model, epochs=2)
    assert [model[index].num_batches_tracked.item() for index in (2, 3)] == [0, 8]


def test_a_non_finite_loss_names_its_step_and_spoils_nothing(tmp_path):
    model, steps, path = network(), itertools.count(1), tmp_path / "run"

    def loss(output, target):
        return nn.functional.cross_entropy(output, target) * (np.nan if next(steps) == 7 else 1.0)

    with pytest.raises(FloatingPointError, match="not finite at step 7, in epoch 2"):
        run(model, validation=None, loss=loss, checkpoint=path)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert run(validation=None, loss=loss, checkpoint=path).losses == run(validation=None, loss=loss).losses


def test_weights_that_an_epochs_last_step_spoils_are_not_saved(tmp_path):
    with pytest.raises(FloatingPointError, match="weights are not finite after step 1"):
        run(batch_size=50, loss=lambda output, target: (output * 0).sum().sqrt(), checkpoint=tmp_path / "run")
    assert not list(tmp_path.iterdir())


RESUMABLE = """
    import os, random, signal
    import numpy as np
    import autoflow as af

    class Noisy(af.utils.data.TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + 0.1 * (random.random() + np.random.rand()), y

    def loss(output, target):
        if scheduler.last_epoch == int(os.environ["DIE_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)
        return af.nn.functional.mse_loss(output, target)

    af.manual_seed(0), random.seed(0), np.random.seed(0)
    x = af.randn(40, 4)
    loader = af.utils.data.DataLoader(Noisy(x, x[:, :1]), 8, shuffle=True, generator=af.Generator().manual_seed(1))
    model = af.nn.Sequential(af.nn.Linear(4, 8), af.nn.BatchNorm1d(8), af.nn.Dropout(0.2), af.nn.Linear(8, 1))
    optimizer = af.optim.AdamW(model.parameters())
    scheduler = af.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 30)
    history = af.fit(
        model, loss, optimizer, loader, (x, -x[:, :1]),
        epochs=6, scheduler=scheduler, patience=6, checkpoint=os.environ["FILE"],
    )
    print(history.epochs, history.losses, [tensor.tolist() for tensor in model.state_dict().values()])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_weights(python):
    assert python.start(RESUMABLE, DIE_AT=17, FILE="killed").wait() == -signal.SIGKILL
    assert python(RESUMABLE, DIE_AT=3, FILE="killed") == python(RESUMABLE, DIE_AT=-1, FILE="whole")


@pytest.mark.parametrize("difference", ["file", "optimizer", "metrics"])
def test_another_runs_checkpoint_is_refused_and_nothing_changes(tmp_path, difference):
    path, model = tmp_path / "run", network()
    run(checkpoint=path, metrics=["accuracy"] * (difference == "metrics"))
    if difference == "file":
        af.save(model.state_dict(), path)
    optimizer = (af.optim.SGD if difference == "optimizer" else af.optim.Adam)(model.parameters())
    before = path.read_bytes(), weights(model)
    with pytest.raises(ValueError, match="cannot resume"):
        af.fit(model, nn.CrossEntropyLoss(), optimizer, TRAIN, VALIDATION, epochs=5, checkpoint=path)
    assert (path.read_bytes(), weights(model)) == before


def test_the_bar_shows_only_when_asked_or_on_a_terminal(capsys):
    run()
    assert capsys.readouterr() == ("", "")
    history = run(progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "epoch 3/3" in last and "12/12" in last and f"validation loss {history['validation_loss'][-1]:.4g}" in last


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": 0}, ValueError, "epochs=0"),
        ({"train": X}, TypeError, "inputs, targets"),
        ({"train": (X, Y[:5])}, ValueError, "first sizes"),
        ({"validation": (X[:0], Y[:0])}, ValueError, "no samples"),
        ({"train": data.TensorDataset(af.tensor(X))}, TypeError, "each sample"),
        ({"train": data.DataLoader(range(3), 2)}, ValueError, "the DataLoader has 2"),
        ({"train": data.DataLoader(range(3), 16), "shuffle": True}, ValueError, "the DataLoader has False"),
        ({"train": {"x": X, "y": Y}}, TypeError, "got a dict"),
        ({"train": torch.utils.data.DataLoader(range(3))}, TypeError, "got a torch.utils"),
        ({"loss": nn.CrossEntropyLoss}, ValueError, "not a function"),
        ({"metrics": ["f1"]}, ValueError, "not a metric"),
        ({"metrics": {"loss": max}}, ValueError, "cannot be named"),
        ({"monitor": "val_loss"}, ValueError, "validation_loss"),
        ({"metrics": [max], "monitor": "max"}, ValueError, "mode="),
        ({"scheduler": lr_scheduler.StepLR(af.optim.SGD([af.zeros(1)]), 1)}, ValueError, "another optimizer"),
    ],
)
def test_bad_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


def test_the_csv_has_a_row_for_each_epoch(tmp_path):
    history = run(metrics={"hits, top 1": lambda output, target: (output.argmax(1) == target).float().mean()})
    history.to_csv(tmp_path / "run.csv")
    with open(tmp_path / "run.csv", newline="") as file:
        assert [{name: float(text) for name, text in row.items()} for row in csv.DictReader(file)] == history.epochs


def test_the_plot_has_both_losses_the_best_epoch_and_panels(tmp_path):
    history = run(metrics=["accuracy"])
    losses, accuracy, rate = history.plot(tmp_path / "run.png").axes
    lines = {line.get_label(): line.get_xydata() for line in losses.lines}
    np.testing.assert_allclose(lines["train"], np.transpose([np.arange(1, 13) / 4, history.losses]))
    assert lines["validation"][:, 1].tolist() == history["validation_loss"]
    best = 1 + np.argmin(history["validation_loss"])
    assert lines[f"best: epoch {best}"].tolist() == [[best, min(history["validation_loss"])]]
    assert (accuracy.get_ylabel(), rate.get_ylabel()) == ("accuracy", "learning rate")
    assert (tmp_path / "run.png").stat().st_size


def test_runs_with_different_columns_are_compared():
    figure = af.compare_runs({"a": run(metrics=["accuracy"], epochs=1), "b": run(validation=None, epochs=1)})
    names = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert names == ["a", "b", "validation", "best epoch"]


@pytest.mark.filterwarnings("error")
def test_many_runs_with_long_names_leave_room_for_the_curves():
    history = run(epochs=1, metrics={"a long name in $, " * 5: "accuracy"})
    figure = af.compare_runs({f"run {number} costs $1 or $2, " * 6: history for number in range(12)})
    figure.draw_without_rendering()
    (legend,), (losses, metric, _) = figure.legends, figure.axes
    assert len({str(line.get_color()) for line in legend.legend_handles[:12]}) == 12
    assert losses.bbox.width > figure.bbox.width / 2 and losses.bbox.height > 2 * figure.dpi
    assert figure.bbox.containsx(legend.get_window_extent().x0)
    assert metric.yaxis.label.get_window_extent().height <= metric.bbox.height


def test_a_live_curve_is_shown_once_and_then_updated(monkeypatch):
    shown = []

    def display(bundle, raw, display_id):
        shown.append(("display", bundle["image/png"][:4]))
        return types.SimpleNamespace(update=lambda bundle, raw: shown.append(("update", bundle["image/png"][:4])))

    with pytest.raises(RuntimeError, match="no notebook"):
        af.LiveCurve()
    monkeypatch.setitem(sys.modules, "ipykernel", types.SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    live = af.LiveCurve()
    for _ in range(2):
        run(epochs=2, callbacks=[live], progress=False)
    assert shown == [("display", b"\x89PNG"), ("update", b"\x89PNG")] * 2
