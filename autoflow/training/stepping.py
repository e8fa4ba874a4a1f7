"""One epoch of `fit`: a pass to train, and a pass to measure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoflow.autograd import enable_grad, no_grad
from autoflow.compiler.jit import jit
from autoflow.core.tensor import Tensor
from autoflow.distributed import Group, shards
from autoflow.nn import Module
from autoflow.nn.utils import clip_grad_norm_
from autoflow.ops.creation import as_tensor
from autoflow.optim import LBFGS, Optimizer
from autoflow.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from autoflow.testing import assert_all
from autoflow.training.batches import inputs_and_target
from autoflow.training.history import History
from autoflow.training.metrics import VALIDATION, Metric
from autoflow.training.progress import Progress
from autoflow.utils.data import DataLoader


class _NotFinite(Exception):
    pass


@dataclass
class Trainer:
    model: Module
    loss: Metric
    optimizer: Optimizer
    metrics: Mapping[str, Metric]
    clip: float | None
    scheduler: LRScheduler | None
    schedule_by: str
    history: History
    group: Group

    def __post_init__(self) -> None:
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.dtype = next(self.model.parameters(), self.parameters[0]).dtype
        self._frozen = [module for module in self.model.modules() if self.model.training and not module.training]

    def run_epoch(self, train: DataLoader[Any], validation: DataLoader[Any] | None, progress: Progress) -> None:
        """Train on each batch, measure, and add a row to the History. The model ends in eval mode."""
        self.model.train()
        for module in self._frozen:
            module.training = False
        row = self._train(train, progress)
        self.model.eval()
        self._finish_training()
        if validation is not None:
            measured = self._evaluate(validation)
            progress.validated(measured)
            row |= {VALIDATION + name: value for name, value in measured.items()}
        history = self.history
        history.epochs.append({"epoch": len(history) + 1, "step": len(history.losses), **row, "lr": history.rates[-1]})
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(row[history.monitor])
        elif self.scheduler is not None and self.schedule_by == "epoch":
            self.scheduler.step()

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
            scores = np.mean(self.group.gather([float(score) * weight for score in scores]), axis=0).tolist()
        if self.clip is not None:
            clip_grad_norm_(self.parameters, self.clip)
        return scores

    def _step(self, batch: Any, weight: float) -> list[Any]:
        scores = self._differentiate(batch, weight)
        assert_all(as_tensor(scores[0]).isfinite(), "the loss is not finite", _NotFinite)
        if isinstance(self.optimizer, LBFGS):
            self.optimizer.step(lambda: self._differentiate(batch, weight)[0])
        else:
            self.optimizer.step()
        return scores

    def _means(self, rows: list[Any], sizes: list[float]) -> dict[str, float]:
        if not rows:
            raise ValueError("fit: the data gave no batches: it is empty, or smaller than a batch that it drops")
        own = np.multiply(np.transpose(rows), sizes).sum(axis=1)
        *totals, count = np.sum(self.group.gather([*own, sum(sizes)]), axis=0)
        return {name: float(total / count) for name, total in zip(("loss", *self.metrics), totals, strict=True)}

    @enable_grad
    def _train(self, loader: DataLoader[Any], progress: Progress) -> dict[str, float]:
        step, rows, sizes = jit(self._step), [], []
        for batch, size, weight in shards(loader):
            try:
                rows.append([float(score) for score in step(batch, weight)])
            except _NotFinite:
                raise self._divergence(f"the loss is not finite at step {len(self.history.losses) + 1}") from None
            sizes.append(size)
            self.history.losses.append(rows[-1][0])
            self.history.rates.append(float(self.optimizer.param_groups[0]["lr"]))
            if self.scheduler is not None and self.schedule_by == "step":
                self.scheduler.step()
            progress.step()
        return self._means(rows, sizes)

    def _finish_training(self) -> None:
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
    def _evaluate(self, loader: DataLoader[Any]) -> dict[str, float]:
        forward, rows, sizes = jit(self._forward), [], []
        for batch, size, _ in shards(loader):
            rows.append([float(score) for score in forward(batch)])
            sizes.append(size)
        return self._means(rows, sizes)
