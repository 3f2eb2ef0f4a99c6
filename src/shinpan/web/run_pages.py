"""The app's screens for a run, a comparison and a case."""

from aiohttp import web

from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.reports.html import to_page
from shinpan.reports.result import run_report
from shinpan.runner.comparing import compare_from_store
from shinpan.runner.live_systems import secrets_in
from shinpan.runner.planning import comparison_plan
from shinpan.runner.saved_runs import find_run, with_secrets_masked
from shinpan.store import load_run
from shinpan.web.site import SITE, html


def add_to(app: web.Application) -> None:
    app.add_routes([web.get("/runs/{run}", run_page), web.get("/compare/{old}/{new}", comparison_page)])


async def run_page(request: web.Request) -> web.Response:
    site = request.app[SITE]
    suite = site.suite
    with site.open_store() as store:
        record = load_run(store, find_run(store, suite.name, request.match_info["run"]))
    return html(to_page(run_report(with_secrets_masked(record, secrets_in(suite)))))


async def comparison_page(request: web.Request) -> web.Response:
    site, sides = request.app[SITE], request.match_info
    stored = await compare_from_store(
        comparison_plan(site.suite, site.chosen_store, sides["old"], sides["new"])
    )
    if stored.record is None:
        raise InputError(message("runs.needs_calls")[site.suite.language])
    return html(to_page(run_report(stored.record)))
