"""The subcommands. They import TensorFlow, so `main` loads them last."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfuda.benchmark.benchmark import run_benchmark
from tfuda.benchmark.grid import Grid
from tfuda.cli.console import console, printable
from tfuda.cli.flags import describe_flags, take_flag
from tfuda.cli.usage import Usage
from tfuda.config.plugins import load_plugin
from tfuda.config.resolve import resolve
from tfuda.config.settings import fields_by_topic, setting_fields
from tfuda.data.store.cache import format_size
from tfuda.declarations import Fields, checked, declare, fields_of
from tfuda.errors import InputError
from tfuda.inference.evaluate import evaluate
from tfuda.inference.evaluation_request import Request
from tfuda.inference.export import ExportRequest, export
from tfuda.inference.opened_run import OpenedRun
from tfuda.inference.predict import predict
from tfuda.inference.verify import verify
from tfuda.report.summary import result_lines, warnings_about
from tfuda.run.folder import RunFolder
from tfuda.run.reporting import draw_report
from tfuda.run.run import run
from tfuda.shell import command as shell_command

# 1 is an error, and by convention 2 is one of usage.
DRIFT_STATUS, GATE_STATUS = 3, 4


@dataclasses.dataclass(frozen=True)
class _PredictFlags:
    run: str = declare("The folder of a finished run.")
    images: str = declare("An image, a video, a folder, or any other form of --target.")
    output: str = declare("The CSV file to write.", "labels.csv")
    data_dir: str = declare("The folder that --images and the paths in a list are relative to.")
    skip_bad_images: bool = declare("Go on without images that cannot be read.", False)


@dataclasses.dataclass(frozen=True)
class _VerifyFlags:
    run: str = declare("The folder of a finished run.")
    labels: str = declare("The filled-in table. By default the run's own spot_check.csv.")


@dataclasses.dataclass(frozen=True)
class _ReportFlags:
    run: str = declare("The folder of a finished run. Its report.html is replaced.")


@dataclasses.dataclass(frozen=True)
class _PluginFlags:
    plugin: list = declare(
        "A Python file to run, whose methods --method can then name. It may be repeated, and must "
        "be typed: a flagfile never loads code."
    )


def _train(given: dict[str, Any], from_flagfile: set[str]) -> None:
    result = run(resolve(given, from_flagfile))
    if not result:
        return
    for warning in warnings_about(result):
        console.print(f"Warning: {printable(warning)}", style="yellow")
    folder = RunFolder(result["output_dir"])
    places = {"Run": folder.path, "Report": folder.report, "SavedModel": result["saved_model"]}
    if not folder.report.exists():
        del places["Report"]
    if not result["saved_model"]:
        del places["SavedModel"]
    if result.get("runner_up"):
        export_it = shell_command("export", run=folder.runner_up)
        places["To overrule the choice"] = f"pass a --method, or use the other model: {export_it}"
    needs_labels = result["target_accuracy"] is None
    if needs_labels and result.get("spot_check"):
        places["Spot check"] = f"label it in the report or in {folder.spot_check}, for tfuda verify"
    if needs_labels and folder.to_label.exists():
        places["To improve it"] = (
            f"label the top of {folder.to_label}, and pass it as --target_labels"
        )
    lines = [*result_lines(result), *(f"{name}: {place}" for name, place in places.items())]
    print(printable("\n".join(lines)))


def _predict(given: dict[str, Any], from_flagfile: set[str]) -> None:
    given = {"output": "labels.csv"} | given
    predicted = predict(OpenedRun(given.pop("run")), **given, all_probabilities=False)
    print(printable(f"Wrote {len(predicted):,} predictions to {given['output']}"))


def _export(given: dict[str, Any], from_flagfile: set[str]) -> None:
    found = export(ExportRequest(**given))
    if found.seconds_an_image is None:
        print(printable(f"SavedModel: {found.path}"))
        return
    agreement = "not measured; that takes held-out images, or new ones as --images"
    if found.agreement is not None:
        agreement = (
            f"{found.agreement:.1%} of {found.unseen_images} images that it never trained on"
        )
    lines = [
        f"Model: {found.path}, with its class names and preprocessing inside, and in model.json",
        f"Size: {format_size(found.size)}",
        f"Agreement with the trained model: {agreement}",
        f"Latency on this machine: {1000 * found.seconds_an_image:.1f} ms for one image",
    ]
    print(printable("\n".join(lines)))


def _evaluate(given: dict[str, Any], from_flagfile: set[str]) -> int:
    evaluation = evaluate(Request(**given))
    print(printable("\n".join(evaluation.lines)))
    if gate := evaluation.figures["gate"]:
        return 0 if gate["passed"] else GATE_STATUS
    return DRIFT_STATUS if evaluation.has_drifted and "labels" not in given else 0


def _verify(given: dict[str, Any], from_flagfile: set[str]) -> None:
    print(printable("\n".join(verify(**given).lines)))


def _report(given: dict[str, Any], from_flagfile: set[str]) -> None:
    draw_report(folder := RunFolder(given["run"]))
    print(printable(f"Report: {folder.report}"))


def _benchmark(given: dict[str, Any], from_flagfile: set[str]) -> None:
    grid = Grid(**{name: given.pop(name, None) for name in fields_of(Grid)})
    tables, folder, failures = run_benchmark(grid, given, from_flagfile)
    print(printable(f"{tables}\nTables and plots: {folder}"))
    if failures:
        raise InputError("\n  ".join(["Some runs did not finish:", *failures]))


class Command(NamedTuple):
    """`topics` gives the flags that its help lists, under their headings."""

    summary: str
    topics: Callable[[], Mapping[str, Fields]]
    action: Callable[[dict[str, Any], set[str]], int | None]
    required: tuple[str, ...] = ()
    trains: bool = False

    def fields(self) -> Fields:
        own = {name: field for fields in self.topics().values() for name, field in fields.items()}
        return (setting_fields() if self.trains else {}) | own

    def usage(self, name: str) -> Usage:
        topics = self.topics().items()
        flags = "\n\n".join(f"{title}:\n{describe_flags(fields)}" for title, fields in topics)
        return Usage(name, self.summary, flags, self.required, self.fields())


def _flags(declared: type) -> Callable[[], Mapping[str, Fields]]:
    return lambda: {"Flags": fields_of(declared)}


COMMANDS = {
    "train": Command(
        "Adapt a classifier to a target, and export it.",
        lambda: fields_by_topic() | {"Methods of your own": fields_of(_PluginFlags)},
        _train,
        trains=True,
    ),
    "predict": Command(
        "Label images with a finished run.", _flags(_PredictFlags), _predict, ("run", "images")
    ),
    "evaluate": Command(
        f"Measure a finished run on new images. A failed --gate exits with {GATE_STATUS}; drift "
        f"without --labels, with {DRIFT_STATUS}.",
        _flags(Request),
        _evaluate,
        ("run", "images"),
    ),
    "export": Command(
        "Write a finished run's model for TensorFlow Serving, LiteRT or ONNX.",
        _flags(ExportRequest),
        _export,
        ("run",),
    ),
    "verify": Command(
        "Estimate a run's gain from its filled-in spot check, and record it in the run.",
        _flags(_VerifyFlags),
        _verify,
        ("run",),
    ),
    "report": Command(
        "Draw a finished run's report again.", _flags(_ReportFlags), _report, ("run",)
    ),
    "benchmark": Command(
        "Tabulate tasks x methods x norms x seeds. It takes train's flags too.",
        _flags(Grid),
        _benchmark,
        trains=True,
    ),
}


def run_command(name: str, arguments: Sequence[str]) -> int:
    command = COMMANDS[name]
    if command.trains:
        # First, because a plugin brings flags of its own.
        plugins, arguments = take_flag("plugin", arguments)
        for plugin in plugins:
            load_plugin(plugin)
    usage = command.usage(name)
    if usage.prints_help_for(arguments):
        return 0
    given, from_flagfile = usage.parse(arguments)
    # `resolve` checks a run's settings, by the bounds of the method that they are for.
    settings = setting_fields() if command.trains else {}
    given = {k: v if k in settings else checked(usage.fields[k], v) for k, v in given.items()}
    try:
        return command.action(given, from_flagfile) or 0
    except tf.errors.OpError as error:
        if message := _explain(error):
            raise InputError(message) from error
        raise


def _explain(error: tf.errors.OpError) -> str | None:
    """A line for a failure that is not the program's own fault."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return "Out of memory. Try a smaller --batch_size or --image_size, or --freeze_backbone."
    if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
        return (
            "Lost contact with another worker. Restart all of them, and run the same command to "
            "continue."
        )
    # tf.data wraps what a reader raises in the middle of training.
    for line in str(error).splitlines():
        for kind in ("InputError: ", "FileNotFoundError: "):
            if kind in line:
                return line.partition(kind)[2]
    return None
