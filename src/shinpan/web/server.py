"""The app's server, which listens on loopback and answers only its own pages."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from shinpan.errors import InputError, ShinpanError
from shinpan.web import history_pages, label_pages, rater_pages, run_pages
from shinpan.web.site import SITE, Site

_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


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
        return web.Response(status=400 if isinstance(error, InputError) else 500, text=str(error))


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def serve(site: Site, port: int, ready: Callable[[str], None]) -> None:
    """Serve until cancelled. `ready` is given the address of the first screen."""
    app = web.Application(middlewares=[_own_page_only])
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
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
