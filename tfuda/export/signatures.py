"""The graph that is served: encoded images or pixels in, classes out."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfuda.backbones.inference import infer
from tfuda.training.resize import resize
from tfuda.types import Tensor

_JPEG_MAGIC = b"\xff\xd8\xff"
_PNG_MAGIC = b"\x89PN"
_PNG_DEPTH_OFFSET = 24


def serving_signatures(
    model: keras.Model,
    class_names: Sequence[str],
    size: tuple[int, int],
    preprocess: Callable[[Tensor], Tensor],
) -> dict[str, tf.types.experimental.ConcreteFunction]:
    @tf.function(input_signature=[tf.TensorSpec((None, *size, 3), tf.uint8)], autograph=False)
    def classify(images: Tensor) -> Tensor:
        return infer(model, preprocess(tf.cast(images, tf.float32)))

    def respond(request: Tensor, to_images: Callable[[], Tensor]) -> dict[str, Tensor]:
        # Several CPU kernels reject an empty batch.
        probabilities = tf.cond(
            tf.shape(request)[0] > 0,
            lambda: classify(to_images()),
            lambda: tf.zeros((0, len(class_names))),
        )
        probabilities = tf.ensure_shape(probabilities, (None, len(class_names)))
        class_ids = tf.argmax(probabilities, axis=-1)
        classes = tf.gather(tf.constant(list(class_names)), class_ids)
        return {"probabilities": probabilities, "class_ids": class_ids, "classes": classes}

    def from_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        def load(encoded: Tensor) -> Tensor:
            return resize(_decode(encoded)[None], size)[0]

        image = tf.TensorSpec((*size, 3), tf.uint8)
        return respond(image_bytes, lambda: tf.map_fn(load, image_bytes, fn_output_signature=image))

    def from_pixels(images: Tensor) -> dict[str, Tensor]:
        fits = tf.reduce_all(tf.equal(tf.shape(images)[1:3], size))
        return respond(images, lambda: tf.cond(fits, lambda: images, lambda: resize(images, size)))

    inputs = {
        "serving_default": (from_bytes, tf.TensorSpec((None,), tf.string, "image_bytes")),
        "serving_pixels": (from_pixels, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")),
    }
    return {
        name: tf.function(function, autograph=False).get_concrete_function(spec)
        for name, (function, spec) in inputs.items()
    }


def _decode(encoded: Tensor) -> Tensor:
    """Gives the pixels that Pillow gave in training. TensorFlow misreads some other formats."""
    magic = tf.strings.substr(encoded, 0, 3)
    is_jpeg = tf.equal(magic, _JPEG_MAGIC)
    known = tf.debugging.Assert(
        is_jpeg | tf.equal(magic, _PNG_MAGIC), ["image_bytes must be JPEG or PNG files."]
    )
    with tf.control_dependencies([known]):
        return tf.cond(
            is_jpeg,
            lambda: tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE"),
            lambda: _decode_png(encoded),
        )


def _decode_png(encoded: Tensor) -> Tensor:
    """Transparency shows white."""
    rgba = tf.cast(tf.io.decode_png(encoded, channels=4), tf.int32)
    colour, alpha = rgba[..., :3], rgba[..., 3:]
    # For an opaque file of under 8 bits, TensorFlow fills in that depth's maximum and not 255.
    depth = tf.io.decode_raw(tf.strings.substr(encoded, _PNG_DEPTH_OFFSET, 1), tf.uint8)[0]
    is_opaque = tf.reduce_all(tf.equal(alpha, 2 ** tf.cast(depth, tf.int32) - 1))
    alpha = tf.where(is_opaque, 255, alpha)
    return tf.cast((colour * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)
