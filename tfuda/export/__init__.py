"""A classifier for TensorFlow Serving, LiteRT or ONNX Runtime."""

from tfuda.export.saved_model import export_saved_model

__all__ = ["export_saved_model"]
