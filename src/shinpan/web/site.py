"""What the app's screens share: the suite as its file stands now, its store, and the ways to answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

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


def html(parts: Iterable[str]) -> web.Response:
    return web.Response(text="".join(parts), content_type="text/html")
