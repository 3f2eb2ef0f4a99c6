"""The command line: one thin file per verb."""

from shinpan.cli.app import main

__all__ = ["main"]
