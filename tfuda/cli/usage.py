"""The commands' help and flags, stored so that they can be read before TensorFlow is.

`python tools/describe.py` writes `usage.json` from the declarations, and a test compares the two.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfuda.cli.flags import parse_flags
from tfuda.declarations import Fields, declaration_of, declare, type_of
from tfuda.errors import InputError

STORED = Path(__file__).with_name("usage.json")

_TYPES = {kind.__name__: kind for kind in (bool, float, int, list, str)}


class Usage(NamedTuple):
    """`flags` is the text that describes the `fields`."""

    name: str
    summary: str
    flags: str
    required: Sequence[str]
    fields: Fields

    def prints_help_for(self, arguments: Sequence[str]) -> bool:
        if is_asked := bool({"--help", "-h"} & set(arguments)):
            print(f"tfuda {self.name}: {self.summary}\nLater flags override a --flagfile=FILE.\n")
            print(self.flags)
        return is_asked

    def parse(self, arguments: Sequence[str]) -> tuple[dict[str, Any], set[str]]:
        """As `parse_flags`."""
        given, from_flagfile = parse_flags(self.fields, arguments)
        for flag in self.required:
            if flag not in given:
                raise InputError(f"tfuda {self.name} needs --{flag}. See tfuda {self.name} --help.")
        return given, from_flagfile


def as_json(usages: Sequence[Usage]) -> str:
    def stored(usage: Usage) -> dict[str, Any]:
        declared = {name: declaration_of(field) for name, field in usage.fields.items()}
        return usage._asdict() | {
            "flags": usage.flags.splitlines(),
            "fields": {name: type_of(field).__name__ for name, field in usage.fields.items()},
            "choices": {name: [*each.choices] for name, each in declared.items() if each.choices},
            "repeated": [name for name, each in declared.items() if each.repeats],
        }

    return json.dumps([*map(stored, usages)], indent=1) + "\n"


def stored_usages() -> dict[str, Usage]:
    """Their fields have types and choices, but no bounds."""

    def restored(choices: dict, repeated: list, fields: dict, flags: list, **rest: Any) -> Usage:
        declared = {}
        for name, kind in fields.items():
            field = declare("", choices=choices.get(name, ()), repeats=name in repeated)
            field.name, field.type, declared[name] = name, _TYPES[kind], field
        return Usage(**rest, flags="\n".join(flags), fields=declared)

    return {each["name"]: restored(**each) for each in json.loads(STORED.read_bytes())}
