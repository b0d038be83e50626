"""What every call from Python passes through."""

import contextlib
import re
from collections.abc import Iterator

from tfuda.config.settings import setting_fields
from tfuda.data_format import channels_last
from tfuda.declarations import Fields, fields_of, type_of
from tfuda.errors import InputError
from tfuda.inference.evaluation_request import Request
from tfuda.inference.export import ExportRequest

# A whole command, which stays as it is, or else a flag and any value.
_FLAG = re.compile(
    r"tfuda \w+(?: --\w+(?:=(?:'[^']*'|\S+))?)+"
    r"|(?<![\w/-])--(?P<name>[a-z]\w*)(?:=(?P<value>\S*?)(?=[.,:;)]*(?:\s|$)))?"
)


@contextlib.contextmanager
def called_from_python() -> Iterator[None]:
    """Also a decorator. Errors name keywords in place of flags."""
    try:
        with channels_last():
            yield
    except InputError as error:
        error.args = (with_keywords(str(error)),)
        raise


def with_keywords(message: str) -> str:
    """`--teacher=none` becomes `teacher="none"`, and `--nowarm_start` `warm_start=False`."""
    fields: Fields = fields_of(Request) | fields_of(ExportRequest) | setting_fields()

    def keyword(flag: re.Match) -> str:
        name, value = flag["name"] or "", flag["value"]
        if name not in fields and name.removeprefix("no") in fields:
            return f"`{name.removeprefix('no')}=False`"
        if name not in fields:
            return "`plugin`" if name == "plugin" else flag[0]
        if value is None:
            is_switch = type_of(fields[name]) is bool and not message.startswith(
                " was ", flag.end()
            )
            return f"`{name}=True`" if is_switch else f"`{name}`"
        return f'`{name}="{value}"`' if type_of(fields[name]) is str else f"`{name}={value}`"

    return _FLAG.sub(keyword, message)
