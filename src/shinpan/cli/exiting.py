"""How an error becomes a message and an exit code. Exit 1 means "worse", so no crash may give it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NoReturn

from shinpan.cli.streams import guard_streams
from shinpan.errors import ShinpanError

_INVALID = 4
_INTERRUPTED = 130


def main() -> NoReturn:
    outlets = guard_streams()
    code = _run(own_process=bool(outlets))
    sys.stdout.flush()
    sys.stderr.flush()
    for name, outlet in outlets.items():
        if outlet.error:
            print(f"Error: {name} could not be written: {outlet.error}.", file=sys.stderr)
            code = _INVALID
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
