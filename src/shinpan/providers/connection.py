"""HTTP to one endpoint: proxies and certificates set up once, bounded replies, and no redirects."""

import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
from yarl import URL

from shinpan.calls import Cause, Failure, Outcome
from shinpan.errors import InputError
from shinpan.providers.endpoint import Endpoint, NoCredentials
from shinpan.providers.faults import UNDECODABLE, http_failure
from shinpan.providers.secrets import SECRET_NAME, masked_outcome, masked_text, safe_message

REPLY_LIMIT = 128 * 2**20  # bytes; 20 logprobs take up to 4 kB for each token written

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
_JSON = {"Content-Type": "application/json"}

T = TypeVar("T")


@dataclass(frozen=True)
class Connection:
    session: aiohttp.ClientSession
    endpoint: Endpoint
    secrets: set[str] = field(repr=False)  # the endpoint's, and the session tokens that signing has used

    def outcome(self, read: Callable[[bytes], Outcome], content: bytes) -> Outcome:
        """Read a model's answer, with no key left in it."""
        outcome = read(content)
        if isinstance(outcome, Failure):  # its message is cut short, perhaps in the middle of a key
            outcome = read(masked_text(content.decode(errors="replace"), self.secrets).encode())
        return masked_outcome(outcome, self.secrets)

    async def call(
        self, url: URL, read: Callable[[bytes], T], body: bytes | aiohttp.FormData | None = None
    ) -> T | Failure:
        """POST a JSON body or a form, or GET with neither, and read the answer."""
        received: list[bytes] = []
        if failure := await self.stream(url, received.append, body, REPLY_LIMIT):
            return failure
        content = b"".join(received)
        try:
            return read(content)
        except UNDECODABLE:
            return http_failure(200, content, {}, self.secrets)

    async def stream(
        self, url: URL, take: Callable[[bytes], None], body: bytes | aiohttp.FormData | None, limit: float
    ) -> Failure | None:
        """Hand a successful answer to `take` piece by piece."""
        # Never the session's own headers: aiohttp copies those into the CONNECT that a proxy reads.
        headers = self.endpoint.headers | (_JSON if isinstance(body, bytes) else {})
        try:
            if self.endpoint.sign and isinstance(body, bytes):
                signed = self.endpoint.sign(url, body)
                self.secrets.update(value for name, value in signed.items() if SECRET_NAME.search(name))
                headers |= signed
            async with self.session.request(
                "GET" if body is None else "POST", url, data=body, headers=headers, allow_redirects=False
            ) as response:
                return await self._receive(response, take, limit)
        except TimeoutError:
            return self._failure("timeout", f"No reply within {self.session.timeout.total:g} seconds.")
        except NoCredentials as error:
            return self._failure("bad_key", str(error))
        except (aiohttp.ClientError, OSError) as error:
            return self._failure("connection", f"{type(error).__name__}: {error}")

    async def _receive(
        self, response: aiohttp.ClientResponse, take: Callable[[bytes], None], limit: float
    ) -> Failure | None:
        error = bytearray()
        if response.status != 200:
            take, limit = error.extend, REPLY_LIMIT
        size = 0
        while piece := await response.content.readany():
            size += len(piece)
            if size > limit:
                return self._failure("bad_response", f"The reply is larger than {limit / 2**20:g} MiB.")
            take(piece)
        if response.status != 200:
            return http_failure(response.status, bytes(error), response.headers, self.secrets)
        return None

    def _failure(self, cause: Cause, text: str) -> Failure:
        return Failure(cause, safe_message(text, self.secrets))


@asynccontextmanager
async def open_connection(endpoint: Endpoint, timeout: float) -> AsyncIterator[Connection]:
    # aiohttp's own `trust_env` reads the environment and ~/.netrc again for every call.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=endpoint.base.scheme != "https" or _trusted()),
        headers={"User-Agent": "shinpan"},
        proxy=endpoint.proxy(),
        timeout=aiohttp.ClientTimeout(total=timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield Connection(session, endpoint, set(endpoint.secrets))


def _trusted() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for variable in filter(os.environ.get, _CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[variable])
        except OSError as error:
            raise InputError(f"{variable} does not name a file of certificates: {error}") from error
    return context
