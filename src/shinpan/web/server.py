"""The app's server, which listens on loopback and answers only its own pages."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from shinpan.errors import InputError, ShinpanError
from shinpan.reports.blocks import Report
from shinpan.reports.html import CURRENT_SCREEN, to_page, warm_up
from shinpan.reports.words import Words
from shinpan.web import history_pages, label_pages, rater_pages, run_pages
from shinpan.web.site import SCREENS, SITE, Site, html, problem

_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<rect width="16" height="16" rx="4" fill="#3d5bd0"/>'
    '<path d="M4 8.5l3 3 5-7" fill="none" stroke="#fff" stroke-width="2"/></svg>'
)


@web.middleware
async def _own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    # Checking the host stops DNS rebinding; checking the origin stops another site's form or script.
    if request.host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
    origin = request.headers.get("Origin")
    if origin not in (None, f"http://{request.host}"):
        raise web.HTTPForbidden(text="Requests from other origins are refused.")
    # An image or a frame sends no origin. Another site may only link here.
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if is_foreign and not (request.method == "GET" and _is_navigation(request)):
        raise web.HTTPForbidden(text="Requests from other sites are refused.")
    if request.method == "POST" and request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Send JSON.")
    return await handler(request)


def _is_navigation(request: web.Request) -> bool:
    headers = request.headers
    return (headers.get("Sec-Fetch-Mode"), headers.get("Sec-Fetch-Dest")) == ("navigate", "document")


@web.middleware
async def _as_a_screen(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Mark the screen in the bar. Answer a failure with a page, or a script's with its sentence alone."""
    site, first = request.app[SITE], request.path.split("/")[1]
    home = "label" if site.is_for_raters else "runs"
    CURRENT_SCREEN.set({"": home, "compare": "runs"}.get(first, first))
    status, text = 500, None
    try:
        return await handler(request)
    except web.HTTPNotFound as error:
        status, text = 404, error.text if request.match_info.http_exception is None else None
    except ShinpanError as error:
        status, text = 400 if isinstance(error, InputError) else 500, str(error)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        if request.writer.output_size:  # half a page has gone out
            raise
        logging.getLogger("aiohttp.server").exception("Error handling request")
    say, name = Words(site.language or "en"), ""
    with suppress(ShinpanError):  # the suite itself may be what is wrong
        suite = await asyncio.to_thread(lambda: site.suite)
        say, name = Words(site.language or suite.language), suite.name
    text = text or say("problem.no_page" if status == 404 else "problem.unexpected")
    if request.method != "GET" or "text/html" not in request.headers.get("Accept", ""):
        return web.Response(status=status, text=text)
    page = html(to_page(Report(say, [problem(text)], name, say("problem.title")), SCREENS))
    page.set_status(status)
    return page


@web.middleware
async def _icon(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Give the icon to anyone, even a rater for whom the other addresses are closed."""
    if request.path == "/favicon.ico":
        return web.Response(text=_ICON, content_type="image/svg+xml")
    return await handler(request)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def serve(site: Site, port: int, ready: Callable[[str], None]) -> None:
    """Serve until cancelled. `ready` is given the address of the first screen."""
    app = web.Application(middlewares=[_own_page_only, _icon, _as_a_screen])
    app[SITE] = site
    app.on_response_prepare.append(_add_headers)
    for screens in (history_pages, run_pages, label_pages, rater_pages):
        screens.add_to(app)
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
        await asyncio.to_thread(warm_up)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
