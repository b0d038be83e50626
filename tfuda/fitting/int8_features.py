"""A frozen backbone in 8 bits, run by ONNX Runtime."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfuda.backbones import Backbone
from tfuda.backbones.inference import traced
from tfuda.export import onnx
from tfuda.surgery.fuse import fuse_for_inference

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES = 64
# The early layers' rounding passes through all the others, and makes most of the error.
_FLOAT_SHARE = 0.2


def in_8_bits(backbone: Backbone, calibration: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From uint8 crops, like those of `calibration`, to features."""
    logger.info("Converting the backbone to 8 bits.")
    fused = fuse_for_inference(backbone.model)
    features = traced(lambda crops: fused(crops, training=False), fused.input_shape)
    with tempfile.TemporaryDirectory() as scratch:
        path, shape = Path(scratch, onnx.FILE_NAME), fused.input_shape[1:]
        onnx.write(
            path,
            lambda crops: features(tf.cast(crops, tf.float32)),
            shape,
            calibration,
            _FLOAT_SHARE,
        )
        return onnx.load(path)
