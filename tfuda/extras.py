"""Importing the optional packages."""

import importlib
from types import ModuleType

from tfuda.errors import InputError, first_line

_MODULES = {"hub": "keras_hub", "cv": "keras_cv"}


def import_extra(extra: str, needed_for: str) -> ModuleType:
    try:
        return importlib.import_module(_MODULES[extra])
    except ImportError as error:
        raise InputError(
            f"{needed_for} needs the `{extra}` extra ({first_line(error)}). "
            f"In tfuda's checkout, run: pip install '.[{extra}]'"
        ) from error
