"""What the app's screens share: the suite as its file stands now, its store, and the ways to answer."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from shinpan.reports.blocks import Widget
from shinpan.reports.html import FLUSH
from shinpan.reports.words import suite_arguments
from shinpan.runner.plan import store_path
from shinpan.store import Store
from shinpan.suite.load import load_suite
from shinpan.suite.schema import Suite
from shinpan.text import Language


@dataclass(frozen=True)
class Site:
    """The user goes on editing and running while the app is open, so each request reads what is there now."""

    suite_file: Path
    chosen_store: Path | None = None
    language: Language | None = None  # in place of the suite's
    is_for_raters: bool = False  # `review` opened it
    rater: str | None = None
    sample: int = 40

    @property
    def suite(self) -> Suite:
        return load_suite(self.suite_file)

    @property
    def store_path(self) -> Path:
        return store_path(self.suite, self.chosen_store)

    @property
    def arguments(self) -> str:
        """What names the suite and its store in a command."""
        return suite_arguments(self.suite_file, self.chosen_store) or ""

    def open_store(self) -> Store:
        return Store(self.store_path)


SCREENS = {"runs": "/runs", "label": "/label", "raters": "/raters"}
SITE = web.AppKey("site", Site)


def query_number(request: web.Request, name: str) -> int | None:
    written = request.query.get(name, "")
    return int(written) if written.isdecimal() and len(written) < 10 else None


def html(parts: Iterable[str]) -> web.Response:
    return web.Response(text="".join(parts), content_type="text/html")


async def streamed(request: web.Request, parts: Iterator[str]) -> web.StreamResponse:
    """Write a page in a thread, and send what there is of it whenever a slow part comes next."""

    def next_piece() -> bytes:
        piece = []
        for part in parts:
            piece.append(part)
            if FLUSH in part:
                break
        return "".join(piece).encode()

    piece = await asyncio.to_thread(next_piece)
    response = web.StreamResponse(headers={"Content-Type": "text/html; charset=utf-8"})
    with suppress(ConnectionError):  # its reader has moved on
        await response.prepare(request)
        while piece:
            await response.write(piece)
            piece = await asyncio.to_thread(next_piece)
    return response


def problem(text: str) -> Widget:
    """Return what stands in for a screen that cannot be shown."""
    return Widget("problem.html", {"lines": text.splitlines()})
