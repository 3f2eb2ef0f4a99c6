"""The command line's entry point. It turns every error into a message and an exit code."""

import errno
import gc
import io
import os
import select
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

from shinpan.errors import ShinpanError

_INVALID = 4  # of any crash too, since 1 means "worse"
_INTERRUPTED = 130
_NEW_OBJECTS_PER_COLLECTION = 200_000


def main() -> NoReturn:
    outlets = _guard_streams()
    if outlets:  # the process is our own, and not a test's
        # By default, Python looks for cycles every 700 objects. Imports alone make half a million.
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    code = _run(own_process=bool(outlets))
    sys.stdout.flush()
    sys.stderr.flush()
    for name, outlet in outlets.items():
        if outlet.error:
            print(f"Error: {name} could not be written: {outlet.error}.", file=sys.stderr)
            code = _INVALID
    if outlets:
        gc.freeze()  # or Python would search them all again as it exits
    sys.exit(code)


def _run(*, own_process: bool) -> int:
    try:
        with _native_exits_invalid() if own_process and sys.platform == "linux" else nullcontext():
            from shinpan.cli.app import app  # here, since an import can fail too

            app(prog_name="shinpan")
    except SystemExit as ended:
        return ended.code if isinstance(ended.code, int) else _INVALID
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BaseException as error:  # a panic in Polars is no Exception
        with suppress(MemoryError):
            _explain(error)
        return error.exit_code if isinstance(error, ShinpanError) else _INVALID
    return 0


@contextmanager
def _native_exits_invalid() -> Iterator[None]:
    """Short of memory, NumPy's OpenBLAS calls C's exit(1), which Python never sees.

    C runs its exit handlers newest first and cannot remove one. So the first ends the process with 4, and
    the second, added once the command is over, ends it with the status that it was given.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):  # only glibc has it
        yield
        return
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(_INVALID), None)
    try:
        yield
    finally:
        libc.on_exit(libc._exit, None)


def _explain(error: BaseException) -> None:
    if isinstance(error, ShinpanError):
        from shinpan.text import printable

        message = f"Error: {printable(str(error))}"
    elif isinstance(error, OSError):
        message = f"Error: {error}. Check the path, its permissions and the free space."
    elif isinstance(error, MemoryError):
        message = "Error: shinpan ran out of memory. Everything judged so far is in the store."
    else:
        traceback.print_exception(error)
        message = "shinpan crashed, which is a bug. Everything judged so far is in the store."
    print(message, file=sys.stderr)


class _TolerantStream(io.RawIOBase):
    """Drops what cannot be written. A reader that has left is no fault; any other error is kept.

    Left alone, Python, Typer and Rich would each end a failed write with 1 or 120.
    """

    def __init__(self, raw: Any) -> None:
        self.error: OSError | None = None
        self._raw = raw

    def write(self, content: Any) -> int:
        try:
            while (written := self._raw.write(content)) is None:  # a full pipe that does not block
                select.select([], [self._raw], [])
            return int(written)
        except OSError as error:
            if not isinstance(error, ConnectionError) and error.errno != errno.EBADF:
                self.error = error
            return len(content)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def isatty(self) -> bool:
        return bool(self._raw.isatty())


def _guard_streams() -> dict[str, _TolerantStream]:
    """Put an outlet under each of the process's own streams. One that a caller has redirected is left."""
    outlets = {}
    for name, called in (("stdout", "Standard output"), ("stderr", "Standard error")):
        stream = getattr(sys, name)
        if stream is None:  # closed before the start
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace"))
        elif stream is getattr(sys, f"__{name}__"):
            outlets[called] = _TolerantStream(getattr(stream.buffer, "raw", stream.buffer))
            by_line = stream.line_buffering or stream.write_through
            buffer = io.BufferedWriter(outlets[called])
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "replace", line_buffering=by_line))
    return outlets
