"""A run's folder and its files."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfuda.config.flagfiles import read_flagfile
from tfuda.config.migration import migrated_record
from tfuda.errors import InputError
from tfuda.files import remove_partial_files, staged
from tfuda.shell import command

FORMAT_VERSION = 1


class RunFolder:
    """A run is finished once `metrics.json` exists, and is never written over after that."""

    def __init__(self, path: str | os.PathLike, metrics: str = "metrics.json") -> None:
        self.path = Path(path).expanduser()
        self.flags = self.path / "run.flags"
        self.metrics = self.path / metrics
        self.model = self.path / "model.keras"
        self.model_input = self.path / "model_input.json"
        self.source_weights = self.path / "source_weights.npz"
        self.predictions = self.path / "predictions.csv"
        self.spot_check = self.path / "spot_check.csv"
        self.to_label = self.path / "to_label.csv"
        self.labelled = self.path / "labelled.zip"
        self.reference = self.path / "reference.npz"
        self.skipped = self.path / "skipped.csv"
        self.diagnostics = self.path / "diagnostics.npz"
        self.pictures = self.path / "pictures.json"
        self.report = self.path / "report.html"
        self.runner_up = self.path / "runner_up"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.identity = self.checkpoints / "run.json"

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

    def check_nothing_is_in_the_way(self, flags: str) -> None:
        """Refuses to write over files, unless a run that began here has written them."""
        if self.is_finished or (self.identity.exists() and self.flags.exists()):
            return
        paths = [self.model, self.predictions, self.spot_check, self.skipped, self.diagnostics]
        paths += [self.report, self.tensorboard, self.model_input, self.source_weights]
        paths += [self.to_label, self.reference, self.pictures, self.runner_up, self.labelled]
        if self.flags.exists() and self.flags.read_bytes() != _encoded(flags):
            paths.append(self.flags)
        for path in filter(os.path.lexists, paths):
            raise InputError(f"{path} is in the way of this run. Pass another --output_dir.")

    def begin(self, flags: str, identity: dict[str, Any]) -> None:
        write_json(self.identity, identity)
        with staged(self.flags) as partial:
            partial.write_bytes(_encoded(flags))

    def stored_identity(self) -> dict[str, Any] | None:
        """The `"settings"` and `"fingerprints"`; None while the folder holds no work."""
        if self.is_finished:
            return self.read_metrics()
        if (self.model.exists() and self.identity.exists()) or any(
            self.checkpoints.rglob("step-*.npz")
        ):
            advice = "Without it the checkpoints cannot be trusted: pass another --output_dir."
            return migrated_record(read_json(self.identity, ("settings", "fingerprints"), advice))
        return None

    def began_under_release(self) -> int | None:
        """None unless an earlier release began the run."""
        return (self.stored_identity() or {}).get("began_under_release")

    def read_metrics(self) -> dict[str, Any]:
        if not self.is_finished:
            advice = (
                f"To finish it, run: {self._command}"
                if self.flags.exists()
                else "Pass the folder that `tfuda train` wrote, under runs/."
            )
            raise InputError(f"{self.path} holds no finished run. {advice}")
        required = ("class_names", "settings", "fingerprints")
        return migrated_record(read_json(self.metrics, required, self.repair))

    def read_model_input(self) -> dict[str, Any] | None:
        """How `model.keras` takes images, if it is the user's own model."""
        if not self.model_input.exists() and not (
            self.is_finished and "model" in self.read_metrics()["settings"]
        ):
            return None
        return read_json(self.model_input, ("image_size", "pixel_range", "resize_to"), self.repair)

    def check_model_is_whole(self) -> None:
        """The zip format's checksums tell, where Keras would load changed weights in silence."""
        try:
            with zipfile.ZipFile(self.model) as archive:
                if archive.testzip() is None:
                    return
        except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
            pass
        state = "damaged" if self.model.exists() else "missing"
        raise InputError(f"{self.model} is {state}. {self.repair}")

    def read_data_dir(self) -> str | None:
        """It is no part of the run's identity, so only `run.flags` has it."""
        flags = read_flagfile(self.flags) if self.flags.exists() else []
        return dict(flag.partition("=")[::2] for flag in flags).get("--data_dir")

    @property
    def _command(self) -> str:
        return command("train", flagfile=self.flags, output_dir=self.path)

    @property
    def repair(self) -> str:
        """How to get a file of a finished run back."""
        if not self.identity.exists():
            return "Restore it from a copy, or run the command again with an empty --output_dir."
        return (
            f"To make it again from the run's checkpoints, delete {self.metrics} and run: "
            f"{self._command}"
        )


def write_json(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as partial:
        partial.write_text(
            json.dumps({"format_version": FORMAT_VERSION} | content, indent=2) + "\n"
        )


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def read_json(path: Path, required: tuple[str, ...], advice: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
        is_whole = content.keys() >= set(required)
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        is_newer = is_whole = False
    if is_newer:
        raise InputError(f"{path} was written by a newer tfuda. Upgrade to read it.")
    if not is_whole:
        raise InputError(f"{path} is missing, damaged or not tfuda's. {advice}")
    return content
