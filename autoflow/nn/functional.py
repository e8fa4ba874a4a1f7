"""The layers' arithmetic, as functions."""

from autoflow.nn.linear import bilinear
from autoflow.ops.activations import (
    celu,
    elu,
    elu_,
    gelu,
    glu,
    gumbel_softmax,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    hardtanh_,
    leaky_relu,
    leaky_relu_,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    selu,
    selu_,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    tanhshrink,
    threshold,
)
from autoflow.ops.attention import scaled_dot_product_attention
from autoflow.ops.convolution import conv1d, conv2d, conv3d
from autoflow.ops.dropout import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d
from autoflow.ops.elementary import sigmoid, tanh
from autoflow.ops.embedding import embedding, embedding_bag, one_hot
from autoflow.ops.folding import fold, unfold
from autoflow.ops.grids import affine_grid, grid_sample
from autoflow.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    gaussian_nll_loss,
    hinge_embedding_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    nll_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
    triplet_margin_loss,
)
from autoflow.ops.normalization import (
    batch_norm,
    cosine_similarity,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    normalize,
    pairwise_distance,
    rms_norm,
)
from autoflow.ops.padding import pad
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
    max_unpool2d,
)
from autoflow.ops.products import linear
from autoflow.ops.resizing import interpolate, pixel_shuffle, pixel_unshuffle
from autoflow.ops.transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d

upsample = interpolate  # its name in older programs
