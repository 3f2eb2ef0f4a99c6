"""The command line: one thin file per verb."""

from shinpan.cli.exiting import main

__all__ = ["main"]
