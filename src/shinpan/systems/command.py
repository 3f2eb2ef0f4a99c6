"""A `command` system: a program that reads a case on standard input, and writes its output."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from shinpan.data.formats.cells import json_text
from shinpan.errors import InputError
from shinpan.suite.systems import CommandSystem
from shinpan.systems.answers import (
    ANSWER_LIMIT,
    TOO_LARGE,
    Answered,
    AnswerReader,
    CodeProvider,
    SystemFailed,
    timed_out,
)
from shinpan.systems.code import SCRIPT_SUFFIXES, code_system
from shinpan.systems.processes import Processes, open_processes
from shinpan.systems.system import System, Workspace


def bind(name: str, keys: CommandSystem, workspace: Workspace, reader: AnswerReader) -> System:
    place = f"`systems.{name}.command`"
    files = _own_files(keys.command, workspace, place)

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        ready = replace(await workspace.ready(), is_unbuilt=False)
        _own_files(keys.command, ready, place)
        arguments = [_program(keys.command[0], ready, place), *map(ready.relocated, keys.command[1:])]
        async with open_processes(ready) as processes:
            yield CodeProvider(partial(_run, arguments, keys.timeout, reader, processes))

    def check_ready() -> None:
        if not workspace.is_unbuilt:
            _program(keys.command[0], workspace, place)

    return code_system(
        name,
        keys,
        workspace,
        identity=f"command:{json_text(keys.command)}",
        connect=connect,
        own_files=files,
        check_ready=check_ready,
    )


def _own_files(command: Sequence[str], workspace: Workspace, place: str) -> list[Path]:
    """Return the program, where it is given by its path, and the script that follows it."""
    program, *rest = command
    files = [workspace.path(each) for each in rest[:1] if each.endswith(SCRIPT_SUFFIXES) and " " not in each]
    if Path(program).name != program:
        files.insert(0, Path(shutil.which(workspace.path(program)) or workspace.path(program)))
    for file in files:
        if not (file.is_file() or workspace.is_unbuilt):
            at = f" at {workspace.commit[:12]}. If it is built, write a `setup`" if workspace.commit else ""
            raise InputError(f"{place}: there is no file {file}{at}. A path starts from the suite's folder.")
    return files


def _program(written: str, workspace: Workspace, place: str) -> str:
    if found := workspace.program(written):
        return found
    if Path(written).name != written:
        path = workspace.path(written)
        raise InputError(f"{place}: {path} is not executable. Run: chmod +x {path}")
    advice = "Install it, or give its path."
    if workspace.path(written).is_file():
        advice = f"For the file beside the suite, write ./{written}."
    elif workspace.commit and shutil.which(written):
        advice = "Yours is in the working tree, so write a `setup` that builds the baseline's own."
    raise InputError(f"{place}: no program '{written}' is on the PATH. {advice}")


async def _run(
    arguments: Sequence[str], timeout: float, reader: AnswerReader, processes: Processes, case: bytes
) -> Answered:
    started = time.perf_counter()
    try:
        child = await processes.start(arguments)
    except OSError as error:
        raise SystemFailed(
            f"It could not be started: {error.strerror}. Check its first line, #!..."
        ) from None
    try:
        child.send(case + b"\n", last=True)
        async with asyncio.timeout(timeout):
            await child.wait()
        seconds = time.perf_counter() - started
    except TimeoutError:
        raise timed_out(timeout) from None
    finally:
        await processes.end(child)
    if len(child.written) > ANSWER_LIMIT:
        raise SystemFailed(TOO_LARGE)
    if child.exit_code:
        raise SystemFailed(f"It {child.how_it_ended()}")
    return Answered(reader.of_bytes(bytes(child.written)), seconds)
