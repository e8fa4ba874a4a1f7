"""Tools that work on a model's parameters and gradients, and on batches of sequences."""

from autoflow.nn.utils import rnn
from autoflow.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from autoflow.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
