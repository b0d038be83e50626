"""How a setting or a method's parameter is declared, and how a value for it is checked."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from absl import flags

from tfuda.errors import InputError

Fields = Mapping[str, dataclasses.Field]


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
        changes_result: Whether another value makes it another run.
        repeats: Whether it may be given several times. Its value then has a line for each.
        default_on: A method's other defaults in a run: on a `"frozen"` backbone, or on `"dtn"`.
    """

    help: str
    default: Any = None
    choices: Collection[str] = ()
    at_least: float = 0
    above: float = -math.inf
    at_most: float = math.inf
    below: float = math.inf
    applies: Condition | None = None
    changes_result: bool = True
    repeats: bool = False
    default_on: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def broken_rule(self, value: Any) -> str | None:
        """What `value` should be, where it is out of bounds or not among the choices."""
        if self.choices:
            return None if value in self.choices else f"one of {' | '.join(self.choices)}"
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            return None
        if self.at_least <= float(value) <= self.at_most and self.above < float(value) < self.below:
            return None
        rule = f"above {self.above}" if self.above > -math.inf else f"at least {self.at_least}"
        rule += f" and below {self.below:,}" if self.below < math.inf else ""
        return rule + (f" and at most {self.at_most}" if self.at_most < math.inf else "")


def declare(help: str, default: Any = None, **details: Any) -> Any:
    """A dataclass field with its help and its bounds. A number is at least 0 unless they differ."""
    metadata = {"declaration": Declaration(help, default, **details)}
    return dataclasses.field(default=None if callable(default) else default, metadata=metadata)


def declaration_of(field: dataclasses.Field) -> Declaration:
    """A plain dataclass field has no help and no bounds."""
    return field.metadata.get("declaration") or Declaration("", field.default, at_least=-math.inf)


def fields_of(declared: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(declared)}


def type_of(field: dataclasses.Field) -> type:
    """The field's type, without any `| None`."""
    return (typing.get_args(field.type) or (typing.cast(type, field.type),))[0]


def checked(field: dataclasses.Field, value: Any) -> Any:
    """Returns `value` as the field's type, or says what is wrong with it."""
    name, kind, declaration = field.name, type_of(field), declaration_of(field)
    if declaration.repeats and isinstance(value, str) and len(value.splitlines()) > 1:
        return "\n".join(checked(field, line) for line in value.splitlines())
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"--{name} must be of type {kind.__name__}, not {value!r}.")
    value = kind(value)
    if kind is str and (not value.strip() or value.splitlines() != [value]):
        raise InputError(f"--{name} must be one line of text, not {value!r}.")
    if choices := declaration.choices:
        value = value if value in choices else value.lower()
    if rule := declaration.broken_rule(value):
        hint = suggestion(str(value), choices) or " A plugin's needs its --plugin." * (
            name == "method"
        )
        raise InputError(f"--{name} must be {rule}, not {value}.{hint}")
    return value


def parsed(field: dataclasses.Field, text: str) -> Any:
    """The checked value that `text` spells."""
    kind = type_of(field)
    try:
        value = flags.BooleanParser().parse(text) if kind is bool else kind(text)
    except ValueError:
        value = text
    return checked(field, value)


def suggestion(
    word: str, candidates: Collection[str], prefix: str = "", least_likeness: float = 0.6
) -> str:
    similar = difflib.get_close_matches(word.lower(), candidates, 1, least_likeness)
    return f" Did you mean {prefix}{similar[0]}?" if similar else ""
