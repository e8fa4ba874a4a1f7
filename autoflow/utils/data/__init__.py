"""Data sets, samplers and the DataLoader that batches them, under PyTorch's names."""

from autoflow.utils.data.collation import *
from autoflow.utils.data.dataloader import *
from autoflow.utils.data.dataset import *
from autoflow.utils.data.distributed import *
from autoflow.utils.data.sampler import *
from autoflow.utils.data.workers import get_worker_info
