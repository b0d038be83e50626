"""Adapting a model from Python, without a run's folder."""

import logging
import os
import tempfile
import warnings
from typing import Any

import keras

from tfuda.api.boundary import called_from_python, with_keywords
from tfuda.api.train import train
from tfuda.config.plugins import load_plugin
from tfuda.config.resolve import resolve
from tfuda.data.readers.locate import IN_MEMORY
from tfuda.errors import InputError, first_line
from tfuda.fitting.calibrate import calibrate
from tfuda.report.selection import advice_lines, choice_lines
from tfuda.report.summary import kept_baseline
from tfuda.run.choice_record import describe_choice
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.objects import name_objects

logger = logging.getLogger(__name__)


@called_from_python()
def adapt(
    model: keras.Model | str | os.PathLike, target: Any, source: Any = None, **settings: Any
) -> keras.Model:
    """Returns a copy of a finished classifier, with weights that suit the `target`.

    The copy has the same layers, inputs and outputs, and is not compiled. Its weights are
    `model`'s own where no adaptation looks better, and it then warns.

    Args:
        model: A Functional or Sequential model, its file, or a run's folder. It is never changed.
        target: Images with pixels from 0 to 255 or from 0 to 1, in any form that `train` takes.
        source: Labelled images like those that it was trained on, if you have them.
        **settings: As for `train`. With an `output_dir` it makes a whole run, with a report.

    Raises:
        ValueError: If the settings or the files are at fault; the message says how.
    """
    if plugin := settings.pop("plugin", None):
        load_plugin(plugin)
    settings |= {"target": target, "source": source}
    if settings.get("output_dir") or settings.get("export_dir"):
        if isinstance(model, keras.Model):
            _check_it_loads_safely(model)
        run = train(model=model, **settings)
        adapted, record, is_unchanged = run.model, dict(run), kept_baseline(run)
    else:
        adapted, record, is_unchanged = _in_memory(model, settings)
    if is_unchanged:
        reason = (record["selection"] or {}).get("reason", "")
        message = f"tfuda.adapt returns the model with its own weights, unchanged. {reason}"
        # The decorator adds a frame.
        warnings.warn(with_keywords(message.strip()), stacklevel=3)
    return adapted


def _in_memory(
    model: keras.Model | str | os.PathLike, settings: dict[str, Any]
) -> tuple[keras.Model, dict[str, Any], bool]:
    """The model, the record of the choice, and whether that kept the baseline."""
    # Unsaved, the model may hold Lambda layers and unregistered ones.
    in_memory = model if isinstance(model, keras.Model) else None
    given, listings = name_objects(
        settings | {"model": f"{IN_MEMORY}model" if in_memory else model}
    )
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(resolve(given), Loader(listings, in_memory), lambda name: RunFolder(scratch))
        job.load()
        choice = job.train()
        calibrate(choice.model, choice.pseudo_labels)
        record = describe_choice(choice, job.plan, job.key)
    for line in (*choice_lines(record), *advice_lines(record)):
        logger.info(with_keywords(line))
    adapted = choice.model.classifier(job.settings.resize_to).stored
    return adapted, record, choice.model.recipe == job.plan.baseline


def _check_it_loads_safely(model: keras.Model) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model.save(path := os.path.join(scratch, "model.keras"))
            keras.saving.load_model(path, compile=False, safe_mode=True)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                "A run's folder needs a model that loads in safe mode, so without Lambda layers or "
                f"unregistered ones ({first_line(error)}). Leave output_dir and export_dir out, "
                "and the model is adapted in memory."
            ) from error
