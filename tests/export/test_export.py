import base64
import io
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.applications import convnext, efficientnet  # noqa: TID251
from numpy.testing import assert_allclose
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

import tfuda
from tests import helpers
from tests.backbones.test_registry import OUTPUTS, write_weights
from tests.helpers import noisy_image, read_table, tiny_backbone
from tfuda.data.store.decode import decode
from tfuda.data.store.images import load_image

SERVING_README = (helpers.ROOT / "saved_models/README.md").read_text("utf-8")


@pytest.fixture(scope="module")
def version(finished_run):
    return finished_run.parent / "export/1"


@pytest.fixture(scope="module")
def served(version):
    return tf.saved_model.load(version)


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def request(signature, **inputs):
    message = predict_pb2.PredictRequest()
    message.model_spec.signature_name = signature
    for name, value in inputs.items():
        message.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    return message


def ask_a_session(version, requests):
    with tf.io.TFRecordWriter("requests.tfrecord") as writer:
        for each in requests:
            log = prediction_log_pb2.PredictionLog(predict_log={"request": each})
            writer.write(log.SerializeToString())
    client = Path(__file__).with_name("session_client.py")
    helpers.run_python(client, version, "requests.tfrecord", "responses.npz")
    return np.load("responses.npz")


@pytest.mark.slow
def test_a_bare_session_agrees_with_predictions_csv(finished_run, version):
    rows = read_table(finished_run / "predictions.csv")
    files = [Path(row["path"]).read_bytes() for row in rows]
    answers = ask_a_session(
        version,
        [
            request("serving_default", image_bytes=files),
            request("serving_pixels", images=np.stack(list(map(decode, files)))),
            request("serving_pixels", images=np.zeros((0, 5, 5, 3), "uint8")),
        ],
    )
    assert answers["classes"].tolist() == 2 * [row["label"] for row in rows]
    assert_allclose(
        answers["probabilities"].max(1), 2 * [float(r["confidence"]) for r in rows], atol=1e-5
    )
    assert [list(helpers.CLASSES)[i] for i in answers["class_ids"]] == answers["classes"].tolist()


def assert_a_session_gives_the_predictions(result):
    rows = read_table(Path(result["output_dir"], "predictions.csv"))
    files = [Path(row["path"]).read_bytes() for row in rows]
    answers = ask_a_session(result["saved_model"], [request("serving_default", image_bytes=files)])
    confidences = [float(row["confidence"]) for row in rows]
    assert_allclose(answers["probabilities"].max(1), confidences, atol=1e-4)


@pytest.fixture
def few_repeated_blocks(monkeypatch):
    """A stage's further blocks have the same kinds of layer, and would only take time."""
    monkeypatch.setitem(convnext.MODEL_CONFIGS["tiny"], "depths", [1] * 4)
    # The second stage keeps the block that has a shortcut.
    for stage in efficientnet.DEFAULT_BLOCKS_ARGS[2:]:
        monkeypatch.setitem(stage, "repeats", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "size"), [("InceptionV3", 75), ("EfficientNetB0", 32), ("ConvNeXtTiny", 32)]
)
def test_other_architectures_go_from_training_to_a_bare_session(
    workspace, no_report, few_repeated_blocks, backbone, size
):
    given = {"backbone": backbone, "weights": "none", "image_size": size, "freeze_backbone": True}
    result = tfuda.train(**helpers.TINY_RUN | given | {"method": "source_only"})
    assert_a_session_gives_the_predictions(result)


@pytest.mark.slow
def test_a_fine_tuned_dinov2_is_served_with_its_position_embeddings(workspace, no_report):
    shapes = json.loads(OUTPUTS["dinov2 shapes"].tobytes())
    one_block = write_weights("dinov2", [key for key in shapes if re.search(r"layer\.[1-9]", key)])
    given = {"backbone": "hf://facebook/dinov2-small", "weights": one_block}
    given |= {"image_size": 28, "steps": 2}
    given |= {"freeze_backbone": False, "warm_start": False, "backbone_rate": 1.0}
    result = tfuda.train(**helpers.TINY_RUN | given | {"method": "source_only", "augment": "none"})
    (positions,) = (w for w in result.model.weights if w.path.startswith("positions"))
    with np.load(next(result.path.glob("checkpoints/step-*.npz"))) as checkpoint:
        trained = next(array for array in checkpoint.values() if array.shape == positions.shape)
    assert_allclose(positions, trained, atol=1e-6)
    assert_a_session_gives_the_predictions(result)


def test_every_output_has_a_row_for_each_image_as_the_servers_batching_needs(served):
    pictures = np.stack([noisy_image(colour, 0, (16, 16)) for colour in helpers.CLASSES.values()])
    files = tf.stack([*map(tf.io.encode_png, pictures)])
    for name, signature in served.signatures.items():
        inputs = files if name == "serving_default" else tf.constant(pictures)
        together = signature(inputs)
        for row in range(3):
            alone = signature(inputs[row : row + 1])
            assert alone["classes"] == together["classes"][row]
            assert_allclose(alone["probabilities"][0], together["probabilities"][row], atol=1e-5)


@pytest.mark.skipif("TFUDA_RUN" not in os.environ, reason="TFUDA_RUN names no run's folder")
def test_a_bare_session_agrees_with_a_run_of_real_size():
    run = helpers.ROOT / os.environ["TFUDA_RUN"]
    rows = read_table(run / "predictions.csv")
    files = [Path(row["path"]).read_bytes() for row in rows]
    version = json.loads((run / "metrics.json").read_text())["saved_model"]
    for requests in (
        [request("serving_default", image_bytes=files[i : i + 8]) for i in range(0, len(files), 8)],
        [request("serving_pixels", images=decode(file)[None]) for file in files],
    ):
        agrees = ask_a_session(version, requests)["classes"] == [row["label"] for row in rows]
        print(f"{requests[0].model_spec.signature_name}: {agrees.sum()} of {len(rows)} agree")
        assert agrees.mean() >= 0.995


def test_jpeg_and_png_of_any_size_and_kind_are_seen_as_in_training(finished_run, served):
    picture = Image.fromarray(noisy_image(np.array([150, 140, 130]), 0, (37, 51)))
    see_through = picture.copy()
    see_through.putalpha(picture.convert("L"))
    files = [encoded(picture.convert(mode), "JPEG") for mode in ("RGB", "L")]
    files += [encoded(picture.convert(mode), "PNG") for mode in ("L", "P", "1")]
    files += [encoded(see_through, "PNG"), encoded(see_through.convert("LA"), "PNG")]
    files += [
        encoded(picture.quantize(4), "PNG", transparency=0),
        encoded(picture.resize((3, 1)), "PNG"),
    ]
    files += [encoded(Image.fromarray(np.asarray(picture, "uint16")[..., 0] * 257), "PNG")]
    files += [encoded(picture.quantize(16), "PNG")]
    files += [encoded(picture.convert("CMYK"), "JPEG"), encoded(picture, "JPEG", progressive=True)]
    model = keras.saving.load_model(finished_run / "model.keras")
    expected = model(np.stack([load_image(file, 16, "bilinear") for file in files]))
    answer = served.signatures["serving_default"](tf.constant(files))
    assert_allclose(answer["probabilities"], expected, atol=1e-5)
    assert_allclose(model(decode(files[0])[None]), expected[:1], atol=1e-5)


@pytest.mark.parametrize("count", [0, 1])
def test_batches_of_none_and_one(served, count):
    files = tf.constant([encoded(Image.new("RGB", (9, 9)), "PNG")] * count, tf.string)
    answer = served.signatures["serving_default"](files)
    shapes = {name: tuple(value.shape) for name, value in answer.items()}
    assert shapes == {"probabilities": (count, 3), "class_ids": (count,), "classes": (count,)}


@pytest.mark.parametrize("format", ["BMP", "GIF", "WEBP", "TIFF", None])
def test_other_encodings_are_refused(served, format):
    file = encoded(Image.new("P", (9, 9)), format) if format else b""
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be JPEG or PNG"):
        served.signatures["serving_default"](tf.constant([file]))


def test_a_mirrored_half_precision_method_exports_each_float32_weight_once(mirrored):
    with mirrored.scope():
        backbone = tfuda.replace_batchnorm(helpers.randomize(tiny_backbone()))
        model = tfuda.CDAN(backbone, 3, bottleneck_units=8, dtype="mixed_float16")
    version = tfuda.export_saved_model(model, "export", "abc", preprocess=lambda x: x / 255)

    stored = tf.train.load_checkpoint(str(version / "variables/variables"))
    shapes = sorted(shape for shape in stored.get_variable_to_shape_map().values() if shape)
    assert shapes == sorted([[3, 3, 3, 6], [6], [6, 8], [8], [8, 3], [3]])
    assert set(stored.get_variable_to_dtype_map().values()) == {tf.float32, tf.string}
    (graph,) = saved_model_pb2.SavedModel.FromString(
        (version / "saved_model.pb").read_bytes()
    ).meta_graphs
    operations = {op.name for op in graph.meta_info_def.stripped_op_list.op}
    assert not {
        name for name in operations if re.search("PyFunc|IdentityN|Random|Collective", name)
    }
    assert json.loads((version / "assets.extra/class_names.json").read_text()) == ["a", "b", "c"]

    images = noisy_image(128, 0, (6, 6))[None]
    answer = tf.saved_model.load(version).signatures["serving_pixels"](tf.constant(images))
    assert answer["probabilities"].dtype == tf.float32
    assert_allclose(answer["probabilities"], model(images / 255), atol=1e-3)


def test_versions_count_up_and_appear_whole(monkeypatch):
    model = tfuda.SourceOnly(tiny_backbone(), 2)
    Path("export/9").mkdir(parents=True)
    assert tfuda.export_saved_model(model, "export") == Path("export/10")

    def fail(*arguments):
        assert not Path("export/11").exists()
        raise RuntimeError("killed")

    monkeypatch.setattr("tfuda.export.saved_model.write_warmup_requests", fail)
    with pytest.raises(RuntimeError, match="killed"):
        tfuda.export_saved_model(model, "export")
    assert set(os.listdir("export")) - {".lock"} == {"9", "10"}


def documented_rest_body(image):
    """Runs the README's own shell lines that write the request."""
    shutil.copy(image, "photo.jpg")
    (block,) = re.findall(r"```sh\n(printf.*?)\ncurl", SERVING_README, re.DOTALL)
    subprocess.run(["sh", "-c", block], check=True)
    return Path("request.json").read_bytes()


def test_the_documented_rest_request_has_the_row_format(originals, served):
    body = json.loads(documented_rest_body(originals / "target/mug/mug_0.jpg"))
    files = [base64.b64decode(instance["b64"], validate=True) for instance in body["instances"]]
    assert served.signatures["serving_default"](tf.constant(files))["classes"] == [b"mug"]


def test_the_documented_grpc_client_against_a_stand_in_server(originals, served, capsys):
    from concurrent.futures import ThreadPoolExecutor

    import grpc
    from tensorflow_serving.apis import prediction_service_pb2_grpc as service

    class StandIn(service.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {name: tf.constant(tf.make_ndarray(v)) for name, v in request.inputs.items()}
            outputs = served.signatures[request.model_spec.signature_name](**inputs)
            protos = {name: tf.make_tensor_proto(value.numpy()) for name, value in outputs.items()}
            return predict_pb2.PredictResponse(outputs=protos)

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    shutil.copy(originals / "target/pen/pen_0.jpg", "photo.jpg")
    (client,) = re.findall(r"```python\n(.*?)```", SERVING_README, re.DOTALL)
    try:
        exec(client.replace("localhost:8500", f"127.0.0.1:{port}"), {})
    finally:
        server.stop(None)
    assert capsys.readouterr().out == "pen\n"


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="no tensorflow_model_server"
)
def test_the_real_server(originals, version):
    grpc_port, rest_port = helpers.free_ports(2)
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", "--model_name=tfuda"]
    server = subprocess.Popen(
        ["tensorflow_model_server", *flags, f"--model_base_path={version.parent}"]
    )
    body = documented_rest_body(originals / "target/mug/mug_0.jpg")
    try:
        for _ in range(60):
            try:
                url = f"http://127.0.0.1:{rest_port}/v1/models/tfuda:predict"
                with urllib.request.urlopen(url, body, timeout=10) as response:
                    assert json.load(response)["predictions"][0]["classes"] == "mug"
                return
            except OSError:
                time.sleep(1)
        pytest.fail("The server did not answer within a minute.")
    finally:
        server.kill()
