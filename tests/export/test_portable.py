import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers.table import Table
from keras import layers
from numpy.testing import assert_allclose
from tensorflow.lite.tools import flatbuffer_utils

import tfuda
from tests.helpers import CLASSES, TINY_RUN, predictions_by_name, read_table, save_image
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.data.store.images import load_image
from tfuda.export.portable import RUNTIMES, Written, write_portable
from tfuda.export.servable import servable_of, trial_pictures
from tfuda.run.tables import write_table

PICTURES = trial_pictures((8, 8, 3))


@pytest.fixture(params=list(RUNTIMES))
def format(request):
    pytest.importorskip({"litert": "ai_edge_litert", "onnx": "onnxruntime"}[request.param])
    return request.param


def servable_with(*members):
    start = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.Conv2D(4, 3)]
    return servable_of(
        keras.Sequential([*start, *members, layers.Flatten(), layers.Dense(3)]), None
    )


@pytest.mark.parametrize(("flag", "tolerance"), [("--noint8", 1e-4), ("--int8", 0.1)])
def test_the_file_gives_the_runs_predictions(finished_run, tfuda_command, format, flag, tolerance):
    flags = [f"--run={finished_run}", f"--format={format}", flag, "--export_dir=out"]
    status, output = tfuda_command("export", *flags)
    assert status == 0, output
    (file,) = Path("out").glob(f"{format}*-1/{RUNTIMES[format].FILE_NAME}")
    about = json.loads(file.with_name("model.json").read_text())
    assert about["class_names"] == list(CLASSES)

    rows = read_table(finished_run / "predictions.csv")
    images = np.stack(
        [
            load_image(Path(row["path"]).read_bytes(), about["width"], about["resize"])
            for row in rows
        ]
    )
    probabilities = RUNTIMES[format].load(file)(images)
    assert [about["class_names"][k] for k in probabilities.argmax(1)] == [r["label"] for r in rows]
    assert_allclose(probabilities.max(1), [float(r["confidence"]) for r in rows], atol=tolerance)


@pytest.mark.parametrize(("units", "activation"), [(3, "softmax"), (1, "sigmoid")])
def test_a_threshold_over_255_in_256_works_in_8_bits(format, units, activation):
    start = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([*start, layers.Dense(units, activation)])
    model.set_weights([np.eye(3, units) * 9, np.zeros(units)])
    greys = np.arange(0, 256, 15, dtype="uint8")[:, None, None, None] * np.ones((8, 8, 3), "uint8")
    reds = greys * np.array([1, 0, 0], "uint8")
    # A user's model is served with its own last activation in the middle of the graph.
    servable = servable_of(OwnClassifier(model, "mine", 8).classifier, None)
    written = write_portable(servable, Path("out"), format, reds, reds)
    doubt = 1 - RUNTIMES[format].load(written.path)(reds).max(1)
    assert doubt.min() < 1 / 2000
    assert_allclose(doubt, 1 - np.max(servable(reds), 1), rtol=0.1)


def test_a_transformers_operations_convert(format):
    members = layers.Conv2D(4, 3, groups=4), layers.LayerNormalization(), layers.Activation("gelu")
    servable = servable_with(*members)
    written = write_portable(servable, Path("out"), format, PICTURES, PICTURES[:0])
    assert_allclose(RUNTIMES[format].load(written.path)(PICTURES), servable(PICTURES), atol=1e-4)


def test_an_operation_that_the_runtime_lacks_is_named(format):
    with pytest.raises(ValueError, match=r"does not convert .* Digamma"):
        servable = servable_with(layers.Lambda(lambda x: tf.math.digamma(x * x + 1)))
        write_portable(servable, Path("out"), format, PICTURES, PICTURES[:0])
    assert not list(Path("out").glob("*-1"))


def test_int8_calibrates_on_the_target_and_asks_for_it_once_it_has_moved(
    workspace, tfuda_command, no_report, monkeypatch
):
    pytest.importorskip("onnxruntime")
    tfuda.train(**TINY_RUN, output_dir="run")
    target = {
        load_image(path.read_bytes(), 16, "bilinear").tobytes()
        for path in Path("target").glob("*/*")
    }
    seen = []
    monkeypatch.setattr("tfuda.export.onnx._quantize", lambda path, images, _: seen.extend(images))
    command = ["export", "--run=run", "--format=onnx"]
    assert tfuda_command(*command, "--int8")[0] == 0
    assert {image.tobytes() for image in seen} == target

    shutil.move("target", "moved")
    assert "Pass --images" in tfuda_command(*command, "--int8")[1]
    assert "onnx-int8-2" in tfuda_command(*command, "--int8", "--images=moved")[1]
    assert "not measured" in tfuda_command(*command)[1]
    assert "need --format" in tfuda_command("export", "--run=run", "--int8")[1]


def test_agreement_is_measured_only_on_images_that_the_model_never_trained_on(
    finished_run, originals, tfuda_command, monkeypatch
):
    pytest.importorskip("onnxruntime")
    compared = set()

    def write(servable, export_dir, format, images, calibration, resize):
        compared.clear()
        compared.update(image.tobytes() for image in images)
        return Written(Path("run/model.keras"), 0.75, 0)

    def export(*flags):
        return tfuda_command("export", "--run=run", "--format=onnx", *flags)[1]

    def pixels(paths):
        return {load_image(Path(path).read_bytes(), 16, "bilinear").tobytes() for path in paths}

    monkeypatch.setattr("tfuda.inference.export.write_portable", write)
    monkeypatch.setattr("tfuda.inference.export.as_servable", lambda *arguments: None)
    paths = [row["path"] for row in read_table(finished_run / "predictions.csv")]
    table = Path(shutil.copytree(finished_run, "run"), "predictions.csv")
    for count, figure in ((0, "not measured"), (4, "75.0% of 4 images")):
        rows = [(path, str(n < count).lower()) for n, path in enumerate(paths)]
        write_table(table, ("path", "held_out"), rows)
        assert figure in export()
    assert compared == pixels(paths[:4])
    assert "not measured" in export("--domain=source")

    shutil.copytree(originals / "source/mug", "mixed")
    new = [save_image(f"mixed/new_{n}.png", picture) for n, picture in enumerate(PICTURES)]
    assert "75.0% of 3 images" in export("--images=mixed")
    assert compared == pixels(new)


@pytest.mark.parametrize(("float_share", "rounded"), [(0, [2, 3, 4]), (0.25, [2, 4]), (0.5, [4])])
def test_the_first_layers_can_stay_in_float32(float_share, rounded):
    onnx = pytest.importorskip("onnx")
    # With the first, of size 3, and the dense layer, these make four layers with kernels.
    servable, path = servable_with(layers.Conv2D(5, 2), layers.Conv2D(5, 4)), Path("model.onnx")
    RUNTIMES["onnx"].write(path, servable, servable.shape, PICTURES, float_share)
    stored = onnx.load(path).graph.initializer
    kernels = [t for t in stored if len(t.dims) == 4 and t.data_type == onnx.TensorProto.INT8]
    assert sorted(kernel.dims[-1] for kernel in kernels) == rounded


def test_8_bit_features_are_cached_apart_and_close_to_float32s(workspace, no_report):
    pytest.importorskip("onnxruntime")
    plain, quick = (
        predictions_by_name(tfuda.train(**TINY_RUN, int8_features=on)["output_dir"])
        for on in (False, True)
    )
    assert plain != quick
    assert_allclose(
        *([float(each[name][1]) for name in plain] for each in (plain, quick)), atol=0.05
    )


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("stored", ["model.keras", "saved_model"])
def test_a_runs_own_files_go_through_the_stock_converter(finished_run, stored):
    model, images = (
        keras.saving.load_model(finished_run / "model.keras"),
        trial_pictures((16, 16, 3)),
    )
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if stored == "saved_model":
        version = str(finished_run.parent / "export/1")
        converter = tf.lite.TFLiteConverter.from_saved_model(version, ["serving_sized"])
    runner = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    ((name, details),) = runner.get_input_details().items()
    outputs = runner(**{name: images[:1].astype(details["dtype"])})
    assert_allclose(
        outputs.get("probabilities", next(iter(outputs.values()))), model(images[:1]), atol=1e-4
    )


def test_the_file_holds_its_class_names_and_pixel_range(format):
    names = ["café", "a\nb", "=c"]
    servable = dataclasses.replace(servable_with(), class_names=names)
    path = write_portable(servable, Path("out"), format, PICTURES, PICTURES[:0], "nearest").path
    if format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        found = session.get_modelmeta().custom_metadata_map
        assert json.loads(found["class_names"]) == names
        assert (found["pixel_range"], found["resize"]) == ("[0, 255]", "nearest")
        return
    assert zipfile.ZipFile(path).read("labels.txt").decode() == "café\na b\n=c\n"
    model = flatbuffer_utils.read_model(str(path))
    (entry,) = (each for each in model.metadata if each.name == b"TFLITE_METADATA")
    metadata = bytearray(model.buffers[entry.buffer].data)
    root = Table(metadata, int.from_bytes(metadata[:4], "little"))

    def start(table, slot):
        return table.Vector(table.Offset(4 + 2 * slot))

    def child(table, slot, is_list=True):
        place = start(table, slot) if is_list else table.Pos + table.Offset(4 + 2 * slot)
        return Table(metadata, table.Indirect(place))

    # The slots are those of metadata_schema.fbs.
    images, probabilities = (child(child(root, 3), slot) for slot in (2, 3))
    stats, labels = child(images, 5, is_list=False), child(probabilities, 6)
    assert [np.frombuffer(metadata, "float32", 1, start(stats, n))[0] for n in (1, 0)] == [0, 255]
    assert (
        metadata[4:8] == b"M001" and labels.String(labels.Pos + labels.Offset(4)) == b"labels.txt"
    )
