"""Tools that work on a model's parameters and gradients, and on batches of sequences."""

from autoflow.nn.utils import parametrizations, parametrize, rnn
from autoflow.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from autoflow.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from autoflow.nn.utils.norm_hooks import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

clip_grad_norm = clip_grad_norm_  # its name in older programs
