"""How a setting is declared, and how a value for it is checked."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from absl import flags

from tfuda.errors import InputError


class Condition(NamedTuple):
    """When a setting applies. `holds` sees the settings declared before it."""

    holds: Callable[[Any], bool]
    needs: str


@dataclasses.dataclass(frozen=True)
class Declaration:
    """All that is known of a setting, beside its name and type.

    Attributes:
        default: A value, or a function of the settings declared before this one.
        at_least, above, at_most, below: Bounds on a number.
        shapes_result: Whether another value makes it another run.
    """

    help: str
    default: Any = None
    choices: Sequence[str] = ()
    at_least: float = 0
    above: float = -math.inf
    at_most: float = math.inf
    below: float = math.inf
    applies: Condition | None = None
    shapes_result: bool = True


def declare(help: str, default: Any = None, **details: Any) -> Any:
    return dataclasses.field(metadata={"declaration": Declaration(help, default, **details)})


def declaration_of(field: dataclasses.Field) -> Declaration:
    return field.metadata["declaration"]


def type_of(field: dataclasses.Field) -> type:
    """The field's type, without any `| None`."""
    return (typing.get_args(field.type) or (typing.cast(type, field.type),))[0]


def checked(field: dataclasses.Field, value: Any) -> Any:
    """Returns `value` as the field's type, or says what is wrong with it."""
    kind, declaration = type_of(field), declaration_of(field)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"--{field.name} must be of type {kind.__name__}, not {value!r}.")
    value = kind(value)
    if kind is list:
        return value
    if kind is str:
        return _checked_text(field.name, value, declaration.choices)
    if kind is not bool and not (
        declaration.at_least <= value <= declaration.at_most
        and declaration.above < value < declaration.below
    ):
        low = f"above {declaration.above}" if declaration.above > -math.inf else ""
        high = f" and below {declaration.below:,}" if declaration.below < math.inf else ""
        high += f" and at most {declaration.at_most}" if declaration.at_most < math.inf else ""
        bounds = (low or f"at least {declaration.at_least}") + high
        raise InputError(f"--{field.name} must be {bounds}, not {value}.")
    return value


def parsed(field: dataclasses.Field, text: str) -> Any:
    """The checked value that `text` spells."""
    kind = type_of(field)
    try:
        value = flags.BooleanParser().parse(text) if kind is bool else kind(text)
    except ValueError:
        value = text
    return checked(field, value)


def suggestion(word: str, candidates: Sequence[str], prefix: str = "") -> str:
    similar = difflib.get_close_matches(word.lower(), candidates, n=1)
    return f" Did you mean {prefix}{similar[0]}?" if similar else ""


def _checked_text(name: str, value: str, choices: Sequence[str]) -> str:
    if not value.strip() or value.splitlines() != [value]:
        raise InputError(f"--{name} must be one line of text, not {value!r}.")
    if choices and value.lower() not in choices:
        raise InputError(
            f"--{name}={value} is not one of: {' | '.join(choices)}.{suggestion(value, choices)}"
        )
    return value.lower() if choices else value
