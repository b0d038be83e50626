"""The `tfuda` command: flags in, progress and messages out."""

from tfuda.cli.commands import main

__all__ = ["main"]
