"""Static graphs: build once, add gradients, and run in a Session with no Python per op."""

from autoflow.graph.graph import Graph
from autoflow.graph.operation import Operation, Output
from autoflow.graph.session import Runner, Session

__all__ = ["Graph", "Operation", "Output", "Runner", "Session"]
