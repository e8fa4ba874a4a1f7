"""GraphDef out. Importing this package fills the table of translations."""

from autoflow.graph.tensorflow.export import images
from autoflow.graph.tensorflow.export.operations import to_graph_def
