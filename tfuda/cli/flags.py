"""From a command line, with its flagfiles, to the values that were given."""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfuda.errors import InputError, first_line
from tfuda.experiment.declarations import declaration_of, suggestion, type_of
from tfuda.experiment.flagfiles import read_flagfile

Fields = Mapping[str, dataclasses.Field]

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
    given = _parse(fields, [argument for argument, _ in expanded])
    typed = _parse(fields, [argument for argument, is_typed in expanded if is_typed])
    return given, given.keys() - typed.keys()


def describe_flags(fields: Fields) -> str:
    lines = []
    for name, field in fields.items():
        declaration, kind = declaration_of(field), type_of(field)
        value = "|".join(declaration.choices) or ("STR" if kind is list else kind.__name__.upper())
        lines.append(f"  --[no]{name}" if kind is bool else f"  --{name}={value}")
        text = declaration.help
        if declaration.default is not None and not callable(declaration.default):
            text += f" Default: {declaration.default}."
        if declaration.applies:
            text += f" Needs {declaration.applies.needs}."
        lines += textwrap.wrap(text, 94, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def _expand(arguments: Sequence[str], open_files: tuple[Path, ...]) -> Iterator[tuple[str, bool]]:
    """Yields each argument, and whether it was typed. absl would not tell the two apart."""
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument, not open_files
            continue
        path = Path(value if has_value else next(remaining, "")).expanduser()
        if path.resolve() in open_files:
            raise InputError(f"The flagfile {path} includes itself.")
        yield from _expand(read_flagfile(path), (*open_files, path.resolve()))


def _parse(fields: Fields, arguments: list[str]) -> dict[str, Any]:
    values = flags.FlagValues()
    for name, field in fields.items():
        define: Any = _DEFINERS[type_of(field)]
        define(name, None, declaration_of(field).help, flag_values=values)
    try:
        _, *unparsed = values(["tfuda", *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, list(fields), prefix="--") or " See --help."
        raise InputError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise InputError(f"Bad {first_line(error)}") from None
    if unparsed:
        raise InputError(
            f"Unexpected argument: {unparsed[0]}. Write flags as --name=value, and put a path with "
            "spaces in quotes."
        )
    return {name: values[name].value for name in fields if values[name].present}
