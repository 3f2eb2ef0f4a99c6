"""Ends the process groups that shinpan leaves when it is killed, and removes its temporary folder.

Each line of standard input names a group: once when it starts, and again when it has ended.
The arguments are the folder, and the variable that marks the environment of all that shinpan started.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MOST_SWEEPS = 20


def end_marked(mark: str) -> None:
    """End each process that inherited the variable, since one in a new session has left its group."""
    if sys.platform == "win32":
        return
    ended: set[int] = set()
    for _ in range(_MOST_SWEEPS):  # one may start another meanwhile
        found = {pid for pid, variables in _environments() if f"{mark}=".encode() in variables} - ended
        if not found:
            return
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended |= found


def _environments() -> Iterator[tuple[int, bytes]]:
    if Path("/proc/self/environ").exists():
        for file in (Path("/proc", name, "environ") for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
            with suppress(OSError):
                yield int(file.parent.name), file.read_bytes()
        return
    with suppress(OSError):
        listed = subprocess.run(["ps", "-xEww", "-o", "pid=,command="], capture_output=True, check=False)
        for pid, _, rest in (line.lstrip().partition(b" ") for line in listed.stdout.splitlines()):
            if pid.isdigit():
                yield int(pid), rest


if __name__ == "__main__":
    running: set[int] = set()
    for line in sys.stdin:
        running ^= {int(line)}
    for group in running:
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(group, signal.SIGTERM)
            else:
                os.killpg(group, signal.SIGKILL)
    end_marked(sys.argv[2])
    if sys.argv[1]:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
