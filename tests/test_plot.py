"""Loss curves."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import autoflow as af


def test_a_curve_is_drawn_raw_and_smoothed_with_labels(tmp_path):
    losses = 2 + np.random.default_rng(0).normal(0, 0.1, 2000)
    (ax,) = af.plot.loss_curves({"train": losses, "test": {500: 1.5, 1000: 1.0}}, tmp_path / "new" / "loss.png").axes
    raw, smooth, test = ax.lines
    np.testing.assert_array_equal(raw.get_ydata(), losses)
    assert smooth.get_ydata()[1000] == pytest.approx(losses[975:1026].mean())
    assert test.get_xydata().tolist() == [[500, 1.5], [1000, 1]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("step", "loss")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["train", "test"]
    assert (tmp_path / "new" / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_tensors_that_require_grad_are_drawn_on_the_given_axes():
    ax, losses = Figure().subplots(), af.tensor([3.0, 2.0], requires_grad=True)
    assert af.plot.loss_curves({"one": losses, "many": list(losses), "none": []}, ax=ax) is ax.figure
    assert [list(line.get_ydata()) for line in ax.lines] == [[3, 2], [3, 2], []]


def test_names_stay_text(tmp_path):
    names = ["_hidden", r"cost in $\oops$"]
    (ax,) = af.plot.loss_curves(dict.fromkeys(names, (2, 1)), tmp_path / "loss.png").axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_a_million_points_are_thinned_without_losing_spikes():
    losses = np.ones(1_000_003)
    losses[[123_457, 700_001, -1]] = 50, 0.5, 7
    raw = af.plot.loss_curves({"train": losses}).axes[0].lines[0].get_xydata().tolist()
    assert len(raw) < 5000 and all(point in raw for point in ([123_457, 50], [700_001, 0.5], [1_000_002, 7]))


def test_one_wild_value_does_not_spoil_the_rest_of_the_smoothed_line():
    losses = np.ones(400)
    losses[[10, 20, 30]] = np.nan, np.inf, 1e30
    (ax,) = af.plot.loss_curves({"train": losses}).axes
    np.testing.assert_allclose(ax.lines[1].get_ydata()[60:], 1)
    assert ax.get_yscale() == "log"


def test_values_that_are_not_finite_are_marked_and_never_bridged():
    losses = np.ones(1000)
    losses[[*range(300, 400), *range(900, 1000)]], losses[650] = np.nan, np.inf
    (ax,) = af.plot.loss_curves({"train": losses}).axes
    _, smooth, crosses = ax.lines
    np.testing.assert_array_equal(np.isfinite(smooth.get_ydata()), np.isfinite(losses))
    assert list(crosses.get_xdata()) == [*range(300, 400, 10), 650, *range(900, 1000, 10)]
    assert ax.get_xlim()[1] > 999


@pytest.mark.parametrize(
    ("curves", "error"),
    [([1, 2], TypeError), ({}, ValueError), ({"a": [[1, 2]]}, ValueError), ({"a": ["x"]}, TypeError)],
)
def test_bad_curves_raise(curves, error):
    with pytest.raises(error, match="^loss_curves: "):
        af.plot.loss_curves(curves)
