"""`tfuda train`, which sends itself a signal at a chosen moment.

Usage: dying_run.py SIGNAL MODULE:FUNCTION NTH_CALL FLAGS...
"""

import importlib
import itertools
import os
import signal
import sys

import tfuda_launcher

tfuda_launcher.prepare()

from tfuda import cli  # noqa: E402
from tfuda.config import defaults  # noqa: E402

defaults.FROZEN_STEPS = 20

signal_name, place, fatal_call, *flags = sys.argv[1:]
module_name, path = place.split(":")
*owners, name = path.split(".")
owner = importlib.import_module(module_name)
for attribute in owners:
    owner = getattr(owner, attribute)
original, calls = getattr(owner, name), itertools.count(1)


def dying(*arguments, **keywords):
    if next(calls) == int(fatal_call):
        os.kill(os.getpid(), getattr(signal, signal_name))
    return original(*arguments, **keywords)


setattr(owner, name, dying)
sys.exit(cli.main(["train", *flags]))
