"""What all methods share, and the hooks by which they differ."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from tfuda.declarations import declare
from tfuda.losses.entropy import entropy
from tfuda.losses.feature_norm import feature_norms
from tfuda.methods.config import MethodConfig
from tfuda.methods.parts import Parts, pooling_for
from tfuda.methods.schedules import PUBLISHED_DECAY_STEPS, InverseDecay
from tfuda.surgery import fold_transnorm
from tfuda.surgery.graph import is_graph
from tfuda.surgery.top import gives_probabilities
from tfuda.training.model import Logs, MomentumSGD, Outputs, TrainableModel
from tfuda.types import DomainName, Features, Tensor

__all__ = ["METHODS", "Logs", "Method", "MomentumSGD", "Outputs", "pseudo_label_loss"]

# The methods that `--method` can name.
METHODS: dict[str, type["Method"]] = {}


class Method(TrainableModel):
    """A backbone, a bottleneck and a classifier, trained on batches from `tfuda.pair`.

    The loss is the source's cross-entropy plus `transfer_weight` times `transfer_loss`, the one
    hook that a subclass must define. With a `name` in its class line, `--method` can choose it.

    >>> class MeanGap(tfuda.Method):
    ...     def transfer_loss(self, source, target):
    ...         gap = keras.ops.mean(source["features"] - target["features"], axis=0)
    ...         return keras.ops.sum(gap**2)
    >>> model = MeanGap(backbone, num_classes=3, transfer_weight=0.1)
    >>> model.compile()
    >>> history = model.fit(tfuda.pair(source, target, 8), steps_per_epoch=2, verbose=0)
    >>> model.classifier().output_shape
    (None, 3)

    Args:
        backbone: Any Keras model with one output; maps or tokens are averaged. It is trained in
            place.
        num_classes: The number of source classes.
        head: For a run with `--model`: its own bottleneck and classifying layer, as two models.
        **parameters: The fields of the method's `Config`, and `name`, `dtype` or `trainable`.
    """

    Config: ClassVar[Any] = MethodConfig
    parameter = staticmethod(declare)
    # False for source-free methods, which train on target images only.
    needs_source: ClassVar[bool] = True
    # Whether its `transfer_loss` needs the teacher's pseudo-labels.
    learns_pseudo_labels: ClassVar[bool] = False
    # Whether a run puts the labelled target images among the source's, and shows it no others.
    learns_target_labels: ClassVar[bool] = False
    # Whether the loss assumes that the target has the source's classes, in like proportions.
    spreads_predictions: ClassVar[bool] = False
    # Whether `total_steps` stretches anything.
    has_schedules: ClassVar[bool] = True
    # The fields of `MethodConfig` that are no flags for this method.
    unused_parameters: ClassVar[tuple[str, ...]] = ()
    # The names of the logs that `extra_logs` returns.
    extra_log_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is None:
            return
        if name == "auto" or METHODS.get(name, cls).__module__ != cls.__module__:
            raise ValueError(f"Another method has that name already. Received: name={name!r}")
        METHODS[name] = keras.saving.register_keras_serializable(cls.__module__.split(".")[0])(cls)

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        head: Sequence[keras.Model] | None = None,
        **parameters: Any,
    ) -> None:
        for_keras = {
            k: parameters.pop(k) for k in ("name", "dtype", "trainable") if k in parameters
        }
        super().__init__(**for_keras)
        if not num_classes > 1:
            raise ValueError(
                "`num_classes` must be at least 2, also for labels 0 and 1. "
                f"Received: num_classes={num_classes}"
            )
        if head is None and is_graph(backbone) and gives_probabilities(backbone):
            raise ValueError(
                "The backbone ends in a softmax or sigmoid, so its features would be its old "
                "classes' probabilities. Pass it without its top, as with `include_top=False`, or "
                f"adapt it whole with `tfuda.adapt`. Received: backbone={backbone.name}"
            )
        self.backbone = backbone
        self.num_classes = num_classes
        self._has_given_head = head is not None
        if head is not None:
            self.bottleneck, self.output_layer = head
            parameters["bottleneck_units"] = self.bottleneck.output_shape[1]
        self.config = self.Config(**parameters).following(backbone)
        self.may_synchronize = parameters.get("synchronized") is None
        names = ["loss", *["source_accuracy", "source_feature_norm"] * self.needs_source]
        if self.uses_target:
            names += ["target_feature_norm", "target_entropy", "transfer_loss"]
        self.track_logs([*names, *self.extra_log_names])
        if is_graph(backbone):
            self.build(backbone.inputs[0].shape)

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        if isinstance(input_shape[0], tuple | list):
            input_shape = input_shape[0]
        self._image_shape = tuple(input_shape[1:])
        features = self._backbone_output(keras.Input(self._image_shape))
        parts = Parts(self.config, self.dtype_policy)
        if not self._has_given_head:
            members = pooling_for(features.shape, self.dtype_policy) + self.bottleneck_layers(parts)
            self.bottleneck = parts.sequence(members, name="bottleneck")
            self.bottleneck.build((None, *features.shape[1:]))
            self.output_layer = self.classifying_layer(parts, "logits")
            self.output_layer.build(self.bottleneck.output_shape)
        self.build_extras(parts)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        """Class probabilities of images, or of the source's images in a `(source, target)` pair."""
        if not isinstance(inputs, tuple | list):
            return ops.softmax(self.forward(inputs, training)["logits"])
        if not training:
            return ops.softmax(self.inference_logits(inputs))
        source, target = inputs
        images = ops.concatenate([source, target]) if self.uses_target else source
        return ops.softmax(self.forward(images, training)["logits"][: ops.shape(source)[0]])

    def classifier(self, domain: DomainName = "target") -> keras.Model:
        """A copy for inference on `domain`, of stock layers only: images to probabilities."""
        if not self.built:
            raise ValueError("The model has no weights yet: call it on some images, or fit it.")
        images = keras.Input(self._image_shape)
        logits = self.output_layer(self.bottleneck(self._backbone_output(images)))
        softmax = keras.layers.Activation("softmax", dtype="float32", name="probabilities")
        return fold_transnorm(keras.Model(images, softmax(logits), name="classifier"), domain)

    def start_from(self, trained: "Method") -> None:
        """Copies all but the backbone and the step from a like method, trained on its features."""
        own, others = (
            [w for w in each.weights if id(w) not in map(id, [each.step, *each.backbone.weights])]
            for each in (self, trained)
        )
        if [weight.shape for weight in own] != [weight.shape for weight in others]:
            raise ValueError(
                "Both methods must be built, with the same class, parameters and norm. "
                f"Received: trained={trained.name}"
            )
        for weight, other in zip(own, others, strict=True):
            weight.assign(other.numpy())

    @classmethod
    def makes_guesses(cls) -> bool:
        return cls.guess_target is not Method.guess_target

    def get_config(self) -> dict[str, Any]:
        head = [self.bottleneck, self.output_layer] if self._has_given_head else None
        return {
            **({"head": keras.saving.serialize_keras_object(head)} if head else {}),
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.num_classes,
            **dataclasses.asdict(self.config),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        models = {name: config[name] for name in ("backbone", "head") if name in config}
        return cls(**config | keras.saving.deserialize_keras_object(models, custom_objects))

    def _backbone_output(self, images: Tensor, **training: bool | None) -> Tensor:
        outputs = keras.tree.flatten(self.backbone(images, **training))
        if len(outputs) != 1:
            raise ValueError(f"The backbone must have one output. Received: outputs={outputs}")
        return outputs[0]

    # The hooks.

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        """A scalar, from each domain's outputs over the batch of all replicas.

        Both have `"features"`, `"logits"` and the `extra_outputs`. The source has `"labels"`, and
        where the batch carries pseudo-labels, the target has them as `"guesses"`, a class or -1,
        and as `"pseudo_labels"`, probabilities times a weight.
        """
        raise NotImplementedError

    def bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        """From the backbone's output to the features that are adapted."""
        dense = parts.dense(self.config.bottleneck_units, deviation=0.005)
        return [dense, parts.norm(), parts.relu()]

    def classifying_layer(self, parts: Parts, name: str) -> keras.Layer:
        """From the features to the logits."""
        return parts.dense(self.num_classes, deviation=0.01, name=name)

    def build_extras(self, parts: Parts) -> None:
        """Creates and builds the layers that only training needs, such as an adversary."""

    def extra_outputs(self, outputs: Outputs) -> Outputs:
        """Runs those layers on one replica's examples, the source's first; a row an example."""
        return {}

    def extra_logs(self, source: Outputs, target: Outputs) -> Logs:
        """Scalars for the curves, under the `extra_log_names`."""
        return {}

    def guess_target(self, features: Features) -> np.ndarray | None:
        """Before a run trains: a class for each target image, which its batches then carry."""
        return None

    def default_optimizer(self) -> keras.Optimizer:
        """What `compile()` takes when it is given none."""
        steps = self.config.total_steps or PUBLISHED_DECAY_STEPS
        return MomentumSGD(InverseDecay(self.config.learning_rate, steps), nesterov=True)

    @property
    def uses_target(self) -> bool:
        """Whether the target's images go through the network in training."""
        return True

    def target_weight(self) -> Tensor:
        """How much the target's entropy and pseudo-labels count in this step."""
        return 1.0

    def forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        """A training step's pass through the network: by default, one for both domains."""
        # Stacking fails on unequal batches, which concatenating would silently split wrongly.
        both = ops.stack([source, ops.cast(target, source.dtype)])
        outputs = self.forward(ops.reshape(both, (-1, *ops.shape(source)[1:])), training=True)
        outputs |= self.extra_outputs(outputs)
        halves = {name: ops.split(tensor, 2) for name, tensor in outputs.items()}
        return {k: v[0] for k, v in halves.items()}, {k: v[1] for k, v in halves.items()}

    # What `TrainableModel` calls.

    def forward(self, images: Tensor, training: bool | None) -> Outputs:
        features = self._backbone_output(images, training=training)
        features = self.bottleneck(features, training=training)
        logits = self.output_layer(features, training=training)
        return {"features": ops.cast(features, "float32"), "logits": ops.cast(logits, "float32")}

    def losses_and_logs(self, source: Outputs, target: Outputs) -> Logs:
        penalties = [ops.cast(ops.sum(penalty), "float32") for penalty in self.losses]
        logs = {"loss": sum(penalties, start=ops.zeros((), "float32"))}
        if source:
            correct = keras.metrics.sparse_categorical_accuracy(source["labels"], source["logits"])
            logs["loss"] += ops.mean(source["cross_entropy"])
            logs["source_accuracy"] = ops.mean(correct)
            logs["source_feature_norm"] = ops.mean(feature_norms(source["features"]))
        if not target:
            return logs
        target = _with_both_forms_of_pseudo_labels(target)
        logs["target_feature_norm"] = ops.mean(feature_norms(target["features"]))
        logs["target_entropy"] = ops.mean(entropy(target["logits"]))
        logs["transfer_loss"] = self.transfer_loss(source, target)
        logs["loss"] += self.config.transfer_weight * logs["transfer_loss"]
        if weight := self.config.entropy_weight:
            logs["loss"] += weight * self.target_weight() * logs["target_entropy"]
        if weight := self.config.teacher_weight:
            logs["loss"] += weight * self.target_weight() * pseudo_label_loss(target)
        return logs | self.extra_logs(source, target)


def pseudo_label_loss(target: Outputs) -> Tensor:
    """The weighted soft cross-entropy: the batch's mean of `-w * sum_k q_k log p_k`."""
    if "pseudo_labels" not in target:
        raise ValueError(
            "This loss needs guessed target classes, as from `tfuda.pair(..., guesses=guesses)`. "
            "Received: batches with the source's labels alone"
        )
    return -ops.mean(ops.sum(target["pseudo_labels"] * ops.log_softmax(target["logits"]), axis=-1))


def _with_both_forms_of_pseudo_labels(target: Outputs) -> Outputs:
    if (given := target.get("guesses")) is None:
        return target
    if len(given.shape) == 1:
        return target | {"pseudo_labels": ops.one_hot(given, target["logits"].shape[-1])}
    classes = ops.where(ops.max(given, axis=-1) > 0, ops.argmax(given, axis=-1), -1)
    return target | {"guesses": classes, "pseudo_labels": given}
