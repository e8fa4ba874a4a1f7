"""Automatic differentiation: the nodes that ops leave behind, and the reverse walk over them."""

from autoflow.autograd import functional
from autoflow.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from autoflow.autograd.attributes import Variable
from autoflow.autograd.differentiate import backward, grad
from autoflow.autograd.function import Function
from autoflow.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from autoflow.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from autoflow.autograd.node import GraphNode, NodePayload

__all__ = [
    "Function",
    "GradcheckError",
    "GraphNode",
    "NodePayload",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "is_anomaly_enabled",
    "is_grad_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
