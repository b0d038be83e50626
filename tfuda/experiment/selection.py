"""Training a run's models: its own and the baseline, or under `--method=auto` the candidates."""

import dataclasses
import functools
import logging
from typing import Any

from tfuda.evaluation import class_balance, judgement
from tfuda.evaluation.scorers import all_scores
from tfuda.experiment.inference import Outcomes, observe
from tfuda.experiment.resolve import baseline_settings, candidate_settings, chosen_settings
from tfuda.experiment.trainer import Trained, Trainer, Watcher
from tfuda.methods import METHODS
from tfuda.report.summary import model_name

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Observed:
    """A trained model, and what it makes of the domains. Only the chief may ask for that."""

    trained: Trained
    trainer: Trainer

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        return observe(self.trained, self.trainer)

    @functools.cached_property
    def scores(self) -> dict[str, float | None]:
        return all_scores(self.outcomes.evidence)

    @property
    def headline(self) -> dict[str, Any]:
        settings = self.trained.settings
        return {"method": settings.method, "norm": settings.norm, "steps": settings.steps}

    @functools.cached_property
    def summary(self) -> judgement.Model:
        classes = len(self.trainer.domains.class_names)
        method = METHODS[self.trained.settings.method]
        return judgement.Model(
            model_name(self.headline),
            method.spreads_predictions,
            class_balance.class_shares(self.outcomes.target.classes, classes),
            self.scores["neighbour_agreement"] or 0.0,
            method.takes_pseudo_labels,
        )


@dataclasses.dataclass(frozen=True)
class Selection:
    """The run's model. Under `auto`, also the candidates, baseline first, and which one won why."""

    model: Observed
    candidates: tuple[Observed, ...] = ()
    chosen: int = 0
    reason: str = ""


def train_model(trainer: Trainer, watcher: Watcher | None = None) -> Selection:
    settings = trainer.settings
    if settings.method != "auto":
        return Selection(Observed(trainer.train(settings, watcher=watcher), trainer))
    folders = {"baseline": baseline_settings(settings)}
    folders |= {f"candidate_{each.method}": each for each in candidate_settings(settings)}
    candidates = tuple(
        Observed(trainer.train(each, name, watcher), trainer) for name, each in folders.items()
    )
    chosen, reason = _choose(candidates) if trainer.devices.is_chief else (0, "")
    chosen = int(trainer.devices.from_chief(chosen))
    model = candidates[chosen]
    if model.trained.settings.freeze_backbone != settings.freeze_backbone:
        logger.info(f"Fine-tuning with {model_name(model.headline)}. {reason}")
        whole = chosen_settings(settings, model.trained.settings.method)
        model = Observed(trainer.train(whole, watcher=watcher), trainer)
    return Selection(model, candidates, chosen, reason)


def train_baseline(selection: Selection, trainer: Trainer) -> Observed:
    if selection.candidates:
        return selection.candidates[0]
    plain = baseline_settings(trainer.settings)
    if plain is trainer.settings:
        return selection.model
    return Observed(trainer.train(plain, "baseline"), trainer)


def _choose(candidates: tuple[Observed, ...]) -> tuple[int, str]:
    summaries = [candidate.summary for candidate in candidates]
    images = len(candidates[0].trainer.domains.target)
    best, reason = judgement.choose(summaries[0], summaries[1:], images)
    return [summary.name for summary in summaries].index(best.name), reason
