"""Loading a user's file of methods. Only `--plugin`, typed or passed, ever does this."""

import hashlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path

from tfuda.config.parameters import SET_BY_THE_RUN
from tfuda.config.settings import OWN_FIELDS, setting_fields
from tfuda.declarations import fields_of, type_of
from tfuda.errors import InputError, first_line
from tfuda.methods import METHODS

_MODULE_PREFIX = "tfuda_plugin_"


def load_plugin(location: str | os.PathLike) -> None:
    """Runs the file, which adds each subclass of `tfuda.Method` that has a name to `METHODS`."""
    path = Path(location).expanduser()
    spec = importlib.util.spec_from_file_location(_MODULE_PREFIX + path.stem, path.absolute())
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"--plugin: there is no Python file {path}.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    before = dict(METHODS)
    try:
        spec.loader.exec_module(module)
        added = [method for name, method in METHODS.items() if before.get(name) is not method]
        if not added:
            raise ValueError(
                'It defines no method, such as `class Mine(tfuda.Method, name="mine")`.'
            )
        for method in added:
            _check_parameters(method.Config)
    except Exception as error:
        METHODS.clear()
        METHODS.update(before)
        line = _failing_line(error, str(spec.origin))
        raise InputError(f"--plugin={path}{line} cannot be used: {first_line(error)}") from error


def plugin_digest(method: str) -> str | None:
    """A hash of the file that the method comes from, if that is a plugin."""
    if method not in METHODS or not METHODS[method].__module__.startswith(_MODULE_PREFIX):
        return None
    file = sys.modules[METHODS[method].__module__].__file__
    return hashlib.sha256(Path(str(file)).read_bytes()).hexdigest()


def _check_parameters(config: type) -> None:
    flags = setting_fields()
    for name, field in fields_of(config).items():
        if name in SET_BY_THE_RUN:
            continue
        if type_of(field) not in (bool, int, float, str):
            raise ValueError(f"Its parameter `{name}` must be a bool, an int, a float or a str.")
        if name in OWN_FIELDS or type_of(flags[name]) is not type_of(field):
            raise ValueError(f"--{name} is another flag already. Rename the parameter.")


def _failing_line(error: Exception, file: str) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f", line {lines[-1]}," if lines else ""
