"""Every setting of a run, by topic. Its flag, help and line in `run.flags` derive from here."""

import dataclasses
from collections import ChainMap
from typing import Any

from tfuda.backbones.bfloat16 import has_bfloat16_units
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.registry import SIGLIP_2
from tfuda.config import defaults
from tfuda.config.defaults import (
    ADAPTS,
    FINE_TUNES,
    NEW_HEAD,
    SUPERVISED,
    TAKES_WEIGHTS,
    backbone_is,
    by_method,
)
from tfuda.config.parameters import parameter_fields
from tfuda.data.store.cache import default_cache_dir
from tfuda.declarations import Condition, declaration_of, declare, fields_of
from tfuda.layers import ABLATIONS
from tfuda.methods import METHODS
from tfuda.teachers import CONSTANTS
from tfuda.training.augment import AUGMENTATIONS
from tfuda.training.devices import STRATEGIES, default_strategy
from tfuda.training.replicas import FEWEST_UNSYNCHRONIZED
from tfuda.training.resize import ANTIALIASED, RESIZES

NORMS = ("transnorm", "bn", "adabn", "autodial")
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
# The flags that --help leads with.
COMMON = (
    *(
        "source",
        "target",
        "model",
        "output_dir",
        "method",
        "teacher",
        "backbone",
        "freeze_backbone",
    ),
    *("target_labels", "open_set", "steps", "skip_bad_images"),
)
# A run's identity leaves a setting out where it has this value, which is how the runs that were
# stored before the setting existed behaved.
_IMPLIED = {
    "warm_start": False,
    "target_statistics": False,
    "open_set": False,
    "even_target": True,
    "int8_features": False,
    "bfloat16_features": False,
    "resize": ANTIALIASED,
}


@dataclasses.dataclass(frozen=True)
class Data:
    """Data"""

    data_dir: str | None = declare(
        "The folder that --source, --target and the paths in lists are relative to.",
        changes_result=False,
    )
    model: str | None = declare(
        "A finished classifier to adapt, head and all: a .keras or .h5 file, or a run's folder. "
        "With it, --source is optional."
    )
    class_names: str | None = declare(
        "The classes, as a list with commas or a file, which may describe each for the teacher. "
        "With --model, its outputs in order; by default those of its run or of the source. With "
        "neither a model nor a source, the teacher labels the target by the names alone."
    )
    source: str = declare(
        "The labelled images: a folder or zip of class folders, a table, Parquet, an .npz, or "
        "tfds:NAME[:SPLIT]. Repeat it for several. Without --source and --target, the demo runs.",
        repeats=True,
    )
    target: str = declare(
        "The images to adapt to, in those forms, a flat folder or a video. Labels, if any, are "
        "used for the final score only."
    )
    source_range: str | None = declare(
        "LOW,HIGH: the values that stand for black and white in a source that is not 8-bit. By "
        "default they are found from all its images."
    )
    target_range: str | None = declare("The same for the target. Predictions and exports keep it.")
    skip_bad_images: bool = declare(
        "Go on without images that cannot be read, and list them in skipped.csv.",
        False,
        changes_result=False,
    )
    balance_source: bool = declare("Draw the source's classes equally often.", False)


@dataclasses.dataclass(frozen=True)
class Network:
    """The network"""

    method: str = declare(
        "How to adapt. auto tries a few methods, and chooses without target labels.",
        "auto",
        # A view, so that it has the methods that plugins add.
        choices=ChainMap[str, Any]({"auto": None}, METHODS).keys(),
    )
    norm: str = declare(
        "The normalization layers. By default transnorm; bn for methods that see one domain.",
        by_method(lambda s: "bn" if s.method in (*SUPERVISED, "distillation") else "transnorm"),
        choices=NORMS,
    )
    backbone: str = declare(
        "A Keras Applications name, ResNet18, ResNet34, dtn, a .keras or .h5 file, "
        f"a DINOv2 or a SigLIP such as {SIGLIP_2}, or a KerasHub preset.",
        "ResNet50",
        applies=NEW_HEAD,
    )
    weights: str | None = declare(
        "imagenet, none, a weights file, or timm's, such as hf://timm/resnet50.tv_in1k. By default "
        "timm's for ResNet18, 34, 50 and MobileNetV3Large, none for dtn, and otherwise imagenet.",
        defaults.default_weights,
        applies=TAKES_WEIGHTS,
    )
    feature_layer: str | None = declare(
        "The layer whose output is adapted. By default, a classifier's top is cut off.",
        applies=backbone_is("file", needs="a .keras file as --backbone"),
    )
    pixel_range: str | None = declare(
        "The pixels that the network expects. By default its scaling layers, its statistics or "
        "the source's labels tell.",
        choices=tuple(PIXEL_RANGES),
        applies=backbone_is(
            "file", "hub", "model", needs="--model, or a file or a preset as --backbone"
        ),
    )
    channel_order: str | None = declare(
        "The order of the colours that your network expects. RGB unless the evidence says BGR.",
        choices=("rgb", "bgr"),
        applies=backbone_is("file", "model", needs="--model, or a file as --backbone"),
    )
    image_size: int = declare(
        "The side of the network's input. By default the backbone's own.", at_least=4, below=2049
    )
    resize_to: int = declare(
        "Images are squashed to this side, then cropped to --image_size. By default 8/7 of it "
        "(256 for 224), but equal to it for SigLIP, dtn and your own models.",
        at_least=4,
        below=4097,
    )
    resize: str = declare(
        "How they are squashed, in training and in every export. By default antialiased, but "
        "bilinear, as by Keras's image_dataset_from_directory, for your own model's file.",
        defaults.default_resize,
        choices=tuple(RESIZES),
    )
    freeze_backbone: bool = declare(
        "Cache the backbone's features and adapt only the head. On for a pretrained backbone, and "
        "for a --model that was trained so; off fine-tunes it.",
        lambda s: s.weights != "none" and not s.model,
    )
    target_statistics: bool | None = declare(
        "Normalize the target by its own statistics in every batch norm of the frozen backbone.",
        False,
        applies=Condition(
            lambda s: s.freeze_backbone and ADAPTS.holds(s) and not s.model,
            "--freeze_backbone and a method that adapts, and no --model",
        ),
    )
    int8_features: bool | None = declare(
        "Compute most of the frozen backbone in 8 bits, which is faster on a CPU and takes the "
        "onnx extra. The model that is kept stays float32.",
        False,
        applies=Condition(
            lambda s: s.freeze_backbone and not (s.target_statistics or s.model),
            "--freeze_backbone, and no --target_statistics or --model",
        ),
    )
    train_from: str | None = declare(
        "Fine-tune only what follows this layer, on cached activations unless --augment is given. "
        "It turns --freeze_backbone off.",
        applies=FINE_TUNES,
    )
    preserve_outputs: bool | None = declare(
        "Start TransNorm equal to the batch norm that it replaces; off, it doubles the outputs, "
        "as in its authors' program.",
        True,
        applies=Condition(
            lambda s: s.norm in ("transnorm", None) and not (s.freeze_backbone or s.model),
            "--norm=transnorm and --nofreeze_backbone, and no --model",
        ),
    )
    warm_start: bool | None = declare(
        "Fine-tune from the frozen backbone's result, and keep that if fine-tuning looks worse; "
        "off, start from a random head, as the papers do. On unless --nopreserve_outputs.",
        lambda s: bool(s.model) or s.preserve_outputs is not False,
        applies=Condition(
            lambda s: s.model or (not s.freeze_backbone and s.weights != "none"),
            "--nofreeze_backbone and pretrained weights",
        ),
    )


@dataclasses.dataclass(frozen=True)
class Training:
    """Training"""

    teacher: str = declare(
        "The foundation model that pseudo-labels the target: a SigLIP or a DINOv2, as hf://... or "
        "a folder; or none, for the network's own features. By default SigLIP 2 under "
        f"--method=auto, unless the network's input is under {defaults.SMALLEST_TAUGHT_SIZE} "
        "pixels, and none for a named method.",
        "auto",
    )
    max_minutes: float | None = declare(
        "Where a head falls short of its teacher, fine-tune the network if that is expected to "
        f"take at most this long. By default {defaults.MAX_MINUTES:.0f}; 0 with --freeze_backbone.",
        applies=defaults.MAY_FINE_TUNE,
    )
    target_holdout: float | None = declare(
        "The share of the target that nothing trains on, for comparing the candidates. By default "
        f"{CONSTANTS.held_out_share} under --method=auto, up to {CONSTANTS.most_held_out} images, "
        "and 0 for a named method.",
        at_most=0.5,
    )
    new_classes: str | None = declare(
        "Classes to add after the model's own, given like --class_names. They are learned from "
        "--target_labels, the source or the teacher.",
        applies=Condition(
            lambda s: s.model and s.method not in ("source_only", "statistics", "shot"),
            "--model, and a method that trains its last layer",
        ),
    )
    open_set: bool | None = declare(
        "Label as unknown the target's images that are of none of the classes.",
        False,
        applies=Condition(
            lambda s: (
                (s.model and s.method == "auto")
                or (defaults.self_trains(s) and (s.model or s.freeze_backbone))
            ),
            "--method=auto or self_training, and a --model or a frozen pretrained backbone",
        ),
    )
    target_labels: str | None = declare(
        "A table of path,true_class for a few target images, such as a run's to_label.csv. They "
        "teach, they judge the candidates, and they are left out of every score. It may be "
        "repeated, and a run as --model brings its own.",
        repeats=True,
        applies=Condition(
            lambda s: (
                defaults.self_trains(s)
                or s.method == "fine_tuning"
                or (defaults.has_teacher(s) and s.method not in ("source_only", "statistics"))
                or (s.warm_start and s.method not in ("source_only", "statistics"))
            ),
            "pretrained weights, and --method=auto, fine_tuning, self_training or a warm start",
        ),
    )
    steps: int = declare(
        f"By default {defaults.FROZEN_STEPS:,} with a frozen backbone, or "
        f"{defaults.SMALL_TASK_STEPS} under auto on a small task; {defaults.WARM_STEPS} to "
        "fine-tune it, and 10,000 without a warm start.",
        defaults.default_steps,
        at_least=1,
        below=10**9,
    )
    batch_size: int = declare(
        "Images per domain, over all replicas. By default 32; 64 for dtn, or without a source.",
        lambda s: 64 if s.backbone == "dtn" or defaults.is_source_free(s) else 32,
        at_least=2,
        below=65_537,
    )
    seed: int = declare("Decides initial weights, order, crops and dropout.", 0, below=2**31)
    augment: str | None = declare(
        "By default jitter, which never mirrors or recolours; none for dtn and --train_from.",
        defaults.default_augment,
        choices=AUGMENTATIONS,
        applies=FINE_TUNES,
    )
    stretch_schedules: bool = declare(
        "Fit the learning rate's decay and the adversary's ramp to --steps; off, they are the "
        "published ones. AFN has neither.",
        True,
    )


@dataclasses.dataclass(frozen=True)
class Machine:
    """Devices and folders"""

    strategy: str = declare(
        "By default multi_worker if TF_CONFIG names several workers, and mirrored on several GPUs.",
        lambda s: default_strategy(),
        choices=STRATEGIES,
        changes_result=False,
    )
    sync_norm: bool | None = declare(
        "Take the norms' statistics over all replicas. By default on where a replica gets under "
        f"{FEWEST_UNSYNCHRONIZED} images of a domain."
    )
    precision: str = declare("The dtype policy of training.", "float32", choices=PRECISIONS)
    bfloat16_features: bool = declare(
        "Compute the teacher's and a frozen backbone's features in bfloat16. By default on where "
        "the processor has such units and there is no GPU. The model that is kept stays float32.",
        lambda s: has_bfloat16_units(),
    )
    xla: bool | None = declare(
        "Compile the step with XLA. By default on for a single GPU only.", changes_result=False
    )
    checkpoint_every: int = declare(
        "Steps between checkpoints; there is also one every ten minutes.",
        500,
        at_least=1,
        changes_result=False,
    )
    cache_limit_gb: float = declare(
        "The cache's size. What was used least recently makes room, and images that do not fit "
        "stream from their files.",
        20.0,
        changes_result=False,
    )
    cache_dir: str = declare(
        "Where decoded images and features are kept. By default ~/.cache/tfuda.",
        lambda s: default_cache_dir(),
        changes_result=False,
    )
    output_dir: str = declare(
        "The run's folder. By default under runs/, named from the settings.", changes_result=False
    )
    export_dir: str | None = declare(
        "Where the SavedModel goes. By default under saved_models/, named as the run.",
        changes_result=False,
    )


@dataclasses.dataclass(frozen=True)
class Protocols:
    """For benchmarks"""

    target_classes: str | None = declare(
        "Keep only the target images with these labels: names, positions such as 0,1,5-9, or the "
        "standard split office31, officehome or visda."
    )
    source_classes: str | None = declare(
        "Keep only these classes of the source, given likewise.", applies=NEW_HEAD
    )
    target_imbalance: float | None = declare(
        "Thin the target by its labels, so that the last class keeps this many times less of its "
        "images than the first.",
        above=1,
    )
    target_share: float | None = declare(
        "The share of the target that training sees; all of it is scored.",
        1.0,
        above=0,
        at_most=1,
        applies=ADAPTS,
    )
    labelled_share: float | None = declare(
        "For the negative-transfer gaps: train on this share of the labelled target in place of "
        "the source, and score the rest.",
        above=0,
        below=1,
        applies=Condition(
            lambda s: s.method == "source_only" and not s.model,
            "--method=source_only, and no --model",
        ),
    )
    holdout: float = declare(
        "The share of each source class that is kept from training, for the DEV score.",
        0.0,
        below=1,
    )
    ten_crop: bool = declare(
        "Also score the mean prediction over the centre, the corners and their mirror images.",
        False,
    )
    alpha: str | None = declare(
        "TransNorm's channel weights: the paper's, or one of its ablations.",
        "paper",
        choices=("paper", *ABLATIONS),
        applies=Condition(lambda s: s.norm == "transnorm", "--norm=transnorm"),
    )


@dataclasses.dataclass(frozen=True)
class Settings(Protocols, Machine, Training, Network, Data):
    """A run's resolved settings. One that does not apply, or that auto leaves open, is None.

    Attributes:
        parameters: The names and values of the method's own parameters.
        given: The values that were passed, before any default.
    """

    parameters: tuple[tuple[str, Any], ...] = ()
    given: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def sources(self) -> list[str]:
        return (self.source or "").splitlines()

    @property
    def is_pretrained(self) -> bool:
        return self.weights != "none"

    def applicable(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in OWN_FIELDS} | dict(self.parameters)
        return {name: value for name, value in values.items() if value is not None}

    def identity(self) -> dict[str, Any]:
        """The settings in which another value would make it another run."""
        return {
            name: value
            for name, value in self.applicable().items()
            if (name not in OWN_FIELDS or declaration_of(OWN_FIELDS[name]).changes_result)
            and _IMPLIED.get(name) != value
        }


_TOPICS = (Data, Network, Training, Machine, Protocols)
OWN_FIELDS = {name: field for topic in _TOPICS for name, field in fields_of(topic).items()}


def setting_fields() -> dict[str, dataclasses.Field]:
    """All settings, each after those that its default depends on."""
    return OWN_FIELDS | parameter_fields()


def fields_by_topic() -> dict[str, dict[str, dataclasses.Field]]:
    """All settings, as --help lists them."""
    topics = {str(topic.__doc__): fields_of(topic) for topic in _TOPICS}
    *first, last = topics.items()
    rest = {
        title: {name: field for name, field in fields.items() if name not in COMMON}
        for title, fields in [*first, ("The method's parameters", parameter_fields()), last]
    }
    return {"What most runs need": {name: OWN_FIELDS[name] for name in COMMON}} | rest
