"""From a judge to its provider. Each provider's module is imported when it is first used."""

import functools
import importlib
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from shinpan.errors import InputError, choices_hint
from shinpan.providers import function
from shinpan.providers.spec import Provider
from shinpan.providers.secrets import public_url, secrets_in_environment
from shinpan.providers.step_downs import STEP_DOWNS, SteppingDown, Steps
from shinpan.suite.models import PROVIDERS, Judge
from shinpan.text import Text

if TYPE_CHECKING:
    from shinpan.providers.endpoint import Endpoint
    from shinpan.providers.wire import Wire


def wire_of(judge: Judge) -> "Wire":
    if judge.provider not in PROVIDERS:
        raise InputError(f"Unknown provider '{judge.provider}'. {choices_hint(judge.provider, PROVIDERS)}")
    if not judge.model_name:
        raise InputError(f"The judge '{judge.model}' names no model. Write it as {judge.provider}:MODEL.")
    wire: Wire = importlib.import_module(f"shinpan.providers.{judge.provider}").WIRE
    return wire


def server_of(judge: Judge) -> str | None:
    """The address that a request names, so that two servers' replies are never stored as one's."""
    url = _base_url(judge)
    return url and public_url(url)


def endpoint_of(judge: Judge) -> "Endpoint":
    return wire_of(judge).endpoint(judge.model_copy(update={"base_url": _base_url(judge)}))


def _base_url(judge: Judge) -> str | None:
    if judge.base_url is not None or judge.provider in ("local", "python"):
        return judge.base_url
    return os.environ.get(wire_of(judge).url_variable)


def secrets_of(judge: Judge) -> frozenset[str]:
    """What a stored reply of this judge may have echoed, as far as this environment knows."""
    from yarl import URL

    from shinpan.providers.endpoint import url_credentials

    secrets = {*secrets_in_environment(), os.environ.get(judge.api_key_env or "", "").strip()}
    with suppress(ValueError):  # a wrong address is reported where it is called
        secrets.update(url_credentials(URL(_base_url(judge) or ""))[1])
    return frozenset(secrets)


def check_ready(judge: Judge) -> None:
    """Raise InputError for an absent key or extra, or a wrong URL. It calls nothing."""
    if judge.provider == "local":
        from shinpan.providers import local

        local.check_ready(judge)
    elif judge.provider == "python":
        function.function_of(judge)
    else:
        endpoint_of(judge).proxy()


def connect(judge: Judge, step_downs: Steps = frozenset()) -> AbstractAsyncContextManager[Provider]:
    """`step_downs` are those of earlier replies from this judge."""
    if judge.provider == "local":
        from shinpan.providers import local

        return local.connect(judge)
    if judge.provider == "python":
        return function.connect(judge, secrets_of(judge))
    return _connect_wire(judge, step_downs)


@asynccontextmanager
async def _connect_wire(judge: Judge, step_downs: Steps) -> AsyncIterator[Provider]:
    from shinpan.providers.connection import open_connection

    wire, endpoint = wire_of(judge), endpoint_of(judge)
    if judge.provider == "anthropic" and judge.temperature is not None:
        step_downs |= {"no_temperature"}  # its API has none, and a user who set one should hear of it
    async with open_connection(endpoint, judge.timeout) as connection:
        read = functools.partial(connection.outcome, wire.read)
        post = functools.partial(connection.call, endpoint.url(wire.path(judge)), read)
        yield SteppingDown(wire.encode, post, step_downs.intersection(STEP_DOWNS))


def describe_step_down(name: str) -> Text:
    return STEP_DOWNS[name].description if name in STEP_DOWNS else Text(name, name)
