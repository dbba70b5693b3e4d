"""What a request's headers say."""

import re
from functools import lru_cache

from launchbay.protocol.errors import InvalidRequest

_SINGLE = frozenset((b"host", b"origin", b"authorization", b"content-type"))
_WEIGHT = re.compile(r";\s*q\s*=\s*([01](?:\.\d*)?)")
_LONGEST_HEADER = 4096


def by_name(lines: list[tuple[bytes, bytes]], http_version: str) -> dict[bytes, bytes]:
    """Lines of one name are joined. Where a proxy might have acted on the other one, the request is refused."""
    headers = dict(lines)
    if len(headers) < len(lines):
        headers = {}
        for name, value in lines:
            if name in headers and name in _SINGLE:
                raise InvalidRequest(f"The request has more than one {name.decode().title()} header.")
            headers[name] = headers[name] + b", " + value if name in headers else value
    if b"host" not in headers and http_version != "1.0":
        raise InvalidRequest("The request has no Host header.")
    return headers


def media_type_of(content_type: bytes) -> str:
    return content_type.decode("latin-1").partition(";")[0].strip().lower()


@lru_cache(64)
def preferred(accept: bytes, offered: tuple[str, ...], default: str) -> str:
    """The offered media type of the highest weight. Of equals, the first one that is named, or else `default`."""
    weights = {}
    for entry in accept[:_LONGEST_HEADER].decode("latin-1").lower().split(","):
        weight = _WEIGHT.search(entry)
        weights[entry.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0

    def rank(media_type: str) -> tuple[float, int]:
        if weights.get(media_type):
            return weights[media_type], 2
        ranges = media_type, media_type.partition("/")[0] + "/*", "*/*"
        unmentioned = 1e-4  # the service answers in a form that was not asked for, but not in one that was declined
        return next((weights[each] for each in ranges if each in weights), unmentioned), media_type == default

    return max(offered, key=rank)
