"""Other people's servers, started on loopback for a test."""

import contextlib
import socket
import subprocess
import time
import urllib.request


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def serving(command, health_url, log, **options):
    """Ready once `health_url` answers. Its output goes to the file `log`."""
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as server,
    ):
        try:
            while not answers(health_url):
                assert server.poll() is None, log.read_text(encoding="utf-8", errors="replace")
                time.sleep(0.1)
            yield
        finally:
            server.terminate()  # so that it ends its own children
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()


def answers(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(url, timeout=5).close()
    except OSError:
        return False
    return True
