"""Checkpoints: `step-N.npz`, with the model's and the optimizer's variables and the curves."""

import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from tfuda.errors import InputError, first_line
from tfuda.files import remove_partial_files, staged

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = 2

# Each log's mean over the steps since the point before; "step" holds where the points are.
Curves = dict[str, list[float]]


class Checkpoint(NamedTuple):
    step: int
    values: list[np.ndarray]
    curves: Curves


def checkpoint_paths(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9 + ".npz"))


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    state = {"format_version": FORMAT_VERSION, "step": checkpoint.step, "curves": checkpoint.curves}
    path = folder / f"step-{checkpoint.step:09d}.npz"
    with staged(path) as partial:
        np.savez(partial, *checkpoint.values, state=np.frombuffer(json.dumps(state).encode(), "B"))
    # Any later ones are damaged, or the run would have resumed from them.
    for old in [other for other in checkpoint_paths(folder) if other <= path][:-_KEPT]:
        old.unlink()


def load_checkpoint(folder: Path, variables: Sequence[keras.Variable]) -> Checkpoint | None:
    """The newest checkpoint that is whole; the zip format's checksums tell."""
    remove_partial_files(folder)
    paths = checkpoint_paths(folder)
    for path in reversed(paths):
        try:
            return _read(path, variables)
        except InputError:
            raise
        except (EOFError, KeyError, OSError, RuntimeError, ValueError, zipfile.BadZipFile) as error:
            instead = "starting from step 0" if path == paths[0] else "using the one before"
            logger.warning(f"The checkpoint {path} is damaged ({first_line(error)}); {instead}.")
    return None


def _read(path: Path, variables: Sequence[keras.Variable]) -> Checkpoint:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        state = json.loads(archive["state"].tobytes())
        if state["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer tfuda. Upgrade to resume it.")
        values = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
    if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
        raise InputError(f"{path} holds the weights of another model. Use a new --output_dir.")
    return Checkpoint(state["step"], values, state["curves"])
