"""Running a function in another process. All are forks of one server, which imports tfuda once."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
from pathlib import Path
from unittest import mock

from tests import speedups
from tfuda import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tfuda", "tfuda.cli.commands"])
_NUMBERS = itertools.count()


class Process:
    def __init__(self, function, *arguments, **environment):
        self.log = Path(f"process-{next(_NUMBERS)}.log").resolve()
        inherited = os.environ | environment, speedups.are_graphs_optimized()
        everything = function, arguments, *inherited, self.log
        self.process = _CONTEXT.Process(target=_run, args=everything, daemon=True)
        self.process.start()

    def finish(self, status=0):
        """Returns all that it printed."""
        self.process.join(600)
        self.kill()
        output = self.log.read_text("utf-8")
        assert self.process.exitcode == status, output
        return output

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(function, arguments, environment, optimizes_graphs, log):
    # Each collection would walk through all of TensorFlow's objects.
    gc.disable()
    speedups.skip_bookkeeping()
    speedups.optimize_graphs(optimizes_graphs)
    os.environ.update(environment)
    with log.open("wb") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    status = function(*arguments)
    if "TF_CONFIG" in environment:
        # A fork ends with no shutdown, in which a worker's last message would be sent.
        time.sleep(2)
    sys.exit(status)


def train(flags, place=None, fatal_call=None):
    """`tfuda train`, which sends itself SIGKILL at a given call of the function at `place`."""

    def dying(*arguments, **keywords):
        if next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **keywords)

    original, calls = place and pkgutil.resolve_name(place), itertools.count(1)
    with (
        mock.patch("tfuda.config.defaults.FROZEN_STEPS", 20),
        mock.patch("tfuda.report.run_page.write_report"),
        mock.patch(place, dying) if place else contextlib.nullcontext(),
    ):
        return cli.main(["train", *flags])
