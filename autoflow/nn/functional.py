"""The layers' arithmetic, as functions."""

from autoflow.ops.activations import (
    dropout,
    elu,
    gelu,
    hardtanh,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    relu_,
    silu,
    softmax,
    softplus,
)
from autoflow.ops.convolution import conv1d, conv2d, conv3d
from autoflow.ops.elementary import sigmoid, tanh
from autoflow.ops.losses import cross_entropy, mse_loss, nll_loss
from autoflow.ops.normalization import batch_norm
from autoflow.ops.pooling import max_pool2d
from autoflow.ops.products import linear
