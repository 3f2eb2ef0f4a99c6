"""The app's list of runs."""

from aiohttp import web

from shinpan.reports.history import history_report
from shinpan.reports.html import to_page
from shinpan.run_record import History
from shinpan.store import list_runs
from shinpan.web.site import SITE, html


def add_to(app: web.Application) -> None:
    app.add_routes(
        [web.get("/runs", runs_page), *([] if app[SITE].is_for_raters else [web.get("/", runs_page)])]
    )


async def runs_page(request: web.Request) -> web.Response:
    site = request.app[SITE]
    suite = site.suite
    with site.open_store() as store:
        runs = tuple(run for run in list_runs(store) if run.name == suite.name)
    return html(to_page(history_report(History(runs=runs, changes=()), site.language or suite.language)))
