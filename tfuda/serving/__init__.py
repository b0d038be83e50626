"""A SavedModel for TensorFlow Serving."""

from tfuda.serving.export import export_saved_model

__all__ = ["export_saved_model"]
