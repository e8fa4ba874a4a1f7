"""Optimizers, under PyTorch's names."""

from autoflow.optim import lr_scheduler
from autoflow.optim.adam import Adam, AdamW
from autoflow.optim.adam_variants import Adamax, NAdam, RAdam
from autoflow.optim.adaptive import Adadelta, Adagrad, RMSprop
from autoflow.optim.lbfgs import LBFGS
from autoflow.optim.muon import Muon
from autoflow.optim.optimizer import Optimizer
from autoflow.optim.sgd import SGD

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer", "RAdam", "RMSprop",
    "lr_scheduler",
]  # fmt: skip
