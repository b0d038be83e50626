"""tfuda's contenders, and stock Keras's."""

import collections
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import tfuda_launcher

tfuda_launcher.prepare()

import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

import tfuda  # noqa: E402
from benchmarks import workloads  # noqa: E402
from benchmarks.harness import serve  # noqa: E402
from tfuda.backbones import load_backbone  # noqa: E402
from tfuda.backbones.foundation import SIGLIP_2, open_foundation_model  # noqa: E402
from tfuda.backbones.inference import compiled, in_two_halves  # noqa: E402
from tfuda.data.readers.folders import list_folder  # noqa: E402
from tfuda.data.readers.listing import Listing  # noqa: E402
from tfuda.data.store.cache import Cache  # noqa: E402
from tfuda.data.store.images import load_image, load_images  # noqa: E402
from tfuda.fitting.inputs import cached_outputs  # noqa: E402
from tfuda.fitting.int8_features import CALIBRATION_IMAGES, in_8_bits  # noqa: E402
from tfuda.surgery.rewrite import Replacement, rewrite  # noqa: E402
from tfuda.training.augment import Augmentation  # noqa: E402
from tfuda.training.batches import Batches  # noqa: E402
from tfuda.training.devices import Devices  # noqa: E402

Job = Callable[[], object]

_SCRATCH = tempfile.TemporaryDirectory()


def resnet(norm: str) -> keras.Model:
    def without_norm(layer: keras.Layer) -> Replacement | None:
        is_norm = isinstance(layer, keras.layers.BatchNormalization)
        return Replacement(keras.layers.Identity()) if is_norm else None

    model = load_backbone("ResNet50", f"hf://{workloads.WEIGHTS}").model.get_layer("resnet50")
    if norm == "transnorm":
        return tfuda.replace_batchnorm(model)
    return rewrite(model, without_norm) if norm == "none" else model


def forward_backward(norm: str, values_path: str = "") -> Job:
    model, images = resnet(norm), tf.constant(workloads.images(16))

    @tf.function
    def step(images: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            features = tf.reduce_mean(model(images, training=True), (1, 2))
            loss = tf.reduce_sum(tf.square(features))
        return features, tape.gradient(loss, model.trainable_weights)

    if values_path:
        features, gradients = step(images)
        np.savez(values_path, features=features, first_kernel_gradient=gradients[0])
    return lambda: step(images)


def norms(norm: str, precision: str) -> Job:
    """ResNet-50's norms without its convolutions, which only some processors have in bfloat16."""
    kind = tfuda.TransNorm if norm == "transnorm" else keras.layers.BatchNormalization
    shapes = collections.Counter(
        (16, *layer.output.shape[1:])
        for layer in keras.applications.ResNet50(weights=None).layers
        if isinstance(layer, keras.layers.BatchNormalization)
    )

    def passes(shape: tuple[int, ...]) -> Job:
        layer = kind(dtype=precision)
        layer.build(shape)
        inputs, upstream = (tf.random.normal(shape, dtype=layer.compute_dtype) for _ in range(2))

        @tf.function
        def step(inputs: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                outputs = layer(inputs, training=True)
            return outputs, tape.gradient(outputs, [inputs, *layer.trainable_weights], upstream)

        return lambda: step(inputs, upstream)

    jobs = [job for shape, count in shapes.items() for job in [passes(shape)] * count]
    return lambda: sum(1 for job in jobs if job())


def train_step(
    norm: str, images: str = "16", strategy: str = "default", precision: str = "float32"
) -> Job:
    scope = Devices(strategy).strategy
    source, target = np.split(workloads.images(int(images)), 2)
    batches = tfuda.pair((source, np.arange(len(source)) % workloads.CLASSES), target, len(source))
    backbone = resnet(norm)
    with scope.scope():
        model = tfuda.CDAN(rewrite(backbone, dtype=precision), workloads.CLASSES, dtype=precision)
        model.compile()
        model.optimizer.build(model.trainable_variables)
    model.make_train_function()
    iterator = iter(scope.experimental_distribute_dataset(batches))
    return lambda: float(model.train_function(iterator)["loss"])


def inference(form: str, images: str = "16") -> Job:
    """From uint8 images to probabilities, with the preprocessing, in both forms."""
    model = tfuda.CDAN(resnet("transnorm"), workloads.CLASSES)
    pixels = tf.constant(
        np.random.default_rng(0).integers(256, size=(int(images), 224, 224, 3), dtype="uint8")
    )

    def preprocess(pixels: tf.Tensor) -> tf.Tensor:
        return tf.cast(pixels, "float32") / 64 - 2

    if form == "keras":
        classify = tf.function(lambda pixels: model(preprocess(pixels), training=False))
        return lambda: classify(pixels)
    served = tf.saved_model.load(
        tfuda.export_saved_model(model, _SCRATCH.name, preprocess=preprocess)
    )
    return lambda: served.signatures["serving_pixels"](pixels)


def features(office31: str, precision: str) -> Job:
    """From files to the cache, which is empty each time. Building the network is not timed."""
    backbone = load_backbone("ResNet50", f"hf://{workloads.WEIGHTS}")
    paths = workloads.image_files(office31)
    if precision == "int8":
        crops = [load_image(Path(path).read_bytes(), 224) for path in paths[:CALIBRATION_IMAGES]]
        network = in_8_bits(backbone, np.stack(crops))
    else:
        network = compiled(backbone.model, precision == "bfloat16")

    def job() -> None:
        cache = Cache(Path(tempfile.mkdtemp(dir=_SCRATCH.name)), 1e10)
        images = load_images(Listing("webcam", paths, [None] * len(paths)), 256, cache, "target")
        cached_outputs(backbone, images, cache, "target", variant=(b"", lambda: network))

    return job


def teacher(office31: str, precision: str) -> Job:
    """SigLIP 2's vision tower alone, on decoded images."""
    network = compiled(open_foundation_model(SIGLIP_2).backbone.model, precision == "bfloat16")
    paths = workloads.image_files(office31)[: workloads.TEACHER_IMAGES]
    images = np.stack([load_image(Path(path).read_bytes(), 224) for path in paths])
    return lambda: in_two_halves(network, images)


def head_steps(weight_decay: str = "0.001") -> Job:
    source, labels, target = workloads.features()
    model = tfuda.CDAN(
        keras.Sequential([keras.Input(source.shape[1:]), keras.layers.Identity()]),
        workloads.CLASSES,
        norm="transnorm",
        bottleneck_units=workloads.BOTTLENECK_UNITS,
        adversary_units=workloads.ADVERSARY_UNITS,
        weight_decay=float(weight_decay),
    )
    model.compile()
    batches = tfuda.pair((source, labels), target, workloads.HEAD_BATCH)
    return lambda: model.fit(batches, steps_per_epoch=workloads.HEAD_STEPS, verbose=0)


def pipeline(office31: str, cache_bytes: str = "1e10", cores: str = "") -> Job:
    if cores:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), range(int(cores)))
    cache = Cache(Path(_SCRATCH.name), float(cache_bytes))
    source, target = (
        load_images(list_folder(Path(office31, name)), 256, cache, name)
        for name in ("amazon", "webcam")
    )
    batches = Batches(
        source.read,
        np.zeros(len(source), "int32"),
        target.read,
        len(target),
        workloads.PIPELINE_BATCH,
        seed=0,
        augmentation=Augmentation("resized_crop", 256, 224),
    )
    # A new iterator each time, so that nothing is prefetched while the clock is stopped.
    dataset = batches.dataset().take(workloads.PIPELINE_STEPS)
    return lambda: sum(1 for _ in dataset)


if __name__ == "__main__":
    training = (forward_backward, norms, train_step, head_steps, pipeline)
    serve({job.__name__: job for job in (*training, inference, features, teacher)})
