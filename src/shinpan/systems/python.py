"""A `python` system: a function in worker processes of its own, or a callable in this one."""

import asyncio
import contextvars
import inspect
import json
import os
import shutil
import symtable
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from shinpan.errors import InputError, choices_hint
from shinpan.providers.secrets import safe_message, secrets_in_environment
from shinpan.suite.systems import PythonSystem
from shinpan.systems.code import Answered, AnswerReader, CodeProvider, SystemFailed, code_system, timed_out
from shinpan.systems.processes import SCRIPTS, Child, Processes, open_processes
from shinpan.systems.scripts.function_worker import as_json, described
from shinpan.systems.system import System, Workspace
from shinpan.text_file import read_bytes

INTERPRETER = "SHINPAN_PYTHON"  # the variable that names a project's own Python
_IMPORT_SECONDS = 60  # beside the `timeout`
_EXIT_SECONDS = 2  # for a worker to flush its files
_MAX_SOURCE_BYTES = 2**25


def bind(name: str, keys: PythonSystem, workspace: Workspace, measures: Collection[str]) -> System:
    reader = AnswerReader(name, keys, measures)
    if callable(keys.python):
        called = getattr(keys.python, "__qualname__", type(keys.python).__qualname__)
        connect = partial(_in_this_process, keys.python, keys.timeout, reader)
        return code_system(name, keys, workspace, identity=f"python:{called}", connect=connect)
    source, _, function = keys.python.rpartition(":")
    place = f"`systems.{name}.python`"
    if not (source and function):
        raise InputError(f"{place} is '{keys.python}'. Write it as FILE:FUNCTION, as in app.py:answer.")
    files = [workspace.path(source)] if source.endswith(".py") else []
    for file in files:
        _check_defined(file, function.partition(".")[0], place)
    arguments = [str(files[0]) if files else source, function]
    connect = partial(_in_workers, arguments, keys.timeout, reader, workspace, f"{place}: {keys.python}")
    return code_system(
        name, keys, workspace, identity=f"python:{keys.python}", connect=connect, own_files=files
    )


def _interpreter() -> str:
    named = os.environ.get(INTERPRETER) or sys.executable
    if not (found := shutil.which(named)):
        raise InputError(f"{INTERPRETER} is '{named}', which is no program. Set it to a Python, or unset it.")
    return str(Path(found).absolute())


def _check_defined(file: Path, function: str, place: str) -> None:
    """As far as can be told without running it."""
    source = read_bytes(file, _MAX_SOURCE_BYTES)
    try:
        symbols = symtable.symtable(source, file.name, "exec").get_symbols()  # type: ignore[arg-type]
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{place}: {file} is not valid Python: {error}.") from None
    names = [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]
    if function not in names and not any(sign in source for sign in (b"import *", b"__getattr__", b"global")):
        raise InputError(f"{place}: {file} has no function '{function}'. {choices_hint(function, names)}")


class _Workers:
    """Each has one case at a time, so that a crash or a timeout takes no other case with it."""

    def __init__(
        self, processes: Processes, arguments: list[str], timeout: float, reader: AnswerReader
    ) -> None:
        self._processes = processes
        self._arguments = [_interpreter(), "-u", str(SCRIPTS / "function_worker.py"), *arguments]
        self._timeout = timeout
        self._reader = reader
        self.idle: list[Child] = []

    async def started(self) -> Child:
        worker = await self._processes.start(self._arguments)
        greeting = await self._next_line(worker, self._timeout + _IMPORT_SECONDS)
        if "error" in greeting:
            await self._processes.end(worker)
            raise SystemFailed(greeting["error"])
        return worker

    async def run(self, case: bytes) -> Answered:
        worker = self.idle.pop() if self.idle else await self.started()
        worker.send(case + b"\n")
        answer = await self._next_line(worker, self._timeout)
        self.idle.append(worker)
        if "error" in answer:
            raise SystemFailed(answer["error"])
        return Answered(self._reader.of_value(answer["value"]), answer["seconds"])

    async def _next_line(self, worker: Child, timeout: float) -> dict[str, Any]:
        try:
            async with asyncio.timeout(timeout):
                await worker.wait(for_a_line=True)
        except (TimeoutError, SystemFailed) as error:
            await self._processes.end(worker)
            raise error if isinstance(error, SystemFailed) else timed_out(timeout) from None
        if worker.exit_code is not None:
            await self._processes.end(worker)
        try:
            line: dict[str, Any] = json.loads(worker.written)
        except (ValueError, RecursionError):
            await self._processes.end(worker)
            raise SystemFailed(f"Its process {worker.how_it_ended()}") from None
        worker.written.clear()
        return line


@asynccontextmanager
async def _in_workers(
    arguments: list[str], timeout: float, reader: AnswerReader, workspace: Workspace, place: str
) -> AsyncIterator[CodeProvider]:
    async with open_processes(workspace) as processes:
        workers = _Workers(processes, arguments, timeout, reader)
        try:
            workers.idle.append(await workers.started())
        except SystemFailed as error:
            at = f" at {workspace.commit[:12]}" if workspace.commit else ""
            raise InputError(
                f"{place} cannot be imported{at}: {safe_message(str(error), secrets_in_environment())} "
                f"Correct it, install what it needs for {_interpreter()}, "
                f"or name your Python in {INTERPRETER}."
            ) from None
        yield CodeProvider(workers.run)
        for worker in workers.idle:
            worker.send(b"", last=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.wait() for each in workers.idle)), _EXIT_SECONDS)


@asynccontextmanager
async def _in_this_process(
    function: Callable[..., Any], timeout: float, reader: AnswerReader
) -> AsyncIterator[CodeProvider]:
    async def run(case: bytes) -> Answered:
        started, deadline = time.perf_counter(), asyncio.timeout(timeout)
        try:
            async with deadline:
                is_async = inspect.iscoroutinefunction(function)
                value = (
                    function(json.loads(case)) if is_async else await _in_a_thread(function, json.loads(case))
                )
                value = await value if inspect.isawaitable(value) else value
            seconds, plain = time.perf_counter() - started, json.loads(as_json(value))
        except SystemFailed:
            raise
        except (Exception, SystemExit) as error:
            raise timed_out(timeout) if deadline.expired() else SystemFailed(described(error)) from None
        return Answered(reader.of_value(plain), seconds)

    yield CodeProvider(run)


async def _in_a_thread(function: Callable[..., Any], case: object) -> Any:
    """A daemon thread, since one that hangs can be neither ended nor waited for."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(case))
        except BaseException as error:
            future.set_exception(SystemFailed(described(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    return await asyncio.wrap_future(future)
