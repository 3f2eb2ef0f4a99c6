"""A `command` system: a program that reads a case on standard input, and writes its output."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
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
from shinpan.systems.code import code_system
from shinpan.systems.processes import Processes, open_processes
from shinpan.systems.system import System, Workspace

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".php", ".jar")


def bind(name: str, keys: CommandSystem, workspace: Workspace, measures: Collection[str]) -> System:
    program, *rest = map(workspace.relocated, keys.command)
    place = f"`systems.{name}.command`"
    files = [workspace.path(each) for each in rest[:1] if each.endswith(_SCRIPT_SUFFIXES) and " " not in each]
    if Path(program).name != program:
        program = str(workspace.path(program))
        files.insert(0, Path(program))
    for file in files:
        if not file.is_file():
            raise InputError(f"{place}: there is no file {file}. A path starts from the suite's folder.")
    run = partial(_run, [program, *rest], keys.timeout, AnswerReader(name, keys, measures))

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        async with open_processes(workspace) as processes:
            yield CodeProvider(partial(run, processes))

    return code_system(
        name,
        keys,
        workspace,
        identity=f"command:{json_text(keys.command)}",
        connect=connect,
        own_files=files,
        check_ready=partial(_check_program, program, workspace, place),
    )


def _check_program(program: str, workspace: Workspace, place: str) -> None:
    if shutil.which(program, path=workspace.environment.get("PATH", os.environ.get("PATH"))):
        return
    if Path(program).name != program:
        raise InputError(f"{place}: {program} is not executable. Run: chmod +x {program}")
    beside = f"For the file beside the suite, write ./{program}." if workspace.path(program).is_file() else ""
    raise InputError(
        f"{place}: no program '{program}' is on the PATH. {beside or 'Install it, or give its path.'}"
    )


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
