"""Where a model's server is, what proves who is calling, and which proxy and certificates apply."""

import base64
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote

import truststore
from yarl import URL

from shinpan.errors import InputError
from shinpan.providers.secrets import SECRET_NAME, is_placeholder
from shinpan.suite.models import Model

# Which proxy a call goes through. Over https a proxy only tunnels; over plain http it reads everything.


def proxy_in_environment(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_for(url: URL, *, with_key: bool) -> str | None:
    """The environment's proxy, unless the call is plain http to this machine. Refuses to show it a key."""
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
    """The proxy's address is never shown, since it may hold a password."""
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


# Where a model's server is, and what proves who is calling.

Headers = dict[str, str]
KeyHeaders = Mapping[str, tuple[str, str]]  # by environment variable: the header, and its value's prefix
BEARER = ("Authorization", "Bearer ")


class NoCredentials(Exception):
    """A request could not be signed."""


@dataclass(frozen=True)
class Endpoint:
    base: URL  # with no user or password
    headers: Headers = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    sign: Callable[[URL, bytes], Headers] | None = None

    def url(self, path: str) -> URL:
        """The URL of an encoded path below the base. The base's query is kept."""
        return self.base.with_path(self.base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)

    def proxy(self) -> str | None:
        """Raises InputError where the proxy could read a key."""
        with_key = self.sign is not None or not all(map(is_placeholder, self.secrets))
        return proxy_for(self.base, with_key=with_key)

    def without_suffix(self, suffix: str) -> "Endpoint":
        """For servers whose address people write both with and without a version."""
        path = self.base.raw_path.rstrip("/").removesuffix(suffix)
        return replace(self, base=self.base.with_path(path, encoded=True, keep_query=True))

    def with_headers(self, headers: Headers) -> "Endpoint":
        return replace(self, headers=self.headers | headers)


def path_part(text: str) -> str:
    return quote(text, safe="")


def find_endpoint(
    model: Model, base_url: str | None, default_url: str, keys: KeyHeaders, *, needs_key: bool = True
) -> Endpoint:
    """The model's own server, which needs no key, or else the provider's."""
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


def url_credentials(url: URL) -> tuple[Headers, list[str]]:
    secrets = [value for name, value in url.query.items() if SECRET_NAME.search(name)]
    if not (url.user or url.password):
        return {}, secrets
    basic = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
    return {"Authorization": f"Basic {basic}"}, [*secrets, basic, url.password or url.user or ""]


# Whose certificates are trusted: the operating system's, and those that the usual variables name.

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")


def trusted_certificates() -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable in filter(os.environ.get, _CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[variable])
        except OSError as error:
            raise InputError(f"{variable} does not name a file of certificates: {error}") from error
    return context
