"""The labelling page's server. It listens on loopback, and answers only its own page."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.data.labels.staleness import CheckedLabel
from shinpan.errors import InputError, ShinpanError
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup
from shinpan.pipeline.resolve.learned_labels import without_learned
from shinpan.pipeline.resolve.suite_labels import labels_for
from shinpan.pipeline.run_plan import analysed
from shinpan.reports.renderers.html import report_html
from shinpan.review.answers import labels_from
from shinpan.review.page import item_page, rater_page
from shinpan.review.queue import ReviewItem
from shinpan.review.saved import rater_typos, saved_answers, stored_labels
from shinpan.review.tickets import changed_fields, read_ticket
from shinpan.store.database import Store
from shinpan.store.runs import load_run
from shinpan.store.saved_labels import save_labels
from shinpan.suite.keys import Suite

_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class _Posted(msgspec.Struct, frozen=True):
    rater: str
    ticket: str
    answers: dict[str, str]


@dataclass(frozen=True)
class ReviewSite:
    """The routes of the labelling page."""

    suite: Suite
    plan: Plan
    queue: Sequence[ReviewItem]
    store: Store
    rater: str | None

    @cached_property
    def setup(self) -> CurrentSetup:
        return current_setup(self.plan, self.store)

    def labels(self) -> list[CheckedLabel]:
        return stored_labels(self.plan, [item.case for item in self.queue], self.store, self.setup)

    async def page(self, request: web.Request) -> web.Response:
        rater = request.query.get("rater", "").strip() or self.rater
        if not rater:
            return _html(rater_page(self.plan))
        labels = self.labels()
        saved = saved_answers(labels, self.queue, rater)
        number = request.query.get("case", "")
        place = int(number) - 1 if number.isdecimal() and len(number) < 10 else None
        notices = rater_typos([rater], labels)
        return _html(item_page(self.plan, self.queue, saved, rater, place, notices))

    async def label(self, request: web.Request) -> web.Response:
        try:
            posted = msgspec.json.decode(await request.read(), type=_Posted)
        except msgspec.DecodeError as error:
            raise InputError(f"This is not a label ({error}).") from None
        ticket = read_ticket(posted.ticket)
        item = next((item for item in self.queue if ticket and item.ticket == ticket.texts), None)
        if not (ticket and item and posted.rater.strip()) or changed_fields(self.plan, item, ticket):
            raise InputError("This case has changed since the page was opened. Reload the page.")
        labels = labels_from(self.plan, item, posted.answers, posted.rater.strip())
        save_labels(self.store, self.plan.name, labels)
        return web.Response(status=204)

    async def report(self, _: web.Request) -> web.Response:
        """The latest run, analysed again with the labels as they stand."""
        record = load_run(self.store, name=self.plan.name)
        labels, _warnings = labels_for(self.suite, self.plan.for_cases(record.cases), self.store)
        labels, _warnings = without_learned(labels, record.rules.criteria, record.cases)
        rules = record.rules.changed(labels_are_random=self.plan.rules.labels_are_random)
        return _html(
            report_html(analysed(record.name, record.judgments, rules, record.facts, record.cases, labels))
        )


def _html(page: str) -> web.Response:
    return web.Response(text=page, content_type="text/html", headers=_HEADERS)


@web.middleware
async def _own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    # Checking the host stops DNS rebinding; checking the origin stops another site's form or script.
    if request.host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
    origin = request.headers.get("Origin")
    if origin not in (None, f"http://{request.host}"):
        raise web.HTTPForbidden(text="Requests from other origins are refused.")
    if request.method == "POST" and request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Send JSON.")
    try:
        return await handler(request)
    except ShinpanError as error:
        return web.Response(
            status=400 if isinstance(error, InputError) else 500, text=str(error), headers=_HEADERS
        )


async def serve(site: ReviewSite, port: int, ready: Callable[[str], None]) -> None:
    """Serve until cancelled. `ready` is given the page's address."""
    app = web.Application(middlewares=[_own_page_only])
    app.add_routes([web.get("/", site.page), web.post("/label", site.label), web.get("/report", site.report)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise InputError(
                f"Port {port} cannot be used; it may be taken. Choose another with --port."
            ) from None
        ready(f"http://127.0.0.1:{runner.addresses[0][1]}/")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
