"""Learning-rate schedules, under PyTorch's names."""

from autoflow.optim.lr_scheduler.base import *
from autoflow.optim.lr_scheduler.combined import *
from autoflow.optim.lr_scheduler.cycles import *
from autoflow.optim.lr_scheduler.factors import *
from autoflow.optim.lr_scheduler.plateau import *
