"""Export to ONNX, for inference elsewhere. It needs the `onnx` package: `pip install autoflow[onnx]`."""

from autoflow.onnx.exporting import export

__all__ = ["export"]
