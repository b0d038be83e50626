"""The one training step that all methods share."""

import dataclasses
from typing import Any, ClassVar, Self, Unpack

import keras
import tensorflow as tf
from keras import ops

from tfuda.losses.entropy import entropy
from tfuda.losses.feature_norm import feature_norms
from tfuda.methods.options import CommonArguments, Options, require_positive
from tfuda.methods.parts import Parts, pooling_for
from tfuda.surgery import fold_transnorm
from tfuda.surgery.graph import is_graph
from tfuda.training import replicas
from tfuda.training.distributed_model import DistributedModel, Logs
from tfuda.training.optimizer import MomentumSGD
from tfuda.training.schedules import PUBLISHED_DECAY_STEPS, InverseDecay
from tfuda.training.update import apply_gradients
from tfuda.types import DomainName, Tensor

# What the network computes per example, in float32: "features", "logits" and a method's extras.
Outputs = dict[str, Tensor]


class Method(DistributedModel):
    """A backbone, a bottleneck and a classifier, trained on batches from `tfuda.pair`.

    The loss is the source's cross-entropy, plus `transfer_weight` times the method's transfer
    loss, plus `entropy_weight` times the mean target entropy, all over the global batch.

    A subclass defines `_transfer_loss`, and may override the other hooks below it.

    Args:
        backbone: Any Keras model with one output; maps or tokens are averaged. It is trained in
            place.
        num_classes: The number of source classes.
        **arguments: See `tfuda.methods.options.Options`.
    """

    defaults: ClassVar[Options] = Options()
    # The subclass's own constructor arguments, which it keeps as attributes.
    own_arguments: ClassVar[tuple[str, ...]] = ()
    # Whether the loss assumes that the target has the source's classes, in like proportions.
    spreads_predictions: ClassVar[bool] = False
    # Whether a batch's labels are a pair: the source's, and guesses for the target.
    takes_pseudo_labels: ClassVar[bool] = False

    def __init__(
        self, backbone: keras.Model, num_classes: int, **arguments: Unpack[CommonArguments]
    ) -> None:
        given: dict[str, Any] = dict(arguments)
        for_keras = {key: given.pop(key) for key in ("name", "dtype", "trainable") if key in given}
        super().__init__(**for_keras)
        require_positive(num_classes=num_classes)
        self.backbone = backbone
        self.num_classes = num_classes
        self.options = dataclasses.replace(self.defaults, **given).following(backbone)
        self.step = self.add_weight(
            name="step", shape=(), dtype="int64", initializer="zeros", trainable=False
        )
        self._trackers = {name: keras.metrics.Mean(name=name) for name in self._log_names()}
        self._test_accuracy = keras.metrics.SparseCategoricalAccuracy(name="accuracy")
        if is_graph(backbone):
            self.build(backbone.inputs[0].shape)

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        if isinstance(input_shape[0], tuple | list):
            input_shape = input_shape[0]
        self._image_shape = tuple(input_shape[1:])
        features = self.backbone(keras.Input(self._image_shape))
        if not isinstance(features, keras.KerasTensor):
            raise ValueError(f"The backbone must have one output. Received: outputs={features}")
        parts = Parts(self.options, self.dtype_policy)
        members = pooling_for(features.shape, self.dtype_policy) + self._bottleneck_layers(parts)
        self.bottleneck = parts.sequence(members, name="bottleneck")
        self.bottleneck.build((None, *features.shape[1:]))
        self.output_layer = self._classifying_layer(parts, "logits")
        self.output_layer.build((None, self.options.bottleneck_units))
        self._build_extras(parts)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        """Class probabilities of images, or of the source's images in a `(source, target)` pair."""
        if not isinstance(inputs, tuple | list):
            return ops.softmax(self._forward(inputs, training)["logits"])
        source, target = inputs
        images = ops.concatenate([source, target]) if training and self._uses_target else source
        return ops.softmax(self._forward(images, training)["logits"][: ops.shape(source)[0]])

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """As `keras.Model.compile`, with the method's published optimizer by default."""
        if loss is not None:
            raise ValueError(f"A method defines its own loss. Received: loss={loss}")
        with self.distribute_strategy.scope():
            if optimizer is None:
                optimizer = self._published_optimizer()
                optimizer.iterations.assign(self.step)
            super().compile(optimizer=optimizer, **kwargs)
        self._has_user_metrics = bool(kwargs.get("metrics") or kwargs.get("weighted_metrics"))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras's own gives up on a model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> Logs:
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        source_images, target_images = self._unpair(images)
        labels, pseudo_labels = labels if self.takes_pseudo_labels else (labels, None)
        if not self.built:
            self.build(source_images.shape)
        replicas.reseed(self, self.options.seed or 0, self.step)
        with tf.GradientTape() as tape:
            source, target = self._forward_domains(source_images, target_images)
            cross_entropy = _cross_entropy(labels, source["logits"], weights)
            if self.takes_pseudo_labels:
                target["cross_entropy"] = _cross_entropy(pseudo_labels, target["logits"], None)
            correct = keras.metrics.sparse_categorical_accuracy(labels, source["logits"])
            everything = (source | {"cross_entropy": cross_entropy, "correct": correct}, target)
            logs = self._losses_and_logs(*replicas.gather(everything))
            # Every replica holds the whole loss, and the optimizer sums their gradients.
            share = self.optimizer.scale_loss(logs["loss"] / replicas.replica_count())
        variables = self.trainable_weights
        apply_gradients(
            self.optimizer,
            tape.gradient(share, [variable.value for variable in variables]),
            variables,
            weight_decay=self.options.weight_decay,
            slowed=self.backbone.trainable_weights,
            slowdown=self.options.backbone_rate,
        )
        replicas.average_batchnorm_statistics(self)
        self.step.assign_add(1)
        return self._track(logs) | self._user_metrics(labels, source["logits"], weights)

    def test_step(self, data: Any) -> Logs:
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        images = images[0] if isinstance(images, tuple | list) else images
        logits = self._forward(images, training=False)["logits"]
        logs = self._track({"loss": _cross_entropy(labels, logits, weights)})
        if self._has_user_metrics:
            return logs | self._user_metrics(labels, logits, weights)
        return logs | {"accuracy": self._test_accuracy(labels, logits)}

    def classifier(self, domain: DomainName = "target") -> keras.Model:
        """A copy for inference on `domain`, of stock layers only: images to probabilities."""
        if not self.built:
            raise ValueError("The model has no weights yet: call it on some images, or fit it.")
        images = keras.Input(self._image_shape)
        logits = self.output_layer(self.bottleneck(self.backbone(images)))
        softmax = keras.layers.Activation("softmax", dtype="float32", name="probabilities")
        return fold_transnorm(keras.Model(images, softmax(logits), name="classifier"), domain)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.num_classes,
            **dataclasses.asdict(self.options),
            **{name: getattr(self, name) for name in self.own_arguments},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"], custom_objects)
        return cls(**config | {"backbone": backbone})

    # The hooks of a method.

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        """`"transfer_loss"` over the global batch, beside any logs of the method's own."""
        raise NotImplementedError

    def _bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        dense = parts.dense(self.options.bottleneck_units, deviation=0.005)
        return [dense, parts.norm(), parts.relu()]

    def _classifying_layer(self, parts: Parts, name: str) -> keras.Layer:
        return parts.dense(self.num_classes, deviation=0.01, name=name)

    def _build_extras(self, parts: Parts) -> None:
        """Creates the layers that only training needs."""

    def _extra_outputs(self, outputs: Outputs) -> Outputs:
        """Runs those layers on this replica's examples of both domains."""
        return {}

    def _published_optimizer(self) -> keras.Optimizer:
        steps = self.options.total_steps or PUBLISHED_DECAY_STEPS
        return MomentumSGD(InverseDecay(self.options.learning_rate, steps), nesterov=True)

    def _log_names(self) -> list[str]:
        names = ["loss", "source_accuracy", "source_feature_norm"]
        if self._uses_target:
            names += ["target_feature_norm", "target_entropy", "transfer_loss"]
        return names

    @property
    def _uses_target(self) -> bool:
        return True

    def _target_weight(self) -> Tensor:
        """How much the target's own terms count in this step."""
        return 1.0

    # The parts of a step.

    @property
    def metrics(self) -> list[keras.Metric]:
        # Keras lists a loss tracker of its own first, which nothing here updates.
        stock = [metric for metric in super().metrics if metric.name != "loss"]
        if getattr(self, "_has_user_metrics", False):
            stock.remove(self._test_accuracy)
        return [self._trackers["loss"], *stock]

    def _unpair(self, images: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(images, tuple | list):
            images = (images,)
        if not self._uses_target:
            return images[0], None
        if len(images) != 2 or not tf.TensorShape(images[0].shape).is_compatible_with(
            images[1].shape
        ):
            raise ValueError(
                f"{type(self).__name__} trains on `((source_images, target_images), labels)` with "
                "equal shapes in both domains, as from `tfuda.pair(source, target, batch_size)`. "
                f"Received: shapes={[tuple(batch.shape) for batch in images]}"
            )
        return images[0], images[1]

    def _forward(self, images: Tensor, training: bool | None) -> Outputs:
        features = self.bottleneck(self.backbone(images, training=training), training=training)
        logits = self.output_layer(features, training=training)
        return {"features": ops.cast(features, "float32"), "logits": ops.cast(logits, "float32")}

    def _forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        if target is None:
            return self._forward(source, training=True), {}
        # Stacking fails on unequal batches, which concatenating would silently split wrongly.
        both = ops.stack([source, ops.cast(target, source.dtype)])
        outputs = self._forward(ops.reshape(both, (-1, *ops.shape(source)[1:])), training=True)
        outputs |= self._extra_outputs(outputs)
        halves = {name: tf.split(tensor, 2) for name, tensor in outputs.items()}
        return {k: v[0] for k, v in halves.items()}, {k: v[1] for k, v in halves.items()}

    def _losses_and_logs(self, source: Outputs, target: Outputs) -> Logs:
        penalties = [ops.cast(ops.sum(penalty), "float32") for penalty in self.losses]
        logs = {
            "loss": sum(penalties, start=ops.mean(source["cross_entropy"])),
            "source_accuracy": ops.mean(source["correct"]),
            "source_feature_norm": ops.mean(feature_norms(source["features"])),
        }
        if target:
            logs["target_feature_norm"] = ops.mean(feature_norms(target["features"]))
            logs["target_entropy"] = ops.mean(entropy(target["logits"]))
            logs |= self._transfer_loss(source, target)
            logs["loss"] += self.options.transfer_weight * logs["transfer_loss"]
            if self.options.entropy_weight:
                weight = self.options.entropy_weight * self._target_weight()
                logs["loss"] += weight * logs["target_entropy"]
        return logs

    def _track(self, logs: Logs) -> Logs:
        for name, value in logs.items():
            self._trackers[name].update_state(value)
        return {name: self._trackers[name].result() for name in logs}

    def _user_metrics(self, labels: Tensor, logits: Tensor, weights: Tensor) -> Logs:
        if not self._has_user_metrics:
            return {}
        results = self.compute_metrics(None, labels, ops.softmax(logits), weights)
        return {name: value for name, value in results.items() if name not in self._trackers}


def _cross_entropy(labels: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return losses if weights is None else losses * ops.cast(weights, losses.dtype)
