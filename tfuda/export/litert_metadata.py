"""The TFLite Metadata by which MediaPipe's image classifier knows a model's input and classes.

Its schema is `metadata_schema.fbs`, version 1.0.0. The libraries that write it are no longer
released for current Python, or bring OpenCV with them.
"""

import io
import zipfile
from collections.abc import Sequence

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

LABELS = "labels.txt"
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES, _NORMALIZATION_OPTIONS = 1, 2, 1
_RGB, _TENSOR_AXIS_LABELS = 1, 2


def with_metadata(content: bytes, class_names: Sequence[str], preprocessing: str) -> bytes:
    """For a model from RGB bytes to probabilities. The labels are a zip file after the model."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = np.frombuffer(_metadata(preprocessing), "uint8")
    entry.name, entry.buffer = "TFLITE_METADATA", len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or ()), entry]
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    lines = "".join(f"{' '.join(name.splitlines())}\n" for name in class_names)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS), lines.encode(errors="replace"))
    return file.getvalue()


def _metadata(preprocessing: str) -> bytes:
    builder = flatbuffers.Builder()
    text = builder.CreateString

    def table(*fields: int | bytes | None) -> int:
        """Each field is an offset, the one byte of an enum, or absent."""
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, bytes):
                builder.PrependUint8Slot(slot, field[0], 0)
            elif field is not None:
                builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return builder.EndObject()

    def list_of(offset: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def floats(value: float) -> int:
        return builder.CreateNumpyVector(np.array([value], "float32"))

    # The model scales its pixels itself, so the client subtracts 0 and divides by 1.
    normalization = table(bytes([_NORMALIZATION_OPTIONS]), table(floats(0), floats(1)))
    images = table(
        text("images"),
        text(preprocessing),
        None,
        table(bytes([_IMAGE_PROPERTIES]), table(bytes([_RGB]))),
        list_of(normalization),
        table(floats(255), floats(0)),
    )
    probabilities = table(
        text("probabilities"),
        None,
        None,
        table(bytes([_FEATURE_PROPERTIES]), table()),
        None,
        table(floats(1), floats(0)),
        list_of(table(text(LABELS), None, bytes([_TENSOR_AXIS_LABELS]))),
    )
    graph = table(None, None, list_of(images), list_of(probabilities))
    root = table(text("classifier"), None, None, list_of(graph), None, None, None, text("1.0.0"))
    builder.Finish(root, b"M001")
    return bytes(builder.Output())
