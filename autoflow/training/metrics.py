"""What `fit` measures besides the loss."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from autoflow.core.tensor import Tensor
from autoflow.nn import BCELoss
from autoflow.nn.functional import binary_cross_entropy

Metric = Callable[[Any, Any], Any]
Metrics = Mapping[str, Metric | str] | Iterable[Metric | str] | str

VALIDATION = "validation_"
"""Starts the name of what is measured on the validation data."""
STANDARD_COLUMNS = ("epoch", "step", "loss", "lr")


def _accuracy(output: Tensor, target: Tensor, threshold: float) -> Tensor:
    """The share of right answers, from a score for each class along dimension 1, or from one score for yes or no."""
    if output.ndim > 1 and output.shape[1] > 1:
        answers, truth = output.argmax(1), target.argmax(1) if target.shape == output.shape else target
    else:
        answers, truth = output > threshold, target > 0.5
    return (answers == truth.reshape(answers.shape)).float().mean()


def _name_of(metric: Metric | str) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def named_metrics(metrics: Metrics, loss: Metric) -> dict[str, Metric]:
    """Each metric as a function, under the name of its column. The loss says whether outputs are probabilities."""
    listed = [metrics] if isinstance(metrics, str) else metrics
    pairs = listed.items() if isinstance(listed, Mapping) else [(_name_of(metric), metric) for metric in listed]
    threshold = 0.5 if isinstance(loss, BCELoss) or loss is binary_cross_entropy else 0.0
    named: dict[str, Metric] = {}
    for name, metric in pairs:
        function = functools.partial(_accuracy, threshold=threshold) if metric == "accuracy" else metric
        if not callable(function):
            raise ValueError(f"fit: {metric!r} is not a metric: give 'accuracy' or a function of output and target")
        if name in named or name in STANDARD_COLUMNS or name.startswith(VALIDATION):
            raise ValueError(f"fit: a metric cannot be named {name!r}: give it another name, in a dict")
        named[name] = function
    return named
