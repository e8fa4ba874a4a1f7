"""autoflow: deep learning on the CPU, with PyTorch's interface."""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from autoflow import autograd
from autoflow.autograd import enable_grad, is_anomaly_enabled, is_grad_enabled, no_grad, set_grad_enabled
from autoflow.compiler.jit import jit
from autoflow.core.devices import Device as device
from autoflow.core.dtypes import DType as dtype
from autoflow.core.dtypes import (
    bfloat16,
    bool,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    string,
    uint8,
)
from autoflow.core.errors import ClosedError
from autoflow.core.sizes import Size
from autoflow.core.tensor import Tensor
from autoflow.graph import *
from autoflow.kernels.pool import get_num_threads, set_num_threads
from autoflow.ops import methods as _methods
from autoflow.ops.conversion import MemoryFormat as memory_format
from autoflow.ops.conversion import TensorLayout as layout

if _TYPE_CHECKING:
    from autoflow.ops.activations import *
    from autoflow.ops.arithmetic import *
    from autoflow.ops.contraction import *
    from autoflow.ops.conversion import *
    from autoflow.ops.creation import *
    from autoflow.ops.diagonals import *
    from autoflow.ops.elementary import *
    from autoflow.ops.indexing import *
    from autoflow.ops.introspection import *
    from autoflow.ops.joining import *
    from autoflow.ops.logic import *
    from autoflow.ops.matrices import *
    from autoflow.ops.norms import *
    from autoflow.ops.printing import *
    from autoflow.ops.products import *
    from autoflow.ops.random import *
    from autoflow.ops.rearranging import *
    from autoflow.ops.reductions import *
    from autoflow.ops.sampling import *
    from autoflow.ops.scans import *
    from autoflow.ops.scattering import *
    from autoflow.ops.sorting import *
    from autoflow.ops.special import *
    from autoflow.ops.statistics import *
    from autoflow.ops.striding import *
    from autoflow.ops.trigonometry import *
    from autoflow.ops.views import *
else:
    globals().update(_methods.functions())

from autoflow import distributions, func, linalg, random, special, testing  # isort: skip
from autoflow import nn, onnx, optim, plot, utils, distributed  # isort: skip
from autoflow.nn.functional import conv1d, conv2d, conv3d, cosine_similarity, pairwise_distance, relu_, selu  # isort: skip
from autoflow.checkpoint import *  # isort: skip
from autoflow.boundary import *  # isort: skip
from autoflow.training import *  # isort: skip
from autoflow.utils.boilerplate import *  # isort: skip

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
contiguous_format, channels_last, preserve_format = memory_format
newaxis, strided = None, layout.strided
vmap, set_anomaly_enabled = func.vmap, autograd.set_detect_anomaly
