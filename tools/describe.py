"""Rewrites what derives from the flags' declarations: `usage.json`, and the reference's lists."""

import re
from pathlib import Path

from tfuda.cli.commands import COMMANDS
from tfuda.cli.usage import STORED, as_json

if __name__ == "__main__":
    usages = [command.usage(name) for name, command in COMMANDS.items()]
    STORED.write_text(as_json(usages), "utf-8")
    reference = Path(__file__).resolve().parents[1] / "docs/reference.md"
    sections = [f"### tfuda {u.name}\n\n{u.summary}\n\n```text\n{u.flags}\n```\n\n" for u in usages]
    start, rest = re.split(r"(?s)### tfuda .*?(?=### (?!tfuda))", reference.read_text("utf-8"))
    reference.write_text("".join([start, *sections, rest]), "utf-8")
