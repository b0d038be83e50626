"""`runner_up/`: a second candidate, so that labels can overrule the choice."""

import shutil

from tfuda.fitting.calibrate import calibrate
from tfuda.fitting.candidate import Candidate
from tfuda.fitting.stages import Choice
from tfuda.run.folder import RunFolder, write_json
from tfuda.run.job import Job
from tfuda.run.reference import write_reference
from tfuda.run.stored_classifier import write_classifier, write_value_ranges
from tfuda.run.tables import run_columns, write_predictions


def write_runner_up(job: Job, choice: Choice, model: Candidate) -> None:
    """As much of a run's folder as `predict`, `evaluate`, `export` and `--model` read."""
    folder, task, side = RunFolder(job.folder.runner_up), job.inputs.task, job.settings.resize_to
    folder.metrics.unlink(missing_ok=True)
    calibration = calibrate(model, choice.pseudo_labels)
    write_classifier(folder, model.classifier(side), model.classifier(side, "source"), task.resize)
    write_value_ranges(folder, job.loader.value_ranges(job.settings))
    # Only the sample's, since another pass over a large target would double the time.
    sample = task.split.sample.tolist()
    columns = run_columns(task, choice.pseudo_labels)
    write_predictions(
        folder.predictions,
        [job.key.paths[position] for position in sample],
        task.class_names,
        model.served_sample,
        {name: [values[position] for position in sample] for name, values in columns.items()},
        task.is_earlier[sample],
    )
    write_reference(folder.reference, model, job.earlier_reference)
    if job.folder.labelled.exists():
        shutil.copyfile(job.folder.labelled, folder.labelled)
    shutil.copyfile(job.folder.flags, folder.flags)
    record = {
        "is_runner_up": True,
        "class_names": task.class_names,
        "calibration": calibration,
        "backbone_is_frozen": model.recipe.freeze_backbone,
    }
    write_json(folder.metrics, model.headline | record | job.identity)
