"""`shinpan review` or `view`, serving for one test. Import the fixtures into a conftest.py to use them."""

import asyncio
import re
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import pytest

from shinpan.cli.app import app


@pytest.fixture
def start_review():
    """Start the command in a thread, which saves a new process's two seconds of imports. Gives its URL."""
    with ExitStack() as started:
        yield lambda path, *arguments: started.enter_context(review_thread(path, *arguments))


@pytest.fixture
def start_view():
    with ExitStack() as started:
        yield lambda path, *arguments: started.enter_context(review_thread(path, *arguments, verb="view"))


@contextmanager
def review_thread(path, *arguments, verb="review"):
    from shinpan.web.server import serve

    ready = Future()

    async def serve_until_cancelled(site, port, _):
        task = asyncio.current_task()
        with suppress(asyncio.CancelledError):
            await serve(site, port, lambda url: ready.set_result((task, url)))

    with ThreadPoolExecutor(1) as thread:
        with mock.patch("shinpan.web.server.serve", serve_until_cancelled):
            command = thread.submit(app, [verb, str(path), "--port", "0", *arguments], standalone_mode=False)
            wait([command, ready], return_when=FIRST_COMPLETED)
        assert ready.done(), command.result()
        task, url = ready.result()
        try:
            yield url
        finally:
            task.get_loop().call_soon_threadsafe(task.cancel)


@pytest.fixture
def start_review_process():
    """Start the command in a process that the test can kill. Gives the process and its URL."""
    with ExitStack() as started:

        def start(path, *arguments, verb="review", port=0):
            command = [sys.executable, "-m", "shinpan", verb, path, "--port", str(port), *arguments]
            server = started.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            started.callback(server.kill)
            return server, re.search(r"http://\S+", server.stdout.readline())[0]

        yield start
