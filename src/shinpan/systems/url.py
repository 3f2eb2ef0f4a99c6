"""A `url` system: an HTTP endpoint that each case is posted to."""

import hashlib
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from yarl import URL

from shinpan.calls import SYSTEM_FAILED, Cause, Failure, digest
from shinpan.cases import Case, case_mapping
from shinpan.data.formats.cells import json_text
from shinpan.errors import InputError
from shinpan.nested_cells import texts_in
from shinpan.providers.endpoint import Endpoint, url_credentials
from shinpan.providers.faults import http_failure
from shinpan.providers.secrets import SECRET_NAME, is_placeholder, public_url, secrets_in_environment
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
from shinpan.systems.templates import refuse_placeholders, refuse_the_same_request, value_of

if TYPE_CHECKING:
    from shinpan.providers.connection import Connection

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_FIELD = re.compile(
    rf"{SECRET_NAME.pattern}|auth(?!or$)|cookie|jwt|passwd|^(code|sig|pwd?|pass)$", re.IGNORECASE
)
# A model's provider says these, through a gateway. "Insufficient funds" may be the application's own fault.
_OF_A_PROVIDER = re.compile(
    r"budget.{0,10}exceeded|ExceededBudget|insufficient_quota|location is not supp", re.IGNORECASE
)
# Any other status is the system's failure at once, and one from 500 up is so if it lasts.
_CAUSES: dict[int, Cause] = {401: "bad_key", 407: "proxy_refused", 408: "server_error", 429: "rate_limited"}


def bind(name: str, keys: UrlSystem, workspace: Workspace, reader: AnswerReader) -> System:
    place = f"systems.{name}"

    @asynccontextmanager
    async def connect() -> AsyncIterator[CodeProvider]:
        from shinpan.providers.connection import open_connection  # aiohttp is slow to import

        endpoint = _endpoint(keys, place)
        async with open_connection(endpoint, keys.timeout) as connection:
            secrets = (*endpoint.secrets, *secrets_in_environment())
            yield CodeProvider(partial(_post, connection, keys, reader), secrets)

    def check_ready() -> None:
        _endpoint(keys, place).proxy()

    for key, written in {
        "url": keys.url,
        **{f"headers.{each}": text for each, text in keys.headers.items()},
    }.items():
        refuse_placeholders(written, f"`{place}.{key}`")
    if keys.body is not None:
        refuse_the_same_request(texts_in(keys.body), f"`{place}.body`")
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
        made_from=_whole_request(keys) if keys.version or keys.files else "",
    )


def _whole_request(keys: UrlSystem) -> str:
    """Hash the address and the headers as they are sent, since a token may choose the application.

    The hash is slow, so that a store gives no way to guess a weak password.
    """
    written = json_text([keys.url, keys.headers])
    sent = _VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip(), written)
    return hashlib.pbkdf2_hmac("sha256", sent.encode(errors="replace"), b"shinpan", 200_000).hex()


def _body(written: object, place: str, workspace: Workspace) -> Callable[[Case], object]:
    """Each string is filled in by itself, so that no case can break the JSON around it."""
    if isinstance(written, str):
        return value_of(written, place, workspace.folder)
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
    headers, _ = url_credentials(url)
    for name, written in keys.headers.items():
        value = headers[name] = _expanded(written, f"{place}.headers.{name}").strip()
        if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
            raise InputError(
                f"`{place}.headers.{name}` holds a character that no header may have. Remove it."
            )
    return Endpoint(url.with_user(None), headers, tuple(secrets_of_url(keys)))


def secrets_of_url(keys: UrlSystem) -> list[str]:
    """Return what a server must not be seen to repeat: variables' values, and fields named as secrets.

    A header that is written out under any other name, such as a tenant's, is no secret.
    """
    filled = partial(_VARIABLE.sub, lambda found: os.environ.get(found[1], "").strip())
    fields = [(name, filled(written).strip()) for name, written in keys.headers.items()]
    secrets = [filled(found[0]) for text in keys.headers.values() for found in _VARIABLE.finditer(text)]
    with suppress(ValueError):  # a wrong address is reported where it is called
        url = URL(filled(keys.url).strip())
        fields += url.query.items()
        secrets += url_credentials(url)[1]
        values = (filled(found[0]) for found in _VARIABLE.finditer(keys.url))
        secrets += [
            each
            for each in values
            if each not in f"{url.scheme}://{url.host}:{url.port}/" and "://" not in each
        ]
        parts = (part for part in (*url.parts, *url.query.values()) if part not in keys.url)
        secrets += [part for part in parts if not is_placeholder(part)]
    for value in (value for name, value in fields if value and _SECRET_FIELD.search(name)):
        cookies = (each.partition("=")[2] for each in value.split(";"))
        secrets += [value, value.split()[-1], *(each for each in cookies if not is_placeholder(each))]
    return list(filter(None, secrets))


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
        secrets = (*connection.secrets, *secrets_in_environment())
        failure = http_failure(response.status, bytes(content), response.headers, secrets)
        cause = _CAUSES.get(response.status, "server_error" if response.status >= 500 else SYSTEM_FAILED)
        if failure.cause in ("quota", "account") and _OF_A_PROVIDER.search(failure.message):
            cause = failure.cause
        said = failure.message.replace("`base_url`", "`url`")
        return replace(failure, cause=cause, message=said, seconds=seconds)
    is_json = response.content_type.endswith("json")
    return Answered(reader.of_bytes(bytes(content), response.charset, is_json=is_json), seconds)
