"""The requests that TensorFlow Serving runs before it takes real ones."""

from pathlib import Path

import numpy as np
import tensorflow as tf

FILE_NAME = "tf_serving_warmup_requests"


def write_warmup_requests(folder: Path, shape: tuple[int, int, int]) -> None:
    """One image each, because the server's batching refuses a request above its batch size."""
    image = np.full(shape, 128, "uint8")
    requests = [
        ("serving_default", "image_bytes", [tf.io.encode_jpeg(image).numpy()]),
        ("serving_default", "image_bytes", [tf.io.encode_png(image).numpy()]),
        ("serving_pixels", "images", image[None]),
        ("serving_sized", "images", image[None]),
    ]
    with tf.io.TFRecordWriter(str(folder / FILE_NAME)) as writer:
        for signature, name, value in requests:
            writer.write(_prediction_log(signature, name, value))


def _prediction_log(signature: str, input_name: str, value: object) -> bytes:
    """Five nested fields, spelled out so that exporting needs no tensorflow-serving-api."""
    model_spec = _field(3, signature.encode())
    tensor = tf.make_tensor_proto(value).SerializeToString()
    input_entry = _field(1, input_name.encode()) + _field(2, tensor)
    predict_request = _field(1, model_spec) + _field(2, input_entry)
    return _field(6, _field(1, predict_request))


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited protocol buffer field."""
    header, length = [number << 3 | 2], len(payload)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
