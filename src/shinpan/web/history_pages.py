"""The app's list of runs, and renaming and pinning one. The store is read off the event loop."""

import asyncio
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.providers.secrets import masked_value
from shinpan.reports.history import Served, history_report
from shinpan.reports.html import to_page
from shinpan.run_record import History, RunEntry
from shinpan.runner.live_systems import secrets_in
from shinpan.runner.plan import store_path
from shinpan.runner.saved_runs import name_fault, pin_of, pin_run, rename_run
from shinpan.store import Store, latest_runs, run_names, store_file
from shinpan.suite.schema import Suite
from shinpan.web.site import SCREENS, SITE, Site, html

Body = TypeVar("Body")


class _Name(msgspec.Struct, frozen=True):
    name: str  # an empty one takes the name away


class _Pin(msgspec.Struct, frozen=True):
    run: str | None  # as in `3` or `3:system`. None undoes the pin


def add_to(app: web.Application) -> None:
    app.add_routes(
        [
            web.get("/runs", runs_page),
            *([] if app[SITE].is_for_raters else [web.get("/", runs_page)]),
            web.post("/runs/{run}/name", rename),
            web.post("/runs/pin", pin),
        ]
    )


async def runs_page(request: web.Request) -> web.Response:
    """Answer with the screen, or with no content if it is still the one that the browser has `seen`."""
    parts = await asyncio.to_thread(_screen, request.app[SITE], request.query.get("seen"))
    return web.Response(status=204) if parts is None else html(parts)


async def rename(request: web.Request) -> web.Response:
    site, name = request.app[SITE], (await _body(request, _Name)).name

    def save() -> None:
        suite = site.suite
        if name.strip() and (fault := name_fault(name)):
            raise InputError(fault[site.language or suite.language])
        with _store_if_any(site, suite) as store:
            rename_run(store, suite, request.match_info["run"], name)

    await asyncio.to_thread(save)
    return web.Response(status=204)


async def pin(request: web.Request) -> web.Response:
    site, run = request.app[SITE], (await _body(request, _Pin)).run

    def save() -> None:
        suite = site.suite
        with _store_if_any(site, suite) as store:
            pin_run(suite, store, run)

    await asyncio.to_thread(save)
    return web.Response(status=204)


async def _body(request: web.Request, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"The request cannot be read: {error}") from None


def _store_if_any(site: Site, suite: Suite) -> Store:
    """Open the store, or an empty one in memory, so that looking leaves none behind."""
    path = store_path(suite, site.chosen_store)
    return Store(path if store_file(path).exists() else None)


def _screen(site: Site, seen: str | None) -> list[str] | None:
    suite = site.suite
    language = site.language or suite.language
    with _store_if_any(site, suite) as store, store.transaction("DEFERRED"):
        pinned = pin_of(suite, store)
        # The times tell a store from one that was deleted, and whose runs had the same numbers.
        times = store.query("SELECT max(created) FROM runs WHERE name = ?", suite.name)
        stamp = digest(suite.name, language, list(run_names(store, suite.name).items()), times, pinned)
        if stamp == seen:
            return None
        runs = [_without_cases(run) for run in latest_runs(store, suite.name)][::-1]
    # Other changes would need whole runs, and loading one can take a second.
    changes = (each for run in runs if (since := run.result.since_last_run) for each in since.changes)
    history = masked_value(
        History(runs=tuple(runs), changes=tuple(changes), pinned=pinned), secrets_in(suite)
    )
    served = Served(suite.name, f"shinpan run {site.arguments}", stamp)
    return list(to_page(history_report(history, language, served), SCREENS))


def _without_cases(run: RunEntry) -> RunEntry:
    """Drop the parts of a result that grow with its cases. The list shows none, so need not mask them."""
    result, since = run.result, run.result.since_last_run
    result = replace(
        result,
        since_last_run=replace(since, cases=()) if since else None,
        rules=tuple(replace(each, cases=(), examples=()) for each in result.rules),
        worst_cases=(),
        failures=(),
        failure_kinds=(),
    )
    return replace(run, result=result)
