"""Which proxy a call goes through. Over https a proxy only tunnels; over plain http it reads everything."""

import ipaddress
import urllib.request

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
    if proxy is None or url.scheme == "https":
        return proxy
    if _is_this_machine(url.host or ""):
        return None
    if with_key:
        raise InputError(
            f"{url.origin()} is plain http, so the proxy in HTTP_PROXY or ALL_PROXY could read the key. "
            f"Use an https address, or add {url.host} to NO_PROXY. If the server needs no key, unset the key."
        )
    return proxy


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
