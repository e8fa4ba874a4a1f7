"""Automatic differentiation: the nodes that ops leave behind, and the reverse walk over them."""

from autoflow.autograd.differentiate import backward, grad
from autoflow.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from autoflow.autograd.node import GraphNode, NodePayload

__all__ = [
    "GraphNode",
    "NodePayload",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
