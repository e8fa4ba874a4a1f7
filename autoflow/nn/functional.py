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
from autoflow.ops.attention import scaled_dot_product_attention
from autoflow.ops.convolution import conv1d, conv2d, conv3d
from autoflow.ops.elementary import sigmoid, tanh
from autoflow.ops.embedding import embedding, one_hot
from autoflow.ops.losses import cross_entropy, mse_loss, nll_loss
from autoflow.ops.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from autoflow.ops.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from autoflow.ops.products import linear
