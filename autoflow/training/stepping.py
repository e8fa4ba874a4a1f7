"""One pass over the data: to train, or to measure."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoflow.autograd import enable_grad, no_grad
from autoflow.autograd.dispatch import apply
from autoflow.compiler.jit import jit
from autoflow.core.op import composite
from autoflow.core.tensor import Tensor
from autoflow.distributed import Group
from autoflow.nn import Module
from autoflow.nn.utils import clip_grad_norm_
from autoflow.ops.checks import within
from autoflow.optim import LBFGS, Optimizer
from autoflow.optim.lr_scheduler import LRScheduler
from autoflow.training.batches import inputs_and_target, shards
from autoflow.training.history import History
from autoflow.utils.data import DataLoader

Metric = Callable[[Any, Any], Any]


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    """The share of right answers, from a logit for each class along dimension 1, or from one logit for yes or no."""
    if output.ndim > 1 and output.shape[1] > 1:
        return (output.argmax(1) == (target.argmax(1) if target.shape == output.shape else target)).float().mean()
    return ((output > 0) == (target.reshape(output.shape) > 0.5)).float().mean()


class _NotFinite(Exception):
    pass


@composite(differentiable=False)
def _require_finite(loss: Tensor) -> None:
    """Stops a compiled step before it updates anything. Reading the loss there would split its plan in two."""
    within(loss.isfinite().long(), 1, 2, _NotFinite, "the loss is not finite")


@dataclass
class Trainer:
    model: Module
    loss: Callable[[Any, Any], Tensor]
    optimizer: Optimizer
    metrics: Mapping[str, Metric]
    clip: float | None
    scheduler: LRScheduler | None
    """One that moves at every step."""
    history: History
    group: Group

    def __post_init__(self) -> None:
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.dtype = next(self.model.parameters(), self.parameters[0]).dtype

    def _forward(self, batch: Any) -> list[Any]:
        """The loss, then each metric."""
        inputs, target = inputs_and_target(batch, self.dtype)
        output = self.model(*inputs)
        scores = [self.loss(output, target)]
        if self.metrics:
            with no_grad():
                detached = output.detach() if isinstance(output, Tensor) else output
                scores += [metric(detached, target) for metric in self.metrics.values()]
        return scores

    def _differentiate(self, batch: Any, weight: float) -> list[Any]:
        """Fill the gradients, and return the whole batch's scores."""
        self.optimizer.zero_grad()
        scores = self._forward(batch)
        if self.group.size == 1:
            scores[0].backward()
        else:
            (scores[0] * weight).backward()
            scores = np.mean(self.group.gather([float(score) * weight for score in scores]), 0).tolist()
        if self.clip is not None:
            clip_grad_norm_(self.parameters, self.clip)
        return scores

    def _step(self, batch: Any, weight: float) -> list[Any]:
        scores = self._differentiate(batch, weight)
        apply(_require_finite, scores[:1])
        if isinstance(self.optimizer, LBFGS):
            self.optimizer.step(lambda: self._differentiate(batch, weight)[0])
        else:
            self.optimizer.step()
        return scores

    def _means(self, rows: list[Any], sizes: list[float]) -> dict[str, float]:
        if not rows:
            raise ValueError("fit: the data gave no batches: it is empty, or smaller than a batch that it drops")
        parts = self.group.gather((np.multiply(np.transpose(rows), sizes).sum(1), sum(sizes)))
        means = np.sum([totals for totals, _ in parts], 0) / sum(count for _, count in parts)
        return dict(zip(("loss", *self.metrics), means.tolist(), strict=True))

    @enable_grad
    def train(self, loader: DataLoader[Any], progress: Callable[[], object]) -> dict[str, float]:
        step, rows, sizes = jit(self._step), [], []
        for batch, size, weight in shards(loader, self.group):
            try:
                rows.append([float(score) for score in step(batch, weight)])
            except _NotFinite:
                raise self._divergence(f"the loss is not finite at step {len(self.history.losses) + 1}") from None
            sizes.append(size)
            self.history.losses.append(rows[-1][0])
            self.history.rates.append(float(self.optimizer.param_groups[0]["lr"]))
            if self.scheduler is not None:
                self.scheduler.step()
            progress()
        return self._means(rows, sizes)

    def finish_epoch(self) -> None:
        """Check that the weights are fit to keep, and give all ranks the buffers of rank 0."""
        if not all(parameter.isfinite().all() for parameter in self.parameters):
            raise self._divergence(f"the weights are not finite after step {len(self.history.losses)}")
        buffers = [buffer.detach() for buffer in self.model.buffers()]
        for buffer, value in zip(buffers, self.group.broadcast(buffers), strict=True):
            if self.group.rank:
                buffer.copy_(value)

    def _divergence(self, problem: str) -> FloatingPointError:
        advice = "check the data for NaNs, lower the learning rate, or clip the gradients"
        return FloatingPointError(f"fit: {problem}, in epoch {len(self.history) + 1}: {advice}")

    @no_grad
    def evaluate(self, loader: DataLoader[Any]) -> dict[str, float]:
        forward, rows, sizes = jit(self._forward), [], []
        for batch, size, _ in shards(loader, self.group):
            rows.append([float(score) for score in forward(batch)])
            sizes.append(size)
        return self._means(rows, sizes)
