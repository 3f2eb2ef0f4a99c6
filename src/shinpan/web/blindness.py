"""Keeping the systems' names and the judge's answers from a rater who has not finished the sample."""

import asyncio
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from shinpan.calls import digest
from shinpan.reports.html import page_parts
from shinpan.reports.words import Words
from shinpan.web.review_site import REVIEW, Unready
from shinpan.web.site import SCREENS, SITE, html

# Every other address is closed, so that a new screen is closed too.
_BLIND = ("/label", "/answers")
_BLIND_IN_PART = "/raters"  # it leaves the answers out itself


@web.middleware
async def keep_raters_blind(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_for_raters = request.app[SITE].is_for_raters
    if request.path == "/" and (is_for_raters or request.query.keys() & {"rater", "case"}):
        raise web.HTTPFound(request.rel_url.with_path("/label").with_query(request.query))
    if request.path in _BLIND or (is_for_raters and request.path == _BLIND_IN_PART):
        return await handler(request)
    is_a_screen = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
    if is_for_raters and await asyncio.to_thread(is_kept_blind, request):
        why = Words(request.app[REVIEW].language)("review.closed.why")
        response = notice(request, "closed") if is_a_screen else web.Response(text=why)
        response.set_status(403)
        return response
    if not is_for_raters and is_a_screen and _cookie(request, "midway") in request.cookies:
        return notice(request, "midway", cookie=_cookie(request, "midway"))
    return await handler(request)


def is_kept_blind(request: web.Request) -> bool:
    if not request.app[SITE].is_for_raters:
        return False
    try:
        with request.app[REVIEW].open() as review:
            return not review.has_finished(rater_at_hand(request))
    except Unready:
        return True


def named_rater(request: web.Request) -> str | None:
    """Return who labels. That is never taken from a cookie, since raters may share a browser."""
    return request.query.get("rater", "").strip() or request.app[SITE].rater


def rater_at_hand(request: web.Request) -> str | None:
    """Return who is looking: the rater of `--rater`, the one in the address, or the last in this browser."""
    remembered = unquote(request.cookies.get(_cookie(request, "rater"), ""))
    return request.app[SITE].rater or request.query.get("rater", "").strip() or remembered or None


def remember_rater(
    request: web.Request, response: web.Response, rater: str, *, is_midway: bool | None = None
) -> None:
    response.set_cookie(_cookie(request, "rater"), quote(rater, safe=""), samesite="Lax")
    if is_midway:
        response.set_cookie(_cookie(request, "midway"), "1", samesite="Lax")
    elif is_midway is not None:
        response.del_cookie(_cookie(request, "midway"))


def _cookie(request: web.Request, name: str) -> str:
    """Name a cookie for this server alone. A browser shares cookies among ports, and keeps them past it."""
    site = request.app[SITE]
    own = digest(request.host, str(site.suite_file.absolute()), site.rater, site.is_for_raters)
    return f"shinpan-{name}-{own[-12:]}"


def notice(request: web.Request, kind: str, **content: object) -> web.Response:
    """Return a page with a few words in place of a screen."""
    screens = {} if request.app[SITE].is_for_raters else SCREENS
    say, scripts = Words(request.app[REVIEW].language), ["review_notice.js"]
    content |= {"kind": kind, "rater": rater_at_hand(request)}
    return html(page_parts("review_notice.html", say, scripts, ["review.css"], screens=screens, **content))


def unready_notice(request: web.Request, error: Unready) -> web.Response:
    # The reason may name a system, so a rater is not given it.
    reason = None if request.app[SITE].is_for_raters else str(error)
    return notice(request, "unready", command=request.app[REVIEW].run_command(), reason=reason)
