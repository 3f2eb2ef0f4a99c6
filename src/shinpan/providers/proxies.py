"""Which proxy a call goes through. Over https a proxy only tunnels; over plain http it reads everything."""

import ipaddress
import urllib.request
from contextlib import suppress

from yarl import URL

from shinpan.errors import InputError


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
