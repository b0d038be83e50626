"""Every setting of a run. Its flag, its help and its line in `run.flags` derive from here."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfuda.backbones import Backbone, load_backbone
from tfuda.backbones.inference import inference_batch_size
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.timm import DEFAULT_WEIGHTS
from tfuda.data.augment import AUGMENTATIONS, Augmentation
from tfuda.data.store.cache import default_cache_dir
from tfuda.experiment.declarations import Condition, declaration_of, declare
from tfuda.experiment.defaults import (
    ADAPTS,
    FINE_TUNES,
    backbone_is,
    by_method,
    default_augment,
    default_learning_rate,
    default_weights,
    method_argument,
    methods_with,
    published,
)
from tfuda.layers import ABLATIONS
from tfuda.methods import DANN, MDD, METHODS
from tfuda.methods.afn import AFN
from tfuda.training.devices import STRATEGIES, default_strategy

NORMS = ("transnorm", "bn", "adabn", "autodial")
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
FROZEN_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Settings:
    """A run's resolved settings. One that does not apply, or that auto leaves open, is None."""

    data_dir: str | None = declare(
        "The folder that --source, --target and the paths in lists are relative to.",
        shapes_result=False,
    )
    source: str = declare(
        "The labelled images: a folder of class folders, a list file, an .npz, or "
        "tfds:NAME[:SPLIT]. Without --source and --target, the demo runs."
    )
    target: str = declare(
        "The images to adapt to, in any of those forms or as a flat folder. Labels, if any, are "
        "used for the final score only."
    )
    skip_bad_images: bool = declare(
        "Go on without images that cannot be read, and list them in skipped.csv.",
        False,
        shapes_result=False,
    )
    balance_source: bool = declare("Draw the source's classes equally often.", False)

    holdout: float = declare(
        "The share of each source class that is kept from training, for the DEV score.",
        0.0,
        below=1,
    )
    target_classes: str | None = declare(
        "For partial benchmarks: keep only the target images with these labels. Names, positions "
        "such as 0,1,5-9, or the standard split office31, officehome or visda."
    )
    source_classes: str | None = declare("Keep only these classes of the source, given likewise.")
    target_imbalance: float | None = declare(
        "For long-tailed benchmarks: thin the target by its labels, so that the last class keeps "
        "this many times less of its images than the first.",
        above=1,
    )
    ten_crop: bool = declare(
        "Also score the mean prediction over the centre, the corners and their mirror images.",
        False,
    )

    method: str = declare(
        "How to adapt. auto tries a few methods, and chooses without target labels.",
        "auto",
        choices=(*METHODS, "auto"),
    )
    norm: str = declare(
        "The normalization layers. By default transnorm; source_only always has bn.",
        by_method(lambda s: "bn" if s.method == "source_only" else "transnorm"),
        choices=NORMS,
    )
    alpha: str | None = declare(
        "TransNorm's channel weights: the paper's, or one of its ablations.",
        "paper",
        choices=("paper", *ABLATIONS),
        applies=Condition(lambda s: s.norm == "transnorm", "--norm=transnorm"),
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
        applies=Condition(lambda s: s.method == "source_only", "--method=source_only"),
    )
    backbone: str = declare(
        "A Keras Applications name, dtn, a .keras file, or a KerasHub preset (hf://...).",
        "ResNet50",
    )
    weights: str | None = declare(
        f"imagenet, none, a weights file, or a timm ResNet. By default {DEFAULT_WEIGHTS} for "
        "ResNet50, none for dtn, and otherwise imagenet.",
        default_weights,
        applies=backbone_is("application", "dtn", needs="a Keras Applications --backbone or dtn"),
    )
    feature_layer: str | None = declare(
        "The layer whose output is adapted. By default, a classifier's top is cut off.",
        applies=backbone_is("file", needs="a .keras file as --backbone"),
    )
    pixel_range: str | None = declare(
        "The pixels that the backbone expects. By default a preset's own, or 0,255.",
        choices=tuple(PIXEL_RANGES),
        applies=backbone_is("file", "hub", needs="a .keras file or a preset as --backbone"),
    )
    freeze_backbone: bool = declare(
        "Cache the backbone's features and adapt only the head. On for a pretrained backbone.",
        lambda s: s.weights != "none",
    )
    image_size: int = declare(
        "The side of the network's input. By default the backbone's own.", at_least=4, below=2049
    )
    resize_to: int = declare(
        "Images are squashed to this side, then cropped to --image_size. By default 8/7 of it "
        "(256 for 224), but equal to it for dtn and .keras files.",
        at_least=4,
        below=4097,
    )
    augment: str | None = declare(
        "By default that of the method's paper, and none for dtn.",
        default_augment,
        choices=AUGMENTATIONS,
        applies=FINE_TUNES,
    )
    preserve_outputs: bool | None = declare(
        "Start TransNorm equal to the batch norm that it replaces; off, it doubles the outputs, "
        "as in its authors' program.",
        True,
        applies=Condition(
            lambda s: s.norm in ("transnorm", None) and not s.freeze_backbone,
            "--norm=transnorm and --nofreeze_backbone",
        ),
    )

    steps: int = declare(
        "By default 1,000 with a frozen backbone, and otherwise 10,000.",
        lambda s: FROZEN_STEPS if s.freeze_backbone else 10_000,
        at_least=1,
        below=10**9,
    )
    batch_size: int = declare(
        "Images per domain, over all replicas. By default 32, and 64 for dtn.",
        lambda s: 64 if s.backbone == "dtn" else 32,
        at_least=2,
        below=65_537,
    )
    seed: int = declare("Decides initial weights, order, crops and dropout.", 0, below=2**31)
    stretch_schedules: bool = declare(
        "Fit the learning rate's decay and the adversary's ramp to --steps; off, they are the "
        "published ones.",
        True,
    )
    learning_rate: float = declare("The head's initial rate.", default_learning_rate, above=0)
    backbone_rate: float | None = declare(
        "The backbone's rate as a share of the head's; by default 1 without pretrained weights.",
        lambda s: 1.0 if s.weights == "none" else published("backbone_rate")(s),
        applies=FINE_TUNES,
    )
    weight_decay: float = declare("Coupled weight decay.", published("weight_decay", dtn=5e-4))
    bottleneck_units: int = declare(
        "The width of the adapted features.", published("bottleneck_units"), at_least=1
    )
    dropout: float | None = declare(
        "The rate in the adversary, and in the heads of MDD and AFN.",
        published("dropout"),
        below=1,
        applies=methods_with(lambda method: issubclass(method, DANN | MDD | AFN)),
    )
    transfer_weight: float | None = declare(
        "The weight of the method's own loss.", published("transfer_weight"), applies=ADAPTS
    )
    entropy_weight: float | None = declare(
        "The weight of the target's entropy; the papers' +ENT is 0.1.",
        published("entropy_weight"),
        applies=ADAPTS,
    )
    adversary_units: int | None = method_argument(
        "adversary_units", "The adversary's width.", frozen=256, dtn=500, at_least=1
    )
    entropy_conditioning: bool | None = method_argument(
        "entropy_conditioning", "Let confident images count more for the adversary."
    )
    random_map: bool | None = method_argument(
        "random_map", "Show the adversary a random projection of the outer product."
    )
    margin: float | None = method_argument("margin", "The weight of the source's term.", above=0)
    head_blocks: int | None = method_argument(
        "head_blocks", "How often the head's block repeats.", at_least=1, at_most=16
    )
    warmup_steps: int | None = method_argument(
        "warmup_steps", "How many of the --steps come first and see the source alone."
    )
    radius: float | None = method_argument("radius", "The mean feature norm to reach.", above=0)
    delta_r: float | None = method_argument("delta_r", "The norm's growth per step.", above=0)
    max_norm: float | None = method_argument("max_norm", "Where the norm stops growing.", above=0)
    temperature: float | None = method_argument("temperature", "Softens the logits.", above=0)

    strategy: str = declare(
        "By default multi_worker if TF_CONFIG names several workers, and mirrored on several GPUs.",
        lambda s: default_strategy(),
        choices=STRATEGIES,
        shapes_result=False,
    )
    sync_norm: bool = declare("Take the norms' statistics over all replicas.", False)
    precision: str = declare("The dtype policy of training.", "float32", choices=PRECISIONS)
    xla: bool | None = declare(
        "Compile the step with XLA. By default on for a single GPU only.", shapes_result=False
    )

    checkpoint_every: int = declare(
        "Steps between checkpoints; there is also one every ten minutes.",
        500,
        at_least=1,
        shapes_result=False,
    )
    cache_limit_gb: float = declare(
        "The room for decoded images in the cache; beyond it they stream from their files.",
        20.0,
        shapes_result=False,
    )
    cache_dir: str = declare(
        "Where decoded images and features are kept. By default ~/.cache/tfuda.",
        lambda s: default_cache_dir(),
        shapes_result=False,
    )
    output_dir: str = declare(
        "The run's folder. By default under runs/, named from the settings.", shapes_result=False
    )
    export_dir: str = declare(
        "Where the SavedModel goes. By default under saved_models/, named as the run.",
        shapes_result=False,
    )

    @property
    def is_pretrained(self) -> bool:
        return self.weights != "none"

    @property
    def augmentation(self) -> Augmentation | None:
        if self.augment is None:
            return None
        return Augmentation(self.augment, self.resize_to, self.image_size)

    @property
    def inference_batch_size(self) -> int:
        return 256 if self.freeze_backbone else inference_batch_size(self.image_size)

    def load_backbone(self, load: Callable[..., Backbone] = load_backbone) -> Backbone:
        # Only fresh weights depend on the seed, so runs with other seeds can share the rest.
        seed = 0 if self.is_pretrained else self.seed
        return load(
            self.backbone, self.weights, self.image_size, self.feature_layer, self.pixel_range, seed
        )

    def applicable(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def identity(self) -> dict[str, Any]:
        """The settings that make this run the one it is."""
        return {
            name: value
            for name, value in self.applicable().items()
            if declaration_of(FIELDS[name]).shapes_result
        }


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
