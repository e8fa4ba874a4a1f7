"""Tensors at the boundary: raw bytes, buffers, DLPack and Blobs."""

import autoflow.boundary.methods
from autoflow.boundary.blob import Blob, Layout, Precision, TensorDesc
from autoflow.boundary.buffers import from_bytes
from autoflow.boundary.dlpack import from_dlpack

__all__ = ["Blob", "Layout", "Precision", "TensorDesc", "from_bytes", "from_dlpack"]
