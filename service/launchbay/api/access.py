"""Who may call the service. Each API key is an owner, and owners share nothing."""

import hashlib
import ipaddress
import re
from collections import Counter
from collections.abc import Sequence

from launchbay.api.connection import Body
from launchbay.api.exchange import Exchange
from launchbay.protocol.errors import Busy, Forbidden, Unauthorized

LOCAL_OWNER = "0" * 32
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
_MEND = (
    "To serve other users, machines, pages or a proxy, start the server with LAUNCHBAY_KEYS set, "
    "and give callers a key as LAUNCHBAY_KEY."
)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _owner_of(key: bytes) -> str:
    return hashlib.sha256(b"launchbay owner " + key).hexdigest()[:32]


class Access:
    def __init__(self, keys: Sequence[str], max_queue: int) -> None:
        self.in_progress: Counter[str] = Counter()
        self._max_queue = max_queue
        self._owners = frozenset(_owner_of(key.encode()) for key in keys)

    def check_place(self, body: Body) -> None:
        """Without keys, nothing but the programs of the service's own user, and its own page, may call."""
        if self._owners:
            return
        if not body.connection.from_own_user:
            raise Forbidden(f"a service without keys answers only to the user who started it. {_MEND}")
        headers = body.headers
        host = headers.get(b"host", b"")
        if not _LOOPBACK_HOST.fullmatch(host):
            raise Forbidden(f"a service without keys answers only to localhost, and the Host header differs. {_MEND}")
        if headers.get(b"origin") not in (None, b"http://" + host):
            raise Forbidden(f"a service without keys refuses requests from other sites' pages. {_MEND}")
        if not _FORWARDING.isdisjoint(headers):
            raise Forbidden(f"a service without keys refuses forwarded requests. {_MEND}")

    def _owner(self, headers: dict[bytes, bytes]) -> str:
        if not self._owners:
            return LOCAL_OWNER
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("this service needs an API key. Send the header Authorization: Bearer KEY.")
        owner = _owner_of(key.strip())  # comparing hashes tells a caller nothing by its timing
        if owner not in self._owners:
            raise Unauthorized("the API key is not one of this service's.")
        return owner

    def admit(self, exchange: Exchange) -> None:
        """Check the request's key, and count it among that key's requests until it ends."""
        owner = exchange.owner = self._owner(exchange.headers)
        if self.in_progress[owner] >= self._max_queue:
            raise Busy(f"this key has {self._max_queue} requests in progress, which is the limit. Send fewer at once.")
        self.in_progress[owner] += 1
        exchange.on_close(self._dismiss, owner)

    def _dismiss(self, owner: str) -> None:
        self.in_progress[owner] -= 1
