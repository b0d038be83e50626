"""The commands that a page tells its reader to run, ready to paste."""

from pathlib import Path
from typing import NamedTuple

from tfuda.data.readers.locate import IN_MEMORY
from tfuda.report.summary import Metrics, kept_baseline
from tfuda.shell import command

ANSWERS = {
    "spot_check": "spot_check_answers.csv",
    "sample": "sample_answers.csv",
    "to_label": "to_label_answers.csv",
}
# Those of a fine-tuned run's baseline, unless auto trained it.
_FROZEN_STEPS = 1000


class RunCommands(NamedTuple):
    """Each is None where the run does not allow it."""

    run: Path
    metrics: Metrics
    data_dir: str | None

    def export(self) -> str:
        return command("export", run=self.run)

    def other_model(self) -> tuple[str, str | None]:
        """How to overrule the run: the baseline, or the best rejected model if that was kept."""
        stored = command("export", run=self.run / "runner_up")
        if kept_baseline(self.metrics):
            return "Use the rejected model, which needs no more training:", stored
        is_stored = self.metrics.get("runner_up") == "baseline"
        if "model" in self.metrics["settings"]:
            text = "Keep using your own model. Its file was not changed."
            return (f"{text} This exports it:", stored) if is_stored else (text, None)
        if is_stored:
            return "Use the model without adaptation, which needs no more training:", stored
        again = self._baseline()
        return f"Use the model without adaptation{', which this makes:' if again else '.'}", again

    def for_sheet(self, purpose: str) -> str | None:
        if self.metrics["target_accuracy"] is not None:
            return None
        settings, answers = self.metrics["settings"], ANSWERS[purpose]
        if purpose == "spot_check":
            return command("verify", run=self.run, labels=answers)
        if purpose == "sample" and not settings["target"].startswith(IN_MEMORY):
            # Only the paths in a list are relative to it.
            data_dir = self.data_dir if Path(settings["target"]).is_file() else None
            places = {"images": settings["target"], "data_dir": data_dir}
            return command("evaluate", run=self.run, **places, labels=answers)
        if settings.get("weights") == "none" or purpose == "sample":
            return None
        learns = settings["method"] in (
            "auto",
            "fine_tuning",
            "self_training",
            "distillation",
            "shot",
        )
        method = None if learns else "auto" if "model" in settings else "self_training"
        return self._again("taught", method=method, target_labels=answers)

    def _baseline(self) -> str | None:
        settings = self.metrics["settings"]
        is_tuned = settings.get("weights") != "none" and not settings["freeze_backbone"]
        tried = (self.metrics.get("selection") or {}).get("candidates", [{}])
        steps = tried[0].get("steps", _FROZEN_STEPS)
        frozen = {"freeze_backbone": True, "steps": steps} if is_tuned else {}
        return self._again("baseline", method="source_only", **frozen)

    def _again(self, suffix: str, **flags: object) -> str | None:
        if any(str(value).startswith(IN_MEMORY) for value in self.metrics["settings"].values()):
            return None
        output_dir = self.run.with_name(f"{self.run.name}-{suffix}")
        return command("train", flagfile=self.run / "run.flags", **flags, output_dir=output_dir)
