"""`fit`: the training loop."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autoflow.core.tensor import Tensor
from autoflow.distributed import current_group, synchronize
from autoflow.nn import Module
from autoflow.ops.random import default_generator
from autoflow.optim import Optimizer
from autoflow.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau
from autoflow.training.batches import DEFAULT_BATCH_SIZE, as_loader, count_of, generators_of
from autoflow.training.curves import VALIDATION
from autoflow.training.history import History
from autoflow.training.progress import Progress
from autoflow.training.resuming import Checkpoint
from autoflow.training.stepping import Metric, Trainer, accuracy
from autoflow.utils.data import DataLoader


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"fit: {problem}")


def _named_metrics(metrics: Mapping[str, Metric] | Iterable[Metric | str] | str) -> dict[str, Metric]:
    if isinstance(metrics, Mapping):
        pairs: list[tuple[str, Any]] = list(metrics.items())
    else:
        given = [
            accuracy if each == "accuracy" else each for each in ([metrics] if isinstance(metrics, str) else metrics)
        ]
        pairs = [(getattr(each, "__name__", type(each).__name__), each) for each in given]
    taken = ["epoch", "step", "loss", "lr"]
    for name, metric in pairs:
        _require(callable(metric), f"{metric!r} is not a metric: give 'accuracy' or a function of output and target")
        _require(
            name not in taken and not name.startswith(VALIDATION), f"a metric cannot be named {name!r}: use a dict"
        )
        taken.append(name)
    return dict(pairs)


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
    shuffle: bool = True,
    metrics: Mapping[str, Metric] | Iterable[Metric | str] | str = (),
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
        batch_size, shuffle: For data that is not a DataLoader already. The default size is 32.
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
    group, callbacks, metrics = current_group(), list(callbacks), _named_metrics(metrics)
    schedule_by = schedule_by or ("step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch")
    follows_metric, own_size = isinstance(scheduler, ReduceLROnPlateau), getattr(train, "batch_size", None)
    for name, count in {"epochs": epochs, "batch_size": batch_size, "patience": patience}.items():
        is_count = isinstance(count, int | np.integer) and count > 0
        _require(is_count or (count is None and name != "epochs"), f"{name}={count!r} must be a positive integer")
    _require(
        isinstance(optimizer, Optimizer), f"expected an Optimizer after the loss, got a {type(optimizer).__name__}"
    )
    _require(callable(loss) and not isinstance(loss, type), f"{loss!r} is not a function: give one like nn.MSELoss()")
    _require(all(map(callable, callbacks)), "each callback must be a function of the History")
    _require(clip is None or clip > 0, f"clip={clip} must be positive")
    _require(schedule_by in ("epoch", "step"), f"schedule_by={schedule_by!r} must be 'epoch' or 'step'")
    _require(schedule_by == "epoch" or not follows_metric, "ReduceLROnPlateau can only go by epoch")
    _require(getattr(scheduler, "optimizer", optimizer) is optimizer, "the scheduler belongs to another optimizer")
    if isinstance(train, DataLoader):
        _require(
            batch_size in (None, own_size), f"batch_size={batch_size}, but the DataLoader has {own_size}: drop one"
        )
    batch_size = batch_size or own_size or DEFAULT_BATCH_SIZE
    batches = as_loader(train, batch_size, shuffle)
    held_out = None if validation is None else as_loader(validation, batch_size, shuffle=False)

    scores = [prefix + name for prefix in ["", VALIDATION][: 1 + (held_out is not None)] for name in ("loss", *metrics)]
    history = _new_history(scores, monitor, mode)
    trainer = Trainer(
        model, loss, optimizer, metrics, clip, scheduler if schedule_by == "step" else None, history, group
    )
    _require(set(model.parameters()) & set(trainer.parameters), "the optimizer has none of this model's parameters")
    file, best = None, None
    if checkpoint is not None:
        parts = {"model": model, "optimizer": optimizer} | ({"scheduler": scheduler} if scheduler else {})
        generators = [g for loader in (batches, held_out) if loader is not None for g in generators_of(loader)]
        file = Checkpoint(checkpoint, parts, [default_generator, *generators], group)
        best = file.restore(history, ["epoch", "step", *scores, "lr"])
    frozen = [module for module in model.modules() if model.training and not module.training]
    if group.size > 1:
        synchronize(model, optimizer)

    with contextlib.closing(Progress(history, epochs, count_of(batches), False if group.rank else progress)) as bar:
        while len(history) < epochs and not (patience and len(history) - history.best_epoch >= patience):
            model.train()
            for module in frozen:
                module.training = False
            row = trainer.train(batches, bar.step)
            model.eval()
            trainer.finish_epoch()
            if held_out is not None:
                bar.validated(measured := trainer.evaluate(held_out))
                row |= {VALIDATION + name: value for name, value in measured.items()}
            history.epochs.append(
                {"epoch": len(history) + 1, "step": len(history.losses), **row, "lr": history.rates[-1]}
            )
            if scheduler is not None and schedule_by == "epoch":
                scheduler.step(*[row[history.monitor]] if follows_metric else [])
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
