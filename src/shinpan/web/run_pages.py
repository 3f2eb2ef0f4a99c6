"""The routes of the app's screens for a run, a comparison and a case."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future, wait

import msgspec
from aiohttp import web

from shinpan.errors import InputError, ShinpanError
from shinpan.reports.blocks import Block, Report, Widget
from shinpan.reports.case_list import SCRIPTS, STYLES
from shinpan.reports.html import to_page
from shinpan.reports.result import page_links
from shinpan.web.case_details import case_details, earlier_runs, saved_disagreements, seen_in
from shinpan.web.disagreeing import Disagreement, save_disagreement
from shinpan.web.shown_runs import Address, Kept, Shown, address_of
from shinpan.web.site import SCREENS, SITE, problem, query_number, streamed

_PATIENCE = 0.3  # seconds, after which a screen is sent without its content
_KEPT = web.AppKey("kept", Kept)


class _Posted(msgspec.Struct, frozen=True):
    seen: str
    label: Disagreement


def add_to(app: web.Application) -> None:
    app[_KEPT] = kept = Kept()

    async def close(_: web.Application) -> None:
        kept.close()

    app.on_cleanup.append(close)
    for path in ("/runs/{new:[^/]+}", "/compare/{old:[^/]+}/{new:[^/]+}"):
        own = {"": _page, "/cases": _cases, "/case": _case, "/earlier": _earlier, "/stamp": _stamp}
        app.add_routes([web.get(path + end, handler) for end, handler in own.items()])
        app.router.add_post(f"{path}/disagree", _disagree)


async def _address(request: web.Request) -> Address:
    written = [request.match_info[side] for side in ("old", "new") if side in request.match_info]
    return await asyncio.to_thread(address_of, request.app[SITE], written)


async def _page(request: web.Request) -> web.StreamResponse:
    address = await _address(request)
    coming = request.app[_KEPT].at(address)
    await asyncio.to_thread(wait, [coming], _PATIENCE)
    if coming.done():
        return await streamed(
            request, await asyncio.to_thread(lambda: to_page(coming.result().report, SCREENS))
        )
    say, name = address.say, address.suite.name
    waiting = Widget("waiting.html", {"title": address.title}, SCRIPTS, STYLES, runs_at_once=True)
    frame = Report(say, [waiting], name, f"{address.title} · {name}", page_links(say))
    return await streamed(request, to_page(frame, SCREENS, _when_ready(address, coming)))


def _when_ready(address: Address, coming: Future[Shown]) -> Iterator[Block]:
    try:
        yield from coming.result().report.blocks
    except ShinpanError as error:
        yield problem(str(error))
    except Exception:
        logging.getLogger("aiohttp.server").exception("Error handling request")
        yield problem(address.say("problem.unexpected"))


async def _shown(request: web.Request) -> Shown:
    """Return what the page that asks is showing. If that is no longer kept, return what there is now."""
    kept = request.app[_KEPT]
    coming = kept.by_stamp(request.query.get("stamp", "")) or kept.at(await _address(request))
    return await asyncio.shield(asyncio.wrap_future(coming))


def _json(value: object) -> web.Response:
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return web.Response(body=body, content_type="application/json")


async def _stamp(request: web.Request) -> web.Response:
    return _json((await _address(request)).stamp)


async def _cases(request: web.Request) -> web.Response:
    shown = await _shown(request)
    if shown.address.stamp != request.query.get("stamp"):  # its rows would not go with the page's figures
        raise InputError(shown.address.say("problem.outdated"))
    return _json(await asyncio.to_thread(shown.part, query_number(request, "from") or 0))


async def _case(request: web.Request) -> web.Response:
    shown, id = await _shown(request), request.query.get("id", "")
    if id not in shown.cases.by_id and id not in shown.cases.all_ids:
        raise web.HTTPNotFound(text=shown.address.say("problem.no_case"))
    return _json(await asyncio.to_thread(case_details, shown, id))


async def _earlier(request: web.Request) -> web.Response:
    shown, id = await _shown(request), request.query.get("id", "")
    return _json(await asyncio.to_thread(earlier_runs, shown, id, query_number(request, "before")))


async def _disagree(request: web.Request) -> web.Response:
    """Save a label or take it back, and return those that the case then has."""
    try:
        posted = msgspec.json.decode(await request.read(), type=_Posted)
    except msgspec.DecodeError as error:
        raise InputError(f"This is not a label ({error}).") from None
    shown, label = await _shown(request), posted.label
    if posted.seen != seen_in(shown, label.id):
        raise InputError(shown.address.say("problem.outdated"))

    def save() -> list[Disagreement]:
        with shown.address.open_store() as store:
            save_disagreement(shown.address.suite, store, shown.record, label)
        return saved_disagreements(shown, label.id)

    return _json(await asyncio.to_thread(save))
