"""From a command line, with its flagfiles, to the values that were given."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfuda.config.flagfiles import read_flagfile
from tfuda.declarations import Fields, declaration_of, suggestion, type_of
from tfuda.errors import InputError, first_line, some_of

_DEFINERS = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_multi_string,
}


def parse_flags(fields: Fields, arguments: Sequence[str]) -> tuple[dict[str, Any], set[str]]:
    """Returns the values given, later ones winning, and the names that only flagfiles gave."""
    expanded = list(_expand(arguments, ()))
    for origin in {origin for _, origin in expanded}:
        _check_one_place([argument for argument, each in expanded if each == origin], origin)
    given = _parse(fields, [argument for argument, _ in expanded])
    for name in (name for name in given if declaration_of(fields[name]).repeats):
        given[name] = "\n".join(_last_group(name, expanded))
    typed = _parse(fields, [argument for argument, origin in expanded if origin is None])
    return given, given.keys() - typed.keys()


def take_flag(name: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Every value of one flag, and the other arguments."""
    own, others, remaining = [], [], iter(arguments)
    for argument in remaining:
        if argument.partition("=")[0] in (f"--{name}", f"-{name}"):
            own.append(argument.partition("=")[2] if "=" in argument else next(remaining, ""))
        else:
            others.append(argument)
    return own, others


def describe_flags(fields: Fields) -> str:
    lines = []
    for name, field in fields.items():
        declaration, kind = declaration_of(field), type_of(field)
        value = "|".join(declaration.choices) or ("STR" if kind is list else kind.__name__.upper())
        lines.append(f"  --[no]{name}" if kind is bool else f"  --{name}={value}")
        text = declaration.help
        if declaration.default is not None and not callable(declaration.default):
            text += f" Default: {declaration.default}."
        if declaration.applies and declaration.applies.needs:
            text += f" Needs {declaration.applies.needs}."
        lines += textwrap.wrap(text, 94, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def _expand(
    arguments: Sequence[str], open_files: tuple[Path, ...]
) -> Iterator[tuple[str, Path | None]]:
    """Yields each argument, and its flagfile unless it was typed, which absl would not tell."""
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument, open_files[-1] if open_files else None
            continue
        path = Path(value if has_value else next(remaining, "")).expanduser()
        if path.resolve() in open_files:
            raise InputError(f"The flagfile {path} includes itself.")
        yield from _expand(read_flagfile(path), (*open_files, path.resolve()))


def _last_group(name: str, expanded: list[tuple[str, Path | None]]) -> list[str]:
    """A flag's values where it stands last, so that typed ones replace a flagfile's."""
    last = [origin for argument, origin in expanded if take_flag(name, [argument])[0]][-1]
    return take_flag(name, [argument for argument, origin in expanded if origin == last])[0]


def _check_one_place(arguments: list[str], flagfile: Path | None) -> None:
    """Checks the flags of the command line, or of one flagfile."""
    where = f" in {flagfile}" if flagfile else ""
    # A later flag overrides an earlier one, but two targets read as if both were used.
    for name in ("target", "images", "labels"):
        if len(values := dict.fromkeys(take_flag(name, arguments)[0])) > 1:
            raise InputError(
                f"--{name} is given more than once{where} ({some_of(values)}), and takes one. To "
                "use all their images, name them in one file."
            )
    if flagfile and take_flag("plugin", arguments)[0]:
        raise InputError(
            f"A flagfile never loads code. Take --plugin out of {flagfile}, and type it."
        )


def _parse(fields: Fields, arguments: list[str]) -> dict[str, Any]:
    values = flags.FlagValues()
    for name, field in fields.items():
        define: Any = _DEFINERS[type_of(field)]
        define(name, None, declaration_of(field).help, flag_values=values)
    try:
        _, *unparsed = values(["tfuda", *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, list(fields), prefix="--") or " See --help."
        hint += " A plugin's flags need its --plugin." * ("method" in fields)
        raise InputError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise InputError(f"Bad {first_line(error)}") from None
    if unparsed:
        raise InputError(
            f"Unexpected argument: {unparsed[0]}. Write flags as --name=value, and put a path with "
            "spaces in quotes."
        )
    return {name: values[name].value for name in fields if values[name].present}
