"""Headless Chromium. Import `browser` and `page` into a conftest.py to use them."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


def chromium_path():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium():
    # Chromium's sandbox refuses to start as root; without it, Playwright passes --no-sandbox.
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium_path(), args=_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def browser():
    """Per module, because Playwright holds this thread's event loop for as long as it lives."""
    if not chromium_path():
        pytest.skip("Chromium is not on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the page's policy, or a request off loopback."""
    problems = []

    def refuse(route):
        problems.append(f"the page asked for {route.request.url}")
        route.abort()

    def off_loopback(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1", "localhost")

    def note_breach(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    with browser.new_context() as context:
        context.route(off_loopback, refuse)
        opened = context.new_page()
        opened.on("pageerror", lambda error: problems.append(error.message))
        opened.on("console", note_breach)
        yield opened
    assert not problems
