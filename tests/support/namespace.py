"""Running a command where only loopback exists, for tools whose own processes no Python guard can watch.

As a script this is the inner half: it brings loopback up, runs the command, and fails if anything looked
for a route out.
"""

import fcntl
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

UNSHARE = ["unshare", "--map-root-user", "--net"]
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def is_available():
    return bool(shutil.which("unshare")) and not subprocess.run([*UNSHARE, "true"], check=False).returncode


def on_loopback_only(*command):
    return [*UNSHARE, sys.executable, "-P", __file__, *command]


def attempts_to_leave():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text("ascii").splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    status = subprocess.run(sys.argv[1:], check=False).returncode
    attempts = attempts_to_leave()
    sys.exit(f"{attempts} attempts to reach an address off loopback" if attempts else status)
