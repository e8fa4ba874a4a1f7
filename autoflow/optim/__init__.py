"""Optimizers, under PyTorch's names."""

from autoflow.optim import lr_scheduler
from autoflow.optim.adam import Adam, AdamW
from autoflow.optim.optimizer import Optimizer
from autoflow.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
