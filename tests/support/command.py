"""The command line, run in this process."""

import contextlib
import io
import re
import shlex
import sys
from dataclasses import dataclass
from functools import cache
from unittest import mock

import typer.main

from shinpan.cli import main

# Typer builds its commands anew on every call, which is a tenth of the time of a small one.
_built_once = cache(typer.main.get_command)


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str


def shinpan_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["shinpan", *map(str, arguments)]),
        mock.patch.object(typer.main, "get_command", _built_once),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as ended:
            return Ran(ended.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command gave no exit code")


def commands_in(page):
    """The commands in a Markdown page's shell blocks, each split into words."""
    blocks = re.findall(r"```(?:sh|bash|console)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line.removeprefix("$ "), comments=True))]
