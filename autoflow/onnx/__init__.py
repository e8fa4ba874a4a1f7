"""Export to ONNX, for inference elsewhere. It needs the `onnx` extra: `pip install '.[onnx]'` in a clone."""

from autoflow.onnx.exporting import export

__all__ = ["export"]
