"""Rewrites what derives from the flags: `usage.json`, `keywords.py` and the reference's lists."""

import inspect
import re
from pathlib import Path

import tfuda
from tfuda.api import keywords
from tfuda.cli.commands import COMMANDS
from tfuda.cli.usage import STORED, as_json
from tfuda.config.settings import setting_fields
from tfuda.declarations import type_of

_MORE_FORMS = {
    **dict.fromkeys(("data_dir", "weights", "cache_dir", "export_dir"), "str | os.PathLike"),
    **dict.fromkeys(("source_range", "target_range"), "str | tuple[float, float]"),
}


def keywords_source() -> str:
    """A type checker cannot run the declarations, so it needs them spelt out."""
    named = inspect.signature(tfuda.train).parameters
    types = {name: type_of(f).__name__ for name, f in setting_fields().items() if name not in named}
    types |= _MORE_FORMS | {"plugin": "str | os.PathLike"}
    lines = [
        '"""The other keywords of `tfuda.train`. `python tools/describe.py` writes this file."""',
        "\nimport os\nfrom typing import TypedDict\n\n",
        "class OtherSettings(TypedDict, total=False):",
        *(f"    {name}: {kind} | None" for name, kind in types.items()),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(keywords.__file__).write_text(keywords_source(), "utf-8")
    usages = [command.usage(name) for name, command in COMMANDS.items()]
    STORED.write_text(as_json(usages), "utf-8")
    reference = Path(__file__).resolve().parents[1] / "docs/reference.md"
    sections = [f"### tfuda {u.name}\n\n{u.summary}\n\n```text\n{u.flags}\n```\n\n" for u in usages]
    start, rest = re.split(r"(?s)### tfuda .*?(?=### (?!tfuda))", reference.read_text("utf-8"))
    reference.write_text("".join([start, *sections, rest]), "utf-8")
