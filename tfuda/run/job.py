"""Settings, turned into a checked task, a plan and a folder. `train` and `benchmark` start here."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfuda.backbones.bfloat16 import has_bfloat16_units, warn_if_emulated
from tfuda.backbones.dinov2_migration import migrate_checkpoints
from tfuda.backbones.foundation import FoundationModel
from tfuda.backbones.loading import tolerates_bfloat16
from tfuda.config.flagfiles import format_flags
from tfuda.config.migration import RELEASES, SETTINGS_VERSION, former_defaults, former_name
from tfuda.config.resolve import complete, ignored, resolve_leniently, sized_for
from tfuda.config.settings import Settings
from tfuda.errors import InputError
from tfuda.extras import import_extra
from tfuda.fitting.fit import FitOptions, Watcher
from tfuda.fitting.foundation_features import open_teacher
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.network import has_statistics_to_adapt
from tfuda.fitting.stages import Choice, run_stages
from tfuda.fitting.task import AnswerKey, check_source
from tfuda.fitting.teaching import check_names_can_teach, check_new_classes_can_be_learned
from tfuda.run.descriptions import with_descriptions
from tfuda.run.folder import RunFolder
from tfuda.run.former_checkpoints import set_aside_former_checkpoints
from tfuda.run.identity import check_identity, fingerprints, run_name
from tfuda.run.loader import Loader, cache_of
from tfuda.run.planning import plan_of
from tfuda.run.protocols import apply_protocols
from tfuda.run.reference import read_reference
from tfuda.run.target_classes import with_target_labels, with_unknown_class
from tfuda.training.devices import Devices


class Job:
    """A run that has passed the quick checks. `load` reads the images and makes the others."""

    inputs: Inputs
    key: AnswerKey
    hashes: dict[str, str]

    def __init__(
        self, settings: Settings, loader: Loader, folder_named: Callable[[str], RunFolder]
    ) -> None:
        # A cluster must be joined before TensorFlow runs its first operation.
        self.devices = Devices(settings.strategy)
        self.loader = loader
        if source := loader.listings(settings)[0]:
            check_source(source)
        self.backbone = loader.backbone(settings)
        if inherited := loader.inherited(settings):
            settings = resolve_leniently(inherited | settings.given)
        loader.class_names(settings)
        if (given := loader.model(settings)) and given.had_frozen_backbone:
            frozen = resolve_leniently({"freeze_backbone": True} | settings.given)
            # A flag that only fine-tuning takes asks for it.
            settings = frozen if ignored(frozen) <= ignored(settings) else settings
        source, target = loader.listings(settings)
        images = max(len(each.paths) for each in (source or target, target))
        size = images, len(source.class_names) if source else 0
        self.settings, self.folder, self.release = self._find_run(settings, size, folder_named)
        has_labels = bool(self.settings.target_labels or loader.earlier_labels(settings))
        self.plan = plan_of(self.settings, *size, has_labels)
        for recipe in (stage.recipe for stage in self.plan.stages):
            if recipe.augmentation:
                recipe.augmentation.check_installed()
            if recipe.train_from:
                self.backbone.cut_point(recipe.train_from)
        if self.settings.int8_features:
            import_extra("onnx", "--int8_features")
        warn_if_emulated(self.settings.precision)
        run = given and given.run
        # What the `--model` has trained on is not new to this run's model either.
        self.earlier_reference = read_reference(run.reference, run.repair) if run else None
        self.hashes = {}
        self._teacher: FoundationModel | None = None

    def load(self) -> None:
        settings = self.settings
        begun = (self.folder.stored_identity() or {}).get("fingerprints")
        task, self.key = apply_protocols(settings, *self.loader.task(settings, begun))
        if settings.open_set:
            task, self.key = with_unknown_class(task, self.key)
        tables, earlier = (
            (settings.target_labels or "").splitlines(),
            self.loader.earlier_labels(settings),
        )
        task, self.key = with_target_labels(task, self.key, tables, earlier, bool(settings.model))
        for names in filter(None, (settings.class_names, settings.new_classes)):
            task = with_descriptions(task, names)
        task = task.with_split(
            self.key.paths, settings.target_holdout, settings.target_share or 1, self.plan.is_taught
        )
        backbone, own = self.loader.network_for(settings, task, begun)
        if tolerates_bfloat16(settings.backbone, settings.weights) and self._uses_bfloat16:
            backbone = dataclasses.replace(backbone, bfloat16=True)
        self.inputs = Inputs(
            task,
            backbone,
            settings.is_pretrained,
            cache_of(settings),
            own,
            bool(settings.int8_features),
        )
        self.hashes = fingerprints(settings, self.inputs, self.key)
        last = self.plan.stages[-1].recipe
        if settings.method == "fine_tuning" and task.training_target_labels.max() < 0:
            raise InputError("--method=fine_tuning trains on --target_labels, and there are none.")
        if not (self.plan.teacher and self.plan.is_taught):
            check_new_classes_can_be_learned(None, task)
        if last.method == "statistics" and not has_statistics_to_adapt(last, self.inputs):
            raise InputError(
                "--method=statistics needs batch normalization that is not frozen, and the model "
                "has none. Leave --method out."
            )

    def check_folder(self) -> None:
        self.folder.check_nothing_is_in_the_way(format_flags(self.settings))
        check_identity(self.folder, self.settings, self.hashes)

    @property
    def identity(self) -> dict[str, Any]:
        identity = {"settings": self.settings.identity(), "fingerprints": self.hashes}
        return identity | {
            "settings_version": SETTINGS_VERSION,
            "began_under_release": self.release,
        }

    def fit_options(self, watcher: Watcher | None = None) -> FitOptions:
        s, folder = self.settings, self.folder
        return FitOptions(
            self.devices, folder.checkpoints, folder.tensorboard, s.checkpoint_every, s.xla, watcher
        )

    def teacher(self) -> FoundationModel | None:
        """The foundation model, downloaded if need be. Only the chief uses it."""
        if not (self.plan.teacher and self.plan.is_taught and self.devices.is_chief):
            return None
        model, task = self._teacher or open_teacher(self.plan.teacher), self.inputs.task
        if not (task.source or self.settings.model):
            check_names_can_teach(model, task)
        check_new_classes_can_be_learned(model, task)
        model.bfloat16 = self._uses_bfloat16
        self._teacher = model
        return model

    @property
    def _uses_bfloat16(self) -> bool:
        return self.settings.bfloat16_features and has_bfloat16_units()

    def train(self, watcher: Watcher | None = None) -> Choice:
        """The caller holds the folder's lock."""
        if self.devices.is_chief:
            set_aside_former_checkpoints(self.folder, self.settings, self.plan)
            self.folder.begin(format_flags(self.settings), self.identity)
            if self.release == 1:
                migrate_checkpoints(self.folder.checkpoints, self.backbone.model)
        return run_stages(self.plan, self.inputs, self.fit_options(watcher), self.teacher())

    def _find_run(
        self, settings: Settings, size: tuple[int, int], folder_named: Callable[[str], RunFolder]
    ) -> tuple[Settings, RunFolder, int | None]:
        """The complete settings, their folder, and any earlier release that began the run.

        The command that began a run under an earlier release leads back to that run.
        """

        def run_under(release: int | None) -> tuple[Settings, RunFolder, int | None]:
            defaults = former_defaults(release, settings.applicable()) if release else {}
            s = sized_for(resolve_leniently(defaults | settings.given), *size)
            s = complete(s, self.backbone.image_size, self.devices.replicas)
            name = former_name(release, run_name(s), s.identity()) if release else run_name(s)
            return s, folder_named(name), release

        found = 0
        for release in RELEASES if self.devices.is_chief else ():
            try:
                folder = run_under(release)[1]
            except InputError:
                # The command asks for something that this release could not do.
                continue
            if folder.began_under_release() == release:
                found = release
        return run_under(int(self.devices.from_chief(found)) or None)
