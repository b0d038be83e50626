"""The subcommands, and how their failures reach the user."""

import dataclasses
import errno
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from tfuda.benchmark.benchmark import run_benchmark
from tfuda.benchmark.grid import Grid
from tfuda.cli.console import console, printable, showing_progress
from tfuda.cli.flags import describe_flags, parse_flags, take_flag
from tfuda.config.plugins import load_plugin
from tfuda.config.resolve import resolve
from tfuda.config.settings import fields_by_topic, setting_fields
from tfuda.declarations import Fields, checked, declare, fields_of, suggestion
from tfuda.errors import InputError, first_line
from tfuda.inference.evaluate import Request, evaluate
from tfuda.inference.predict import predict
from tfuda.inference.verify import verify
from tfuda.report.summary import result_lines, warnings_about
from tfuda.run.folder import RunFolder
from tfuda.run.publish import default_export_dir, publish
from tfuda.run.run import run
from tfuda.training.interrupts import Interrupted
from tfuda.types import DOMAINS
from tfuda.version import __version__

# 1 is an error, and by convention 2 is one of usage.
DRIFT_STATUS = 3


@dataclasses.dataclass(frozen=True)
class _PredictFlags:
    run: str = declare("The folder of a finished run.")
    images: str = declare("An image, a folder, a list file, an .npz, or tfds:NAME[:SPLIT].")
    output: str = declare("The CSV file to write.", "labels.csv")
    data_dir: str = declare("The folder that --images and the paths in a list are relative to.")
    skip_bad_images: bool = declare("Go on without images that cannot be read.", False)


@dataclasses.dataclass(frozen=True)
class _ExportFlags:
    run: str = declare("The folder of a finished run.")
    export_dir: str = declare(
        "Gets a new version. By default under saved_models/, named as the run."
    )
    domain: str = declare(
        "Whose images it will serve. The source's default folder ends in -source.",
        "target",
        choices=DOMAINS,
    )


@dataclasses.dataclass(frozen=True)
class _VerifyFlags:
    run: str = declare("The folder of a finished run.")
    labels: str = declare("The filled-in table. By default the run's own spot_check.csv.")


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
    if result.get("spot_check"):
        places["Spot check"] = f"fill in {folder.spot_check}, then run tfuda verify"
    if folder.to_label.exists():
        places["To improve it"] = (
            f"label the top of {folder.to_label}, and pass it as --target_labels"
        )
    lines = [*result_lines(result), *(f"{name}: {place}" for name, place in places.items())]
    print(printable("\n".join(lines)))


def _predict(given: dict[str, Any], from_flagfile: set[str]) -> None:
    given = {"output": "labels.csv"} | given
    print(printable(f"Wrote {predict(**given):,} predictions to {given['output']}"))


def _export(given: dict[str, Any], from_flagfile: set[str]) -> None:
    folder = RunFolder(given["run"])
    class_names = folder.read_metrics()["class_names"]
    domain, default = given.get("domain", "target"), default_export_dir(folder, class_names)
    # Among the target's versions, a server would switch to it.
    default = default if domain == "target" else default.with_name(f"{default.name}-source")
    export_dir = Path(given.get("export_dir") or default).expanduser()
    version = publish(folder, class_names, export_dir, always=True, domain=domain)
    print(printable(f"SavedModel: {version}"))


def _evaluate(given: dict[str, Any], from_flagfile: set[str]) -> int:
    evaluation = evaluate(Request(**given))
    print(printable("\n".join(evaluation.lines)))
    return DRIFT_STATUS if evaluation.has_drifted and "labels" not in given else 0


def _verify(given: dict[str, Any], from_flagfile: set[str]) -> None:
    print("\n".join(verify(**given).lines()))


def _benchmark(given: dict[str, Any], from_flagfile: set[str]) -> None:
    grid = Grid(**{name: given.pop(name, None) for name in fields_of(Grid)})
    tables, folder, failures = run_benchmark(grid, given, from_flagfile)
    print(printable(f"{tables}\nTables and plot: {folder}"))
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

    def describe(self) -> str:
        topics = self.topics().items()
        return "\n\n".join(f"{title}:\n{describe_flags(fields)}" for title, fields in topics)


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
        f"Measure a finished run on new images. Without --labels, drift exits with {DRIFT_STATUS}.",
        _flags(Request),
        _evaluate,
        ("run", "images"),
    ),
    "export": Command(
        "Write a finished run's SavedModel.", _flags(_ExportFlags), _export, ("run",)
    ),
    "verify": Command(
        "Estimate a run's gain from its filled-in spot check.",
        _flags(_VerifyFlags),
        _verify,
        ("run",),
    ),
    "benchmark": Command(
        "Tabulate tasks x methods x norms x seeds. It takes train's flags too.",
        _flags(Grid),
        _benchmark,
        trains=True,
    ),
}


def main(arguments: Sequence[str]) -> int:
    """Runs `tfuda COMMAND --flag=value ...`, and returns the exit status."""
    try:
        with showing_progress():
            return _dispatch(arguments)
    except Interrupted as interrupt:
        console.print(str(interrupt))
        return 128 + interrupt.signal_number
    except KeyboardInterrupt:
        console.print("Stopped.")
        return 128 + signal.SIGINT
    except (InputError, OSError, tf.errors.OpError) as error:
        if (message := _explain(error)) is None:
            raise
        console.print(f"Error: {printable(message)}", style="red")
        return 1


def _dispatch(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print(f"tfuda {__version__}")
    elif name in ("--help", "-h", "help"):
        print("Usage: tfuda COMMAND [--flag=value ...] [--flagfile=FILE] [--help]\n")
        print("\n".join(f"  {name:11}{command.summary}" for name, command in COMMANDS.items()))
    elif name not in COMMANDS:
        hint = suggestion(name, list(COMMANDS)) or f" Use one of: {', '.join(COMMANDS)}."
        raise InputError(f"There is no command {name}.{hint}")
    else:
        return _run_command(name, rest)
    return 0


def _run_command(name: str, arguments: list[str]) -> int:
    command = COMMANDS[name]
    if command.trains:
        # First, because a plugin brings flags of its own.
        plugins, arguments = take_flag("plugin", arguments)
        for plugin in plugins:
            load_plugin(plugin)
    if {"--help", "-h"} & set(arguments):
        print(f"tfuda {name}: {command.summary}\nLater flags override a --flagfile=FILE.\n")
        print(command.describe())
        return 0
    fields = command.fields()
    given, from_flagfile = parse_flags(fields, arguments)
    for flag in command.required:
        if flag not in given:
            raise InputError(f"tfuda {name} needs --{flag}. See tfuda {name} --help.")
    # `resolve` checks a run's settings, by the bounds of the method that they are for.
    settings = setting_fields() if command.trains else {}
    given = {k: v if k in settings else checked(fields[k], v) for k, v in given.items()}
    return command.action(given, from_flagfile) or 0


def _explain(error: Exception) -> str | None:
    """A line for a failure that is not the program's own fault."""
    again = "and run the same command to continue."
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full at {error.filename or 'the output'}. Free some space, {again}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else first_line(error)
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return "Out of memory. Try a smaller --batch_size or --image_size, or --freeze_backbone."
    if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
        return f"Lost contact with another worker. Restart all of them, {again}"
    # tf.data wraps what a reader raises in the middle of training.
    for line in str(error).splitlines():
        for kind in ("InputError: ", "FileNotFoundError: "):
            if kind in line:
                return line.partition(kind)[2]
    return None
