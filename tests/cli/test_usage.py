import pytest

from tests.helpers import run_python
from tfuda.cli.commands import COMMANDS
from tfuda.cli.usage import STORED, as_json

WITHOUT_TENSORFLOW = """
import sys, tfuda_launcher
sys.modules["tensorflow"] = sys.modules["keras"] = None
try:
    tfuda_launcher.main()
except SystemExit as stop:
    print("status", stop.code)
"""


def test_the_stored_usage_is_up_to_date():
    usages = [command.usage(name) for name, command in COMMANDS.items()]
    assert STORED.read_text("utf-8") == as_json(usages), "Run: python tools/describe.py"


@pytest.mark.parametrize(
    ("arguments", "answer", "status"),
    [
        ("--help", "Adapt a classifier", 0),
        ("export --help", "--[no]int8", 0),
        ("train --sorce=.", "Did you mean --source?", 1),
        ("train --method=mccc", "Did you mean mcc?", 1),
        ("train --source=. --target=webcma", "no folder or file", 1),
        ("train --model=mine.keras --target=.", "--model: there is no file", 1),
        ("train --flagfile=missing.flags", "no flagfile", 1),
        ("report --run=runs/shpo", "holds no finished run", 1),
    ],
)
def test_help_and_typos_need_no_tensorflow(arguments, answer, status):
    output = run_python("-c", WITHOUT_TENSORFLOW, *arguments.split())
    assert answer in output
    assert output.endswith(f"status {status}\n")
