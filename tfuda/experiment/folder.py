"""A run's folder: its files, and the rules that keep one run from spoiling another's."""

import contextlib
import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import keras

from tfuda.data.readers.manifests import as_spreadsheet_text
from tfuda.errors import InputError, first_line
from tfuda.experiment.flagfiles import format_flags
from tfuda.experiment.settings import Settings
from tfuda.files import remove_partial_files, staged
from tfuda.training.checkpoints import checkpoint_paths

FORMAT_VERSION = 1


class RunFolder:
    """A run is finished once `metrics.json` exists, and is never written over after that."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.flags = self.path / "run.flags"
        self.metrics = self.path / "metrics.json"
        self.model = self.path / "model.keras"
        self.predictions = self.path / "predictions.csv"
        self.spot_check = self.path / "spot_check.csv"
        self.skipped = self.path / "skipped.csv"
        self.diagnostics = self.path / "diagnostics.npz"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self._identity = self.checkpoints / "run.json"

    @property
    def is_finished(self) -> bool:
        return self.metrics.exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a killed run leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is already training in {self.path}. Wait for it, or pass another "
                "--output_dir."
            ) from None
        with held:
            remove_partial_files(self.path)
            yield

    def check_settings(self, settings: Settings) -> None:
        """Refuses a folder that holds another run's work, or files that are not a run's."""
        if not self.flags.exists():
            ours = (
                self.metrics,
                self.model,
                self.predictions,
                self.spot_check,
                self.report,
                self.tensorboard,
            )
            for path in filter(Path.exists, ours):
                raise InputError(f"{path} is in the way of this run. Pass another --output_dir.")
        if (stored := self._stored_identity()) is None:
            return
        # The data and the weights are compared by content, so they may move.
        by_content = {"source", "target"}
        by_content |= {name for name, value in stored["settings"].items() if _is_path(value)}
        old, new = stored["settings"], settings.identity()
        changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        changed -= by_content
        if changed == {"steps"} and settings.steps > old["steps"]:
            self._check_longer_run(settings, old["steps"])
        elif changed:
            listed = "; ".join(f"--{n} was {old.get(n)}, is {new.get(n)}" for n in sorted(changed))
            raise InputError(
                f"{self.path} holds a run with other settings ({listed}). Restore them, or pass "
                "another --output_dir."
            )

    def check_contents(self, fingerprints: dict[str, str]) -> None:
        stored = self._stored_identity()
        for name in fingerprints if stored else ():
            if stored and stored["fingerprints"][name] != fingerprints[name]:
                raise InputError(
                    f"The {name} changed since the run in {self.path} began. Restore the data, or "
                    "pass another --output_dir."
                )

    def begin(self, settings: Settings, fingerprints: dict[str, str]) -> dict[str, Any]:
        """Records what the run is, and returns that record."""
        with staged(self.flags) as partial:
            partial.write_text(format_flags(settings), "utf-8", "backslashreplace")
        identity = {"settings": settings.identity(), "fingerprints": fingerprints}
        write_json(self._identity, identity)
        return identity

    def read_metrics(self) -> dict[str, Any]:
        if not self.is_finished:
            advice = (
                f"To finish it, run: tfuda train --flagfile={self.flags} --output_dir={self.path}"
                if self.flags.exists()
                else "Pass the folder that `tfuda train` wrote, under runs/."
            )
            raise InputError(f"{self.path} holds no finished run. {advice}")
        return _read_json(self.metrics, required="class_names")

    def read_model(self) -> keras.Model:
        try:
            return keras.saving.load_model(self.model, compile=False, safe_mode=True)
        except Exception as error:
            raise InputError(f"{self.model} cannot be loaded: {first_line(error)}") from error

    def _stored_identity(self) -> dict[str, Any] | None:
        """None while the folder holds nothing worth keeping."""
        if self.is_finished:
            return self.read_metrics()
        if checkpoint_paths(self.checkpoints):
            return _read_json(self._identity, required="settings")
        return None

    def _check_longer_run(self, settings: Settings, old_steps: int) -> None:
        if settings.stretch_schedules:
            raise InputError(
                f"The run in {self.path} has its schedules stretched to --steps={old_steps}, so a "
                "longer one differs from the first step on. Pass another --output_dir."
            )
        if self.is_finished:
            raise InputError(
                f"The run in {self.path} finished at --steps={old_steps}, and is never written "
                f"over. To train on from there, copy {self.checkpoints} into a new --output_dir."
            )


def write_json(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as partial:
        partial.write_text(
            json.dumps({"format_version": FORMAT_VERSION} | content, indent=2) + "\n"
        )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are written as numbers, None as an empty cell, and text so that it stays text."""
    with (
        staged(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(as_spreadsheet_text(c) if isinstance(c, str) else c for c in row)


def _is_path(value: object) -> bool:
    return isinstance(value, str) and os.path.isabs(value)


def _read_json(path: Path, required: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
        if not is_newer:
            content[required]
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, damaged or not tfuda's: {error!r}") from error
    if is_newer:
        raise InputError(f"{path} was written by a newer tfuda. Upgrade to read it.")
    return content
