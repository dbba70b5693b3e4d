"""Where a server is, and the proxy that leads to it."""

import ipaddress
from base64 import b64encode
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from launchbay.protocol.errors import InvalidRequest

if TYPE_CHECKING:
    from ssl import SSLContext


class HttpProxy(NamedTuple):
    host: str
    port: int
    headers: dict[str, str]


class ServerAddress:
    """`headers` are those that every request has."""

    def __init__(self, url: str, key: str | None, tls: "SSLContext | None") -> None:
        try:
            parts = urlsplit(url.strip())
            self.port = parts.port or (443 if parts.scheme == "https" else 80)
            authority = parts.netloc.encode("idna").decode()
        except ValueError as error:
            raise InvalidRequest(f"the URL is malformed: {error}") from None
        if "@" in authority or parts.query:
            raise InvalidRequest("the URL has a user name or a query. Give the API key as `key` or LAUNCHBAY_KEY.")
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in authority:
            raise InvalidRequest(f'the URL "{url}" is not of the form http://host:8000 or https://host.')
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequest("the API key has a character that is not printable ASCII.")
        self.host = parts.hostname.encode("idna").decode()
        self.prefix = quote(parts.path.rstrip("/"), safe="/%")
        self.url = f"{parts.scheme}://{authority}{self.prefix}"
        self.headers = {"Host": authority} | ({"Authorization": f"Bearer {key}"} if key else {})
        self.tls = (tls or _system_trust()) if parts.scheme == "https" else None
        self.proxy = None if _is_this_machine(self.host) else _proxy_for(parts)


def _system_trust() -> "SSLContext":
    import ssl

    return ssl.create_default_context()


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _proxy_for(server: SplitResult) -> HttpProxy | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get(server.scheme) or proxies.get("all")
    if not url or proxy_bypass(server.netloc) or proxy_bypass(server.hostname or ""):
        return None
    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme != "http" or not proxy.hostname:
            raise ValueError
        credentials = b64encode(unquote(proxy.netloc.rpartition("@")[0]).encode()).decode()
        headers = {"Proxy-Authorization": f"Basic {credentials}"} if credentials else {}
        return HttpProxy(proxy.hostname, proxy.port or 80, headers)
    except ValueError:
        raise InvalidRequest(
            f"the proxy in {server.scheme.upper()}_PROXY or ALL_PROXY is not of the form http://host:3128. "
            f"To connect without it, add {server.hostname} to NO_PROXY."
        ) from None
