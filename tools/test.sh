#!/bin/sh
# Sets up a virtual environment and runs the tests. Arguments go to pytest.
#   VENV    the environment's folder (.venv)
#   EXTRAS  dev (everything, on Keras 3.15), or test (the core, on the newest Keras)
set -eu
cd "$(dirname "$0")/.."
venv="${VENV:-.venv}"
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --editable ".[${EXTRAS:-dev}]"
"$venv/bin/pytest" --numprocesses=2 --dist=worksteal "$@"
