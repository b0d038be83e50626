import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose
from PIL import Image

from tfuda.backbones.input_form import declared_resize
from tfuda.training.resize import RESIZES, resize, resize_layers

PHOTO = np.random.default_rng(0).integers(256, size=(53, 37, 3), dtype="uint8")
CLIENTS = {
    "antialiased": lambda: Image.fromarray(PHOTO).resize((16, 16), Image.BILINEAR),
    "bilinear": lambda: tf.image.resize(PHOTO, (16, 16)),
    "nearest": lambda: Image.fromarray(PHOTO).resize((16, 16), Image.NEAREST),
}


@pytest.mark.parametrize("method", RESIZES)
def test_training_and_the_stored_model_resize_as_the_client_does(method):
    pixels = keras.Input((None, None, 3))
    stored = keras.Model(pixels, resize_layers(pixels, 16, method))
    for resized in (resize(PHOTO[None], (16, 16), method), stored(PHOTO[None])):
        assert_allclose(np.float32(resized[0]), np.float32(CLIENTS[method]()), atol=1)
    assert declared_resize(stored) == method


def test_a_resizing_layer_tells_only_where_the_model_takes_any_size():
    def declared(side, **options):
        members = [keras.Input((side, side, 3)), layers.Resizing(8, 8, **options)]
        return declared_resize(keras.Sequential(members))

    assert declared(None) == "bilinear" and declared(None, antialias=True) == "antialiased"
    assert declared(None, interpolation="nearest") == "nearest" and declared(20) is None
