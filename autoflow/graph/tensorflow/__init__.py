"""TensorFlow's op types and its GraphDef format. Importing this package fills the table of op types."""

from autoflow.graph.tensorflow import arithmetic, arrays, layers, nodes
from autoflow.graph.tensorflow.table import OP_TYPES
