"""A SavedModel for TensorFlow Serving."""

from tfuda.export.export import export_saved_model

__all__ = ["export_saved_model"]
