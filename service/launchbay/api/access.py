"""Who may call the service. Each API key is an owner, and owners share nothing."""

import hashlib
import ipaddress
import re
from collections.abc import Sequence

from launchbay.protocol.errors import Forbidden, Unauthorized

LOCAL_OWNER = "0" * 32
SERVICE_OWNER = "f" * 32  # of the service's own kernels
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
_MEND = "Set LAUNCHBAY_KEYS to serve other machines, pages or a proxy."


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _owner_of(key: bytes) -> str:
    return hashlib.sha256(b"launchbay owner " + key).hexdigest()[:32]


class Access:
    def __init__(self, keys: Sequence[str]) -> None:
        self.owners = frozenset(_owner_of(key.encode()) for key in keys)

    def check_place(self, headers: dict[bytes, bytes]) -> None:
        """Without keys, nothing but this machine's own programs and the service's own page may call."""
        if self.owners:
            return
        host = headers.get(b"host", b"localhost")
        if not _LOOPBACK_HOST.fullmatch(host):
            raise Forbidden(f"a service without keys answers only to localhost, and the Host header differs. {_MEND}")
        if headers.get(b"origin") not in (None, b"http://" + host):
            raise Forbidden(f"a service without keys refuses requests from other sites' pages. {_MEND}")
        if not _FORWARDING.isdisjoint(headers):
            raise Forbidden(f"a service without keys refuses forwarded requests. {_MEND}")

    def owner(self, headers: dict[bytes, bytes]) -> str:
        if not self.owners:
            return LOCAL_OWNER
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("this service needs an API key. Send the header Authorization: Bearer KEY.")
        owner = _owner_of(key.strip())  # comparing hashes tells a caller nothing by its timing
        if owner not in self.owners:
            raise Unauthorized("the API key is not one of this service's.")
        return owner
