"""`shinpan review` in a process of its own. Import `start_review` into a conftest.py to use it."""

import subprocess
import sys

import pytest


@pytest.fixture
def start_review():
    started = []

    def start(path, *arguments):
        command = [sys.executable, "-m", "shinpan", "review", path, "--port", "0", *arguments]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1], started[-1].stdout.readline().split()[2]

    yield start
    for server in started:
        server.kill()
        server.communicate()
