"""The `tfuda` command: flags in, progress and messages out."""

from tfuda.cli.entry import main

__all__ = ["main"]
