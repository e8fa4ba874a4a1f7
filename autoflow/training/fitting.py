"""`fit`: the training loop."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autoflow.core.tensor import Tensor
from autoflow.distributed import current_group, synchronize
from autoflow.nn import Module
from autoflow.ops.random import default_generator
from autoflow.optim import Optimizer
from autoflow.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau
from autoflow.training.batches import as_loader, count_of, generators_of, training_loader
from autoflow.training.history import History
from autoflow.training.metrics import VALIDATION, Metrics, named_metrics
from autoflow.training.progress import Progress
from autoflow.training.resuming import Checkpoint
from autoflow.training.stepping import Trainer


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"fit: {problem}")


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        is_count = isinstance(count, int | np.integer) and count > 0
        _require(is_count or (count is None and name != "epochs"), f"{name}={count!r} must be a positive integer")


def _schedule(scheduler: LRScheduler | None, by: str | None, optimizer: Optimizer, history: History) -> str:
    """Whether the scheduler moves by "epoch" or by "step"."""
    by = by or ("step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch")
    _require(by in ("epoch", "step"), f"schedule_by={by!r} must be 'epoch' or 'step'")
    _require(getattr(scheduler, "optimizer", optimizer) is optimizer, "the scheduler belongs to another optimizer")
    if isinstance(scheduler, ReduceLROnPlateau):
        _require(by == "epoch", "ReduceLROnPlateau can only go by epoch")
        _require(scheduler.mode == history.mode, f"for {history.monitor}, give the scheduler mode={history.mode!r}")
    return by


def _new_history(scores: list[str], monitor: str | None, mode: str | None) -> History:
    monitor = monitor or (VALIDATION + "loss" if VALIDATION + "loss" in scores else "loss")
    _require(monitor in scores, f"monitor={monitor!r} is not measured: choose from {scores}")
    mode = mode or {"loss": "min", "accuracy": "max"}.get(monitor.removeprefix(VALIDATION))
    _require(mode in ("min", "max"), f"say with mode='min' or mode='max' which {monitor} is best")
    return History(monitor, str(mode))


def fit(
    model: Module,
    loss: Callable[[Any, Any], Tensor],
    optimizer: Optimizer,
    train: Any,
    validation: Any = None,
    *,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool | None = None,
    metrics: Metrics = (),
    scheduler: LRScheduler | None = None,
    schedule_by: str | None = None,
    clip: float | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    mode: str | None = None,
    callbacks: Iterable[Callable[[History], object]] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> History:
    """Train a model with a compiled step, leave it in eval mode, and return what was measured.

    After `distributed.init()`, the ranks share out each batch, and rank 0 alone shows progress and writes.

    Args:
        loss: A batch's mean loss, from `model(*inputs)` and the target.
        train, validation: `(inputs, ..., targets)` as arrays or tensors, a Dataset of such samples, or a DataLoader.
        batch_size, shuffle: For data that is not a DataLoader already. By default, shuffled batches of 32.
        metrics: "accuracy", or functions like `loss`, in a list or by name.
        schedule_by: "epoch" or "step". By default OneCycleLR and CyclicLR go by step, and others by epoch.
        clip: The largest norm of the gradients.
        patience: Stop after this many epochs without a new best, and end with the best epoch's weights.
        monitor, mode: The column that picks the best epoch, by its "min" or "max". The default is the validation loss.
        callbacks: Called with the History after each epoch. One that returns True stops the run.
        checkpoint: A file that is written after each epoch. If it exists, the run goes on from it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Raises:
        FloatingPointError: The loss is not finite. That step is not taken, and the checkpoint stays as it was.
    """
    group, callbacks, measures = current_group(), list(callbacks), named_metrics(metrics, loss)
    _check_counts(epochs=epochs, batch_size=batch_size, patience=patience)
    _require(callable(loss) and not isinstance(loss, type), f"{loss!r} is not a function: give one like nn.MSELoss()")
    _require(isinstance(optimizer, Optimizer), f"expected an Optimizer after the loss, got {optimizer!r:.60}")
    _require(all(map(callable, callbacks)), "each callback must be a function of the History")
    _require(clip is None or clip > 0, f"clip={clip} must be positive")

    batches = training_loader(train, batch_size, shuffle)
    scores, generators, held_out = ["loss", *measures], [default_generator, *generators_of(batches)], None
    if validation is not None:
        held_out = as_loader(validation, batches.batch_size)
        scores += [VALIDATION + name for name in scores]
        generators += generators_of(held_out)
    history = _new_history(scores, monitor, mode)
    schedule_by = _schedule(scheduler, schedule_by, optimizer, history)
    trainer = Trainer(model, loss, optimizer, measures, clip, scheduler, schedule_by, history, group)
    _require(set(model.parameters()) & set(trainer.parameters), "the optimizer has none of this model's parameters")

    file, best = None, None
    if checkpoint is not None:
        parts = {"model": model, "optimizer": optimizer} | ({"scheduler": scheduler} if scheduler else {})
        file = Checkpoint(checkpoint, parts, generators, group)
        best = file.restore(history, ["epoch", "step", *scores, "lr"])
    if group.size > 1:
        synchronize(model, optimizer)

    with contextlib.closing(Progress(history, epochs, count_of(batches), False if group.rank else progress)) as bar:
        while len(history) < epochs and not (patience and len(history) - history.best_epoch >= patience):
            trainer.run_epoch(batches, held_out, bar)
            if history.best_epoch == len(history):
                best = copy.deepcopy(model.state_dict()) if patience else None
            if file is not None:
                file.save(history, best)
            answers = [callback(history) for callback in callbacks]
            if any(group.gather(any(answer is True or answer is np.True_ for answer in answers))):
                break
    if patience and best is not None:
        model.load_state_dict(best)
    model.eval()
    return history
