"""`view`, and the page of `review`: the local app."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from shinpan.web import server
from shinpan.web.site import Site


def view(site: Site, port: int, ready: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `ready` is given the app's address."""
    _ = site.suite  # a suite that is wrong is refused here, and not on the first page
    with suppress(KeyboardInterrupt):
        asyncio.run(server.serve(site, port, ready))
