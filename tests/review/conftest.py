import json
import subprocess
import sys

import pytest

from tests.support.browser import browser, page
from tests.support.suites import honest, suite

__all__ = ["browser", "page"]


@pytest.fixture
def write_suite(tmp_path, judge_server):
    judge_server.answer = honest

    def write(data, **settings):
        (tmp_path / "cases.json").write_text(json.dumps(data))
        (tmp_path / "s.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge(), **settings)))
        return tmp_path / "s.yaml"

    return write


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
