"""Headless Chromium. Import `browser` and `page` into a conftest.py to use them."""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)  # on a busy machine, a report can take longer than the default 5 seconds

# The headless shell is the same engine without the windows, which cost most of a page's start.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "chrome")
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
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
    with checked_page(browser) as opened:
        yield opened


@contextmanager
def checked_page(browser, **device):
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

    with browser.new_context(**device) as context:
        context.route(off_loopback, refuse)
        opened = context.new_page()
        opened.on("pageerror", lambda error: problems.append(error.message))
        opened.on("console", note_breach)
        yield opened
    assert not problems


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def select_words(box, words, occurrence=0):
    """As a long press does: the selection changes, with no mouse event."""
    box.evaluate(
        """(box, [words, occurrence]) => {
          const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT), places = [];
          while (walker.nextNode()) {
            const node = walker.currentNode;
            for (let at = -1; (at = node.data.indexOf(words, at + 1)) >= 0; ) places.push([node, at]);
          }
          const [node, at] = places[occurrence];
          getSelection().setBaseAndExtent(node, at, node, at + words.length);
        }""",
        [words, occurrence],
    )


# Commands and keys are in `code`. These are names, the keyboard's own words, and a hash.
_NOT_ENGLISH = re.compile(r"shinpan|openai:fake|UTC|CSV|Esc|Enter|Backspace|Wilson|Holm|Spearman|sha256:\w+")


def english_words(page):
    """In all that a page shows or says aloud, folded parts included."""
    texts = page.evaluate(
        """() => {
          const copy = document.body.cloneNode(true);
          for (const each of copy.querySelectorAll("script, style, code, noscript")) each.remove();
          const walker = document.createTreeWalker(copy, NodeFilter.SHOW_TEXT), texts = [document.title];
          while (walker.nextNode()) texts.push(walker.currentNode.data);
          for (const name of ["aria-label", "title", "placeholder"])
            for (const each of copy.querySelectorAll(`[${name}]`)) texts.push(each.getAttribute(name));
          return texts;
        }"""
    )
    return {text.strip() for text in texts if re.search("[A-Za-z]{3}", _NOT_ENGLISH.sub("", text))}
