"""Standard streams that never raise. Python, Typer and Rich would each end a failed write with 1 or 120."""

import errno
import io
import os
import select
import sys
from typing import Any


class _TolerantStream(io.RawIOBase):
    """Drops what cannot be written. A reader that has left is no fault; any other error is kept."""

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


def guard_streams() -> dict[str, _TolerantStream]:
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
