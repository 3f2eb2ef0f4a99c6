"""Reaching a server: its address and key, proxies and certificates, and calls that follow no redirect."""

import ipaddress
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

import truststore
from msgspec import structs
from yarl import URL

from shinpan.calls import Cause, Failure, Outcome
from shinpan.errors import InputError
from shinpan.providers.faults import UNDECODABLE, http_failure
from shinpan.providers.secrets import (
    SECRET_NAME,
    is_placeholder,
    masked_outcome,
    masked_text,
    safe_message,
    url_credentials,
)
from shinpan.suite.models import Model

if TYPE_CHECKING:
    import aiohttp


Headers = dict[str, str]
_KeyHeaders = Mapping[str, tuple[str, str]]  # by environment variable: the header, and its value's prefix
BEARER = ("Authorization", "Bearer ")

REPLY_LIMIT = 128 * 2**20  # bytes; 20 logprobs take up to 4 kB for each token written
CONNECT_SECONDS = ContextVar("connect_seconds", default=60.0)  # `doctor` waits less

_JSON = {"Content-Type": "application/json"}

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")

T = TypeVar("T")


class NoCredentials(Exception):
    """A request could not be signed."""


@dataclass(frozen=True)
class Endpoint:
    base: URL  # with no user or password
    headers: Headers = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    sign: Callable[[URL, bytes], Headers] | None = None

    def at(self, path: str) -> "Endpoint":
        """Return the same endpoint with another encoded path as its base. The query is kept."""
        return replace(self, base=self.base.with_path(path, encoded=True, keep_query=True))

    def below(self, path: str) -> "Endpoint":
        return self.at(self.base.raw_path.rstrip("/") + path)

    def url(self, path: str) -> URL:
        return self.below(path).base

    def proxy(self) -> str | None:
        """Return the proxy to use. Raise InputError where it could read a key."""
        with_key = self.sign is not None or not all(map(is_placeholder, self.secrets))
        return proxy_for(self.base, with_key=with_key)

    def without_suffix(self, suffix: str) -> "Endpoint":
        """Drop an ending, such as /v1, that people write in some addresses and not in others."""
        return self.at(self.base.raw_path.rstrip("/").removesuffix(suffix))

    def with_headers(self, headers: Headers) -> "Endpoint":
        return replace(self, headers=self.headers | headers)


def path_part(text: str) -> str:
    return quote(text, safe="")


def find_endpoint(
    model: Model, base_url: str | None, default_url: str, keys: _KeyHeaders, *, needs_key: bool = True
) -> Endpoint:
    """Return the server at `base_url`, which needs no key, or else the provider's own service."""
    url = _checked_url(model, default_url if base_url is None else base_url)
    if model.api_key_env:
        keys = {model.api_key_env: next(iter(keys.values()))}
    headers, secrets = url_credentials(url)
    variable = next((name for name in keys if os.environ.get(name, "").strip()), None)
    if variable:
        (header, prefix), key = keys[variable], _checked_key(variable)
        headers, secrets = {header: prefix + key} | headers, [key, *secrets]
    elif model.api_key_env:
        # The name is not shown: people paste the key itself here.
        raise InputError(
            f"The `api_key_env` of the {model.role} {model.model} names no environment variable that is set. "
            "It takes the name of a variable, not a key."
        )
    elif needs_key and base_url is None:
        raise InputError(
            f"The {model.role} {model.model} needs an API key. Set {' or '.join(keys)}, "
            f"or give the {model.role} a `base_url` for a server of your own."
        )
    return Endpoint(url.with_user(None), headers, tuple(secrets))


def _checked_url(model: Model, text: str) -> URL:
    try:
        url = URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        usable = False
    if not usable:
        fault = "not a web address" if text.strip() else "empty"
        raise InputError(
            f"The `base_url` of the {model.role} {model.model} is {fault}. "
            "Write it in full, as in http://127.0.0.1:8000/v1."
        )
    return url


def _checked_key(variable: str) -> str:
    key = os.environ[variable].strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} holds a character that no key has. Copy it again.")
    return key


@dataclass(frozen=True)
class Connection:
    """A session with one endpoint. A fault comes back as a Failure, with no secret in it."""

    session: "aiohttp.ClientSession"
    endpoint: Endpoint
    secrets: set[str] = field(repr=False)  # the endpoint's, and the session tokens that signing has used
    is_a_system: bool = False

    def outcome(self, read: Callable[[bytes], Outcome], content: bytes) -> Outcome:
        """Read a model's answer, with no key left in it. A system's text is masked after its checks."""
        outcome = unmasked = read(content)
        if isinstance(outcome, Failure):  # its message is cut short, perhaps in the middle of a key
            outcome = read(masked_text(content.decode(errors="replace"), self.secrets).encode())
        masked = masked_outcome(outcome, self.secrets)
        return structs.replace(masked, text=unmasked.text) if self.is_a_system else masked

    async def call(
        self, url: URL, read: Callable[[bytes], T], body: "bytes | aiohttp.FormData | None" = None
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
        self, url: URL, take: Callable[[bytes], None], body: "bytes | aiohttp.FormData | None", limit: float
    ) -> Failure | None:
        """Hand a successful answer to `take` piece by piece."""
        import aiohttp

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

    def failure_of(self, error: "aiohttp.ClientError | OSError") -> Failure:
        """Say why no answer came. Each cause has a remedy of its own."""
        import aiohttp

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
        self, response: "aiohttp.ClientResponse", take: Callable[[bytes], None], limit: float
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
    import aiohttp  # it is slow to import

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


def proxy_in_environment(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_for(url: URL, *, with_key: bool) -> str | None:
    """Return the environment's proxy, unless the call is plain http to this machine.

    Over https a proxy only tunnels. Over plain http it reads everything, so a key is refused there.
    """
    proxy = proxy_in_environment(url)
    if proxy is None or (url.scheme == "http" and _is_this_machine(url.host or "")):
        return None
    _check_is_http(proxy, url)
    if with_key and url.scheme == "http":
        raise InputError(
            f"{url.origin()} is plain http, so the proxy in HTTP_PROXY or ALL_PROXY could read the key. "
            f"Use an https address, or add {url.host} to NO_PROXY. If the server needs no key, unset the key."
        )
    return proxy


def _check_is_http(proxy: str, url: URL) -> None:
    """Refuse any other kind of proxy, without showing its address, which may hold a password."""
    variables, scheme = f"{url.scheme.upper()}_PROXY or ALL_PROXY", proxy.partition("://")[0].lower()
    remedy = f"Name an http proxy, as in http://127.0.0.1:3128, or add {url.host} to NO_PROXY."
    if scheme.startswith("socks"):
        raise InputError(f"The proxy in {variables} is a SOCKS proxy, which shinpan cannot use. {remedy}")
    with suppress(ValueError):
        if scheme in ("http", "https") and URL(proxy).host and URL(proxy).port:
            return
    raise InputError(f"The proxy in {variables} is not a web address. {remedy}")


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def trusted_certificates() -> ssl.SSLContext:
    """Trust the operating system's certificates, and those that the usual variables name."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable in filter(os.environ.get, _CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[variable])
        except OSError as error:
            raise InputError(f"{variable} does not name a file of certificates: {error}") from error
    return context
