"""HTTP to one endpoint: proxies and certificates set up once, bounded replies, and no redirects."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import Cause, Failure, Outcome
from shinpan.providers.endpoint import Endpoint, NoCredentials, trusted_certificates
from shinpan.providers.faults import UNDECODABLE, http_failure
from shinpan.providers.secrets import SECRET_NAME, masked_outcome, masked_text, safe_message

REPLY_LIMIT = 128 * 2**20  # bytes; 20 logprobs take up to 4 kB for each token written
CONNECT_SECONDS = ContextVar("connect_seconds", default=60.0)  # `doctor` waits less

_JSON = {"Content-Type": "application/json"}

T = TypeVar("T")


@dataclass(frozen=True)
class Connection:
    session: aiohttp.ClientSession
    endpoint: Endpoint
    secrets: set[str] = field(repr=False)  # the endpoint's, and the session tokens that signing has used
    is_a_system: bool = False

    def outcome(self, read: Callable[[bytes], Outcome], content: bytes) -> Outcome:
        """Read a model's answer, with no key left in it. A system's text is masked after its checks."""
        outcome = true = read(content)
        if isinstance(outcome, Failure):  # its message is cut short, perhaps in the middle of a key
            outcome = read(masked_text(content.decode(errors="replace"), self.secrets).encode())
        masked = masked_outcome(outcome, self.secrets)
        return replace(masked, text=true.text) if self.is_a_system else masked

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
        except NoCredentials as error:
            return self._failure("bad_key", str(error))
        except (aiohttp.ClientError, OSError) as error:
            return self.failure_of(error)

    def failure_of(self, error: aiohttp.ClientError | OSError) -> Failure:
        """Why no answer came. Each cause has a remedy of its own."""
        proxy, limits = self.endpoint.proxy(), self.session.timeout
        through = f"the proxy {URL(proxy).origin()}" if proxy else ""
        match error:
            case aiohttp.ConnectionTimeoutError():
                where = f"{self.endpoint.base.origin()}{through and f' through {through}'}"
                cause: Cause = "proxy_unreachable" if proxy else "connection"
                return self._failure(cause, f"No connection to {where} within {limits.connect:g} seconds.")
            case TimeoutError():
                return self._failure("timeout", f"No reply within {limits.total:g} seconds.")
            case aiohttp.ClientConnectorCertificateError(certificate_error=reason):
                words = getattr(reason, "verify_message", reason)
                return self._failure(
                    "certificate", f"The certificate of {error.host} is not trusted: {words}"
                )
            case aiohttp.ClientHttpProxyError(status=status):
                cause = "proxy_refused" if status < 500 else "connection"
                said = f"HTTP {status} from {through}, asked for {self.endpoint.base.host}: {error.message}"
                return self._failure(cause, said)
            case aiohttp.ClientConnectorError(host=host, port=port) if proxy and _is_at(proxy, host, port):
                return self._failure("proxy_unreachable", f"No connection to {through}: {error.os_error}")
            case aiohttp.ClientSSLError() if "WRONG_VERSION_NUMBER" in str(error):
                return self._failure("connection", f"{self.endpoint.base.origin()} answers in plain http.")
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


def _is_at(url: str, host: str, port: int | None) -> bool:
    return (URL(url).host, URL(url).port) == (host, port)


@asynccontextmanager
async def open_connection(
    endpoint: Endpoint, timeout: float, *, is_a_system: bool = False
) -> AsyncIterator[Connection]:
    # aiohttp's own `trust_env` reads the environment and ~/.netrc again for every call.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, ssl=endpoint.base.scheme != "https" or trusted_certificates()
        ),
        headers={"User-Agent": "shinpan"},
        proxy=endpoint.proxy(),
        timeout=aiohttp.ClientTimeout(total=timeout, connect=CONNECT_SECONDS.get()),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield Connection(session, endpoint, set(endpoint.secrets), is_a_system)
