"""A `url` system: an HTTP endpoint that each case is posted to."""

import os
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from yarl import URL

from shinpan.calls import SYSTEM_FAILED, Cause, Failure, digest
from shinpan.cases import Case, case_mapping
from shinpan.errors import InputError
from shinpan.providers.endpoint import Endpoint, url_credentials
from shinpan.providers.faults import http_failure
from shinpan.providers.secrets import is_placeholder, public_url, secrets_in_environment
from shinpan.suite.systems import UrlSystem
from shinpan.systems.answers import (
    ANSWER_LIMIT,
    TOO_LARGE,
    Answered,
    AnswerReader,
    CodeProvider,
    SystemFailed,
    timed_out,
)
from shinpan.systems.code import code_system
from shinpan.systems.system import System, Workspace
from shinpan.systems.templates import template_of

if TYPE_CHECKING:
    from shinpan.providers.connection import Connection

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NEVER_SECRET = ("content-type", "accept", "accept-language", "user-agent")
_JUST_THE_MESSAGES = re.compile(r"\{\{\s*messages\s*\}\}")
# Any other status is the system's failure at once, and one from 500 up is so if it lasts.
_CAUSES: dict[int, Cause] = {401: "bad_key", 407: "proxy_refused", 408: "server_error", 429: "rate_limited"}


def bind(name: str, keys: UrlSystem, workspace: Workspace, measures: Collection[str]) -> System:
    place, reader = f"systems.{name}", AnswerReader(name, keys, measures)

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        from shinpan.providers.connection import open_connection  # aiohttp is slow to import

        endpoint = _endpoint(keys, place)
        async with open_connection(endpoint, keys.timeout) as connection:
            secrets = (*endpoint.secrets, *secrets_in_environment())
            yield CodeProvider(partial(_post, connection, keys, reader), secrets)

    def check_ready() -> None:
        _endpoint(keys, place).proxy()

    address = _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), keys.url)
    return code_system(
        name,
        keys.changed(version=keys.version and f"{keys.version} {digest(keys.headers)}"),
        workspace,
        identity=f"url:{digest(public_url(address))}",
        connect=connect,
        sent=case_mapping if keys.body is None else _body(keys.body, f"`{place}.body`", workspace),
        retries=keys.retries,
        check_ready=check_ready,
    )


def _body(written: object, place: str, workspace: Workspace) -> Callable[[Case], object]:
    """Each string is filled in by itself, so that no case can break the JSON around it."""
    if isinstance(written, str) and _JUST_THE_MESSAGES.fullmatch(written):
        return lambda case: case.messages or [{"role": "user", "content": case.input}]
    if isinstance(written, str):
        return template_of(written + "\n", place, workspace.folder)  # Jinja drops one last newline
    if isinstance(written, Mapping):
        members = {str(key): _body(each, place, workspace) for key, each in written.items()}
        return lambda case: {key: fill(case) for key, fill in members.items()}
    if isinstance(written, list | tuple):
        items = [_body(each, place, workspace) for each in written]
        return lambda case: [fill(case) for fill in items]
    return lambda case: written


def _endpoint(keys: UrlSystem, place: str) -> Endpoint:
    try:
        url = URL(_expanded(keys.url, f"{place}.url").strip())
        usable = url.scheme in ("http", "https") and url.host and url.port
    except InputError:
        raise
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"`{place}.url` is not a web address. Write it in full, as in http://127.0.0.1:8000/chat."
        )
    headers, secrets = url_credentials(url)
    for name, written in keys.headers.items():
        value = headers[name] = _expanded(written, f"{place}.headers.{name}").strip()
        if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
            raise InputError(
                f"`{place}.headers.{name}` holds a character that no header may have. Remove it."
            )
        if value and name.lower() not in _NEVER_SECRET:
            secrets += [
                value,
                value.split()[-1],
                *(os.environ[each].strip() for each in _VARIABLE.findall(written)),
            ]
    return Endpoint(url.with_user(None), headers, tuple(secrets))


def _secrets_in(written: str, url: URL) -> list[str]:
    """Return what variables put in the path or the query. A server may repeat either in an error."""
    values = [os.environ[name].strip() for name in _VARIABLE.findall(written)]
    parts = [part for part in (*url.parts, *url.query.values()) if values and part not in written]
    given = [value for value in values if value in url.path_qs or value in url.query.values()]
    return [each for each in (*given, *parts) if not is_placeholder(each)]


def _expanded(text: str, place: str) -> str:
    for variable in _VARIABLE.findall(text):
        if not os.environ.get(variable, "").strip():
            raise InputError(
                f"`{place}` names the environment variable {variable}, which is not set. Set it."
            )
    return _VARIABLE.sub(lambda found: os.environ[found[1]].strip(), text)


async def _post(
    connection: "Connection", keys: UrlSystem, reader: AnswerReader, body: bytes
) -> Answered | Failure:
    from aiohttp import ClientError

    endpoint, started, content = connection.endpoint, time.perf_counter(), bytearray()
    headers = {"content-type": "application/json"} | {
        name.lower(): value for name, value in endpoint.headers.items()
    }
    try:
        async with connection.session.post(
            endpoint.base, data=body, headers=headers, allow_redirects=False
        ) as response:
            while piece := await response.content.readany():
                content += piece
                if len(content) > ANSWER_LIMIT:
                    raise SystemFailed(TOO_LARGE)
    except (ClientError, OSError) as error:
        if (failure := connection.failure_of(error)).cause == "timeout":
            raise timed_out(keys.timeout) from None
        return failure
    seconds = time.perf_counter() - started
    if response.status // 100 != 2:
        secrets = (*connection.secrets, *_secrets_in(keys.url, endpoint.base))
        failure = http_failure(response.status, bytes(content), response.headers, secrets)
        cause = _CAUSES.get(response.status, "server_error" if response.status >= 500 else SYSTEM_FAILED)
        said = failure.message.replace("`base_url`", "`url`")
        return replace(failure, cause=cause, message=said, seconds=seconds)
    try:
        text = content.decode(response.charset or "utf-8-sig", errors="replace")
    except LookupError as error:
        raise SystemFailed(f"Its answer cannot be read: {error}") from None
    return Answered(reader.of_text(text), seconds)
