"""From a command line to an exit status. Help and typos are answered without TensorFlow."""

import errno
import signal
from collections.abc import Callable, Sequence

from tfuda.cli.console import console, printable, showing_progress
from tfuda.cli.flags import take_flag
from tfuda.cli.usage import Usage, stored_usages
from tfuda.config.paths import absolute_paths, existing_file
from tfuda.data.readers.locate import locate
from tfuda.declarations import checked, declaration_of, suggestion
from tfuda.errors import InputError, first_line
from tfuda.files import MODEL_SUFFIXES
from tfuda.run.folder import RunFolder
from tfuda.training.interrupts import Interrupted
from tfuda.version import __version__


def main(arguments: Sequence[str], load_tensorflow: Callable[[], None] = lambda: None) -> int:
    """Runs `tfuda COMMAND --flag=value ...`."""
    try:
        name, *rest = arguments or ["--help"]
        if _is_answered(name, rest):
            return 0
        load_tensorflow()
        from tfuda.cli.commands import run_command
        from tfuda.data_format import channels_last

        with showing_progress(), channels_last():
            return run_command(name, rest)
    except Interrupted as interrupt:
        console.print(str(interrupt))
        return 128 + interrupt.signal_number
    except KeyboardInterrupt:
        console.print("Stopped.")
        return 128 + signal.SIGINT
    except (InputError, OSError) as error:
        message = _explain(error) if isinstance(error, OSError) else str(error)
        console.print(f"Error: {printable(message)}", style="red")
        return 1


def _is_answered(name: str, arguments: Sequence[str]) -> bool:
    usages = stored_usages()
    if name == "--version":
        print(f"tfuda {__version__}")
    elif name in ("--help", "-h", "help"):
        print("Usage: tfuda COMMAND [--flag=value ...] [--flagfile=FILE] [--help]\n")
        print("\n".join(f"  {name:11}{usage.summary}" for name, usage in usages.items()))
    elif name not in usages:
        hint = suggestion(name, list(usages)) or f" Use one of: {', '.join(usages)}."
        raise InputError(f"There is no command {name}.{hint}")
    elif take_flag("plugin", arguments)[0]:
        # It brings flags of its own.
        return False
    elif not usages[name].prints_help_for(arguments):
        _check_for_typos(usages[name], arguments)
        return False
    return True


def _check_for_typos(usage: Usage, arguments: Sequence[str]) -> None:
    given, from_flagfile = usage.parse(arguments)
    for name, value in given.items():
        if declaration_of(usage.fields[name]).choices or isinstance(value, str):
            checked(usage.fields[name], value)
    if usage.name == "train":
        # A flagfile's other paths may not apply to this run.
        absolute_paths(given | dict.fromkeys(from_flagfile - {"data_dir", "source", "target"}))
    for name in filter(given.get, ("run", "against")):
        if name == "against" and given[name].endswith(MODEL_SUFFIXES):
            existing_file(name, given[name])
        else:
            RunFolder(given[name]).read_metrics()
    if "images" in given:
        locate(given["images"], given.get("data_dir"))


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full at {error.filename or 'the output'}. Free some space, and run the "
            "same command to continue."
        )
    return f"{error.filename}: {error.strerror}." if error.filename else first_line(error)
