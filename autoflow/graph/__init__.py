"""Static graphs: build once, add gradients, and run in a Session with no Python per op."""

from autoflow.autograd.node import GraphNode
from autoflow.graph import copying
from autoflow.graph.graph import Graph
from autoflow.graph.operation import Operation, Output
from autoflow.graph.operation_builder import OperationBuilder
from autoflow.graph.session import Run, Runner, RunOptions, Session, SessionConfig

GraphNode.to_graph = copying.to_graph  # type: ignore[method-assign]

__all__ = [
    "Graph",
    "Operation",
    "OperationBuilder",
    "Output",
    "Run",
    "RunOptions",
    "Runner",
    "Session",
    "SessionConfig",
]
