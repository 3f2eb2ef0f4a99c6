"""Child processes that cannot hang a run or outlive it."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from shinpan.providers.secrets import masked_text, secrets_in_environment
from shinpan.systems.answers import ANSWER_LIMIT, TOO_LARGE, SystemFailed
from shinpan.systems.scripts.reaper import end_marked
from shinpan.systems.system import Workspace
from shinpan.text import printable

SCRIPTS = Path(__file__).with_name("scripts")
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
        self._errors = bytearray()  # the last of them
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
        """Until it has ended, or has written a line."""
        while self.exit_code is None and not (for_a_line and self.written.endswith(b"\n")):
            self._refuse_excess()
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

    def _refuse_excess(self) -> None:
        if len(self.written) > ANSWER_LIMIT:
            raise SystemFailed(TOO_LARGE)

    def _print(self, *, whole_lines: bool) -> None:
        """By lines, so that a key is masked whole."""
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
