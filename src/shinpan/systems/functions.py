"""Calling a user's Python function: in worker processes of its own, or in this one where it is a callable."""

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
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shinpan.errors import InputError, choices_hint
from shinpan.providers.secrets import safe_message, secrets_in_environment
from shinpan.suite.signed import signed
from shinpan.systems.answers import SystemFailed, timed_out
from shinpan.systems.processes import SCRIPTS, Child, Processes, open_processes
from shinpan.systems.scripts.function_worker import described, parameters_fault, returned_as_json
from shinpan.systems.system import Workspace
from shinpan.text_file import read_bytes

INTERPRETER = "SHINPAN_PYTHON"  # the variable that names a project's own Python
_IMPORT_SECONDS = 60  # beside the `timeout`
_EXIT_SECONDS = 2  # for a worker to flush its files
_MAX_SOURCE_BYTES = 2**25


@dataclass(frozen=True)
class Returned:
    value: Any
    seconds: float


Call = Callable[[bytes], Awaitable[Returned]]  # takes a JSON list of arguments, and raises SystemFailed


@dataclass(frozen=True)
class UserFunction:
    name: str
    files: tuple[Path, ...]  # its own, where that is known
    start: Callable[[], AbstractAsyncContextManager[Call]]  # raises InputError where it cannot be imported


def user_function(
    written: str | Callable[..., Any],
    parameters: tuple[str, ...],
    timeout: float,
    workspace: Workspace,
    place: str,
) -> UserFunction:
    """Checked as far as it can be without running anything. It must be able to take `parameters`."""
    if callable(written):
        if fault := parameters_fault(written, parameters):
            raise InputError(f"{place}: {fault}.")
        return UserFunction(signed(written), (), partial(_in_this_process, written, timeout))
    source, _, function = written.rpartition(":")
    if not (source and function):
        raise InputError(f"{place} is '{written}'. Write it as FILE:FUNCTION, as in app.py:answer.")
    files = (workspace.path(source),) if source.endswith(".py") else ()
    for file in (file for file in files if file.exists() or not workspace.is_unbuilt):
        _check_defined(file, function.partition(".")[0], place)
    arguments = [str(files[0]) if files else source, function, *parameters]
    return UserFunction(
        written, files, partial(_in_workers, arguments, timeout, workspace, f"{place}: {written}")
    )


def defines(file: Path, function: str) -> bool:
    """Does a file define this function, as far as can be told without running it?"""
    try:
        _check_defined(file, function.partition(".")[0], "")
    except InputError:
        return False
    return True


def _interpreter(workspace: Workspace) -> str:
    named = workspace.environment.get(INTERPRETER) or os.environ.get(INTERPRETER) or sys.executable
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

    def __init__(self, processes: Processes, python: str, arguments: list[str], timeout: float) -> None:
        self._processes = processes
        self._arguments = [python, "-u", str(SCRIPTS / "function_worker.py"), *arguments]
        self._timeout = timeout
        self.idle: list[Child] = []

    async def started(self) -> Child:
        worker = await self._processes.start(self._arguments)
        greeting = await self._next_line(worker, self._timeout + _IMPORT_SECONDS)
        if "error" in greeting:
            await self._processes.end(worker)
            raise SystemFailed(greeting["error"])
        return worker

    async def run(self, arguments: bytes) -> Returned:
        worker = self.idle.pop() if self.idle else await self.started()
        worker.send(arguments + b"\n")
        answer = await self._next_line(worker, self._timeout)
        self.idle.append(worker)
        if "error" in answer:
            raise SystemFailed(answer["error"])
        return Returned(answer["value"], answer["seconds"])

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
    arguments: list[str], timeout: float, workspace: Workspace, place: str
) -> AsyncIterator[Call]:
    async with open_processes(workspace) as processes:
        workers = _Workers(processes, _interpreter(workspace), arguments, timeout)
        try:
            workers.idle.append(await workers.started())
        except SystemFailed as error:
            at = f" at {workspace.commit[:12]}" if workspace.commit else ""
            raise InputError(
                f"{place} cannot be imported{at}: {safe_message(str(error), secrets_in_environment())} "
                f"Correct it, install what it needs for {_interpreter(workspace)}, "
                f"or name your Python in {INTERPRETER}."
            ) from None
        yield workers.run
        for worker in workers.idle:
            worker.send(b"", last=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.wait() for each in workers.idle)), _EXIT_SECONDS)


@asynccontextmanager
async def _in_this_process(function: Callable[..., Any], timeout: float) -> AsyncIterator[Call]:
    async def run(arguments: bytes) -> Returned:
        given = json.loads(arguments)
        started, deadline = time.perf_counter(), asyncio.timeout(timeout)
        try:
            async with deadline:
                is_async = inspect.iscoroutinefunction(function)
                value = function(*given) if is_async else await _in_a_thread(partial(function, *given))
                value = await value if inspect.isawaitable(value) else value
            seconds, plain = time.perf_counter() - started, json.loads(returned_as_json(value))
        except SystemFailed:
            raise
        except (Exception, SystemExit) as error:
            raise timed_out(timeout) if deadline.expired() else SystemFailed(described(error)) from None
        return Returned(plain, seconds)

    yield run


async def _in_a_thread(function: Callable[[], Any]) -> Any:
    """A daemon thread, since one that hangs can be neither ended nor waited for."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(SystemFailed(described(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    return await asyncio.wrap_future(future)
