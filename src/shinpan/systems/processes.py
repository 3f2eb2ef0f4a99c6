"""Child processes that cannot hang a run or outlive it, and calling a user's Python function in them."""

import asyncio
import inspect
import json
import os
import shutil
import signal
import subprocess
import symtable
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from shinpan.errors import InputError, choices_hint
from shinpan.providers.function import FunctionCaller
from shinpan.providers.secrets import masked_text, safe_message, secrets_in_environment
from shinpan.suite.models import signed
from shinpan.systems.answers import ANSWER_LIMIT, TOO_LARGE, SystemFailed, timed_out
from shinpan.systems.scripts.function_worker import (
    describe_error,
    join_stream,
    parameters_fault,
    returned_as_json,
)
from shinpan.systems.scripts.reaper import end_marked
from shinpan.systems.system import Workspace
from shinpan.text import printable
from shinpan.text_file import read_bytes

SCRIPTS = Path(__file__).with_name("scripts")

INTERPRETER = "SHINPAN_PYTHON"  # the variable that names a project's own Python
_IMPORT_SECONDS = 60  # on top of the `timeout`
_EXIT_SECONDS = 2  # for a worker to flush its files
_MAX_SOURCE_BYTES = 2**25

_DRAIN_SECONDS = 1  # for a pipe that a process outside the group still holds
_KEPT_ERROR_BYTES = 2**14
_SHOWN_ERROR_CHARACTERS = 300


class Child(asyncio.SubprocessProtocol):
    """A process in a group of its own, so that all that it starts ends with it.

    What it writes on standard error goes on to ours.
    """

    def __init__(self) -> None:
        self.written = bytearray()
        self._changed = asyncio.Event()
        self._errors = bytearray()  # the end of its standard error
        self._unprinted = 0
        self._open_pipes = {1, 2}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._errors += data
            self._unprinted += len(data)
            self._print(whole_lines=self._unprinted < _KEPT_ERROR_BYTES)
        elif len(self.written) <= ANSWER_LIMIT:
            self.written += data
        self._changed.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_pipes.discard(fd)
        self._changed.set()

    def process_exited(self) -> None:
        self._changed.set()

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    def send(self, content: bytes, *, last: bool = False) -> None:
        pipe = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        if not pipe.is_closing():
            pipe.write(content)
            if last:
                pipe.close()

    async def wait(self, *, for_a_line: bool = False) -> None:
        """Wait until the process has ended or, with `for_a_line`, has written a line."""
        while self.exit_code is None and not (for_a_line and self.written.endswith(b"\n")):
            if len(self.written) > ANSWER_LIMIT:
                raise SystemFailed(TOO_LARGE)
            self._changed.clear()
            await self._changed.wait()

    async def end(self) -> None:
        """Kill what is left of its group, and collect what it had written."""
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.pid)], capture_output=True, check=False)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    while self._open_pipes or self.exit_code is None:
                        self._changed.clear()
                        await self._changed.wait()
        finally:
            self._transport.close()
            self._print(whole_lines=False)

    def how_it_ended(self) -> str:
        code = self.exit_code or 0
        ending = (
            f"was killed by {signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exited with {code}"
        )
        said = self._as_text(self._errors).strip()[-_SHOWN_ERROR_CHARACTERS:]
        return f"{ending}: {said}" if said else f"{ending}."

    def _print(self, *, whole_lines: bool) -> None:
        """Pass its standard error on to ours. Printing whole lines lets a key be masked whole."""
        start = len(self._errors) - self._unprinted
        end = self._errors.rfind(b"\n", start) + 1 if whole_lines else len(self._errors)
        if end > start:
            print(
                printable(self._as_text(self._errors[start:end]).replace("\r", "")), end="", file=sys.stderr
            )
            self._unprinted -= end - start
        del self._errors[: -max(_KEPT_ERROR_BYTES, self._unprinted)]

    def _as_text(self, content: bytearray) -> str:
        return masked_text(content.decode(errors="replace"), secrets_in_environment())


class Processes:
    """Starts one system's processes. A further one, the reaper, ends them if this process is killed."""

    def __init__(self, workspace: Workspace, reaper: "subprocess.Popen[bytes]", mark: str) -> None:
        self._workspace = workspace
        self._reaper = reaper
        self._running: set[Child] = set()
        self._environment = {
            **os.environ,
            # Python trusts cached bytecode whose source has the same size and second, which an edit can have.
            "PYTHONDONTWRITEBYTECODE": "1",
            # On Windows, Python's pipes would be in the ANSI code page.
            "PYTHONIOENCODING": "utf-8",
            mark: "1",
            **workspace.environment,
        }

    async def start(self, arguments: Sequence[str]) -> Child:
        variables = self._workspace.variables(self._environment)
        _, child = await asyncio.get_running_loop().subprocess_exec(
            Child, *arguments, cwd=self._workspace.folder, env=variables, start_new_session=True
        )
        self._running.add(child)
        self._tell_reaper(child)
        return child

    async def end(self, child: Child) -> None:
        if child in self._running:
            self._running.remove(child)
            try:
                await child.end()
            finally:
                self._tell_reaper(child)

    async def end_all(self) -> None:
        await asyncio.gather(*map(self.end, list(self._running)))

    def _tell_reaper(self, child: Child) -> None:
        assert self._reaper.stdin
        with suppress(OSError):
            self._reaper.stdin.write(b"%d\n" % child.pid)


@asynccontextmanager
async def open_processes(workspace: Workspace) -> AsyncIterator[Processes]:
    mark = f"SHINPAN_STARTED_{uuid.uuid4().hex.upper()}"
    arguments = [sys.executable, "-I", "-S", str(SCRIPTS / "reaper.py"), str(workspace.temporary or ""), mark]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        arguments, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as reaper:
        processes = Processes(workspace, reaper, mark)
        try:
            yield processes
        finally:
            await processes.end_all()
            end_marked(mark)
            reaper.kill()


@dataclass(frozen=True)
class Returned:
    value: Any
    seconds: float


Call = Callable[[bytes], Awaitable[Returned]]  # takes a JSON list of arguments, and raises SystemFailed


@dataclass(frozen=True)
class UserFunction:
    name: str
    files: tuple[Path, ...]  # the file that defines it, where that is known
    start: Callable[[], AbstractAsyncContextManager[Call]]  # raises InputError where it cannot be imported


def user_function(
    written: str | Callable[..., Any],
    parameters: tuple[str, ...],
    timeout: float,
    workspace: Workspace,
    place: str,
) -> UserFunction:
    """Check, without running anything, that the function exists and takes `parameters`."""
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
    """Say whether a file defines this function, as far as can be told without running it."""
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
    source = read_bytes(file, _MAX_SOURCE_BYTES)
    try:
        symbols = symtable.symtable(source, file.name, "exec").get_symbols()  # type: ignore[arg-type]
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{place}: {file} is not valid Python: {error}.") from None
    names = [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]
    if function not in names and not any(sign in source for sign in (b"import *", b"__getattr__", b"global")):
        raise InputError(f"{place}: {file} has no function '{function}'. {choices_hint(function, names)}")


# A conversation keeps to one lane, and so to one process, in whose memory a function may keep its state.
LANE = ContextVar("lane", default=0)


class _Workers:
    """Gives each process one case at a time, so that a crash or a timeout takes no other case with it."""

    def __init__(self, processes: Processes, python: str, arguments: list[str], timeout: float) -> None:
        self._processes = processes
        self._arguments = [python, "-u", str(SCRIPTS / "function_worker.py"), *arguments]
        self._timeout = timeout
        self.idle: defaultdict[int, list[Child]] = defaultdict(list)  # by lane

    async def started(self) -> Child:
        worker = await self._processes.start(self._arguments)
        greeting = await self._next_line(worker, self._timeout + _IMPORT_SECONDS)
        if "error" in greeting:
            await self._processes.end(worker)
            raise SystemFailed(greeting["error"])
        return worker

    async def run(self, arguments: bytes) -> Returned:
        idle = self.idle[LANE.get()]
        worker = idle.pop() if idle else await self.started()
        worker.send(arguments + b"\n")
        answer = await self._next_line(worker, self._timeout)
        idle.append(worker)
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
            workers.idle[0].append(await workers.started())
        except SystemFailed as error:
            at = f" at {workspace.commit[:12]}" if workspace.commit else ""
            raise InputError(
                f"{place} cannot be imported{at}: {safe_message(str(error), secrets_in_environment())} "
                f"Correct it, install what it needs for {_interpreter(workspace)}, "
                f"or name your Python in {INTERPRETER}."
            ) from None
        yield workers.run
        idle = [worker for lane in workers.idle.values() for worker in lane]
        for worker in idle:
            worker.send(b"", last=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.wait() for each in idle)), _EXIT_SECONDS)


@asynccontextmanager
async def _in_this_process(function: Callable[..., Any], timeout: float) -> AsyncIterator[Call]:
    is_async = inspect.iscoroutinefunction(function)
    caller = FunctionCaller(function if is_async else lambda *given: join_stream(function(*given)), timeout)

    async def run(arguments: bytes) -> Returned:
        given, started = json.loads(arguments), time.perf_counter()
        result = await caller.call(*given)
        seconds = time.perf_counter() - started
        if result.error is not None:
            raise timed_out(timeout) if result.timed_out else SystemFailed(describe_error(result.error))
        try:
            return Returned(json.loads(returned_as_json(result.value)), seconds)
        except Exception as error:
            raise SystemFailed(describe_error(error)) from None

    with closing(caller):
        yield run
