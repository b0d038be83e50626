"""From a name to a Keras model with its preprocessing and pretrained weights."""

from tfuda.backbones.backbone import Backbone
from tfuda.backbones.loading import kind_of, load_backbone

__all__ = ["Backbone", "kind_of", "load_backbone"]
