"""Ends the process groups that shinpan leaves when it is killed, and removes its temporary folder.

Each line of standard input names a group: once when it starts, and again when it has ended.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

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
    if sys.argv[1]:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
