"""Which user of this machine holds the other end of a loopback connection."""

import os
import platform
import socket
import struct
import sys
from pathlib import Path
from typing import Any, NamedTuple

Address = tuple[Any, ...]  # a host and a port, as sockets give them
_NETLINK_SOCK_DIAG, _DIAG_BY_FAMILY, _IS_REQUEST = 4, 20, 1
_REQUEST = struct.Struct("=IHH8x BB2xI 2s2s16s16s4x8s")  # nlmsghdr, inet_diag_req_v2 and inet_diag_sockid
_REPLY = struct.Struct("=4xH10x xB2x48x 12xII")  # the message's type, and the socket's state, user and inode
_ANY_STATE, _ANY_COOKIE, _LISTENING = 0xFFFFFFFF, b"\xff" * 8, 10
_UNDER_WSL = "microsoft" in platform.release().lower()


class PeerSocket(NamedTuple):
    uid: int
    inode: int  # 0 once it has been closed, and then its user reads as root


def _family(host: str) -> int:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _packed(host: str) -> bytes:
    return socket.inet_pton(_family(host), host)


def ask_netlink(peer: Address, server: Address) -> PeerSocket | None:
    ends = peer[1].to_bytes(2), server[1].to_bytes(2), _packed(peer[0]), _packed(server[0])
    query = _family(peer[0]), socket.IPPROTO_TCP, _ANY_STATE, *ends, _ANY_COOKIE
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_REQUEST.pack(_REQUEST.size, _DIAG_BY_FAMILY, _IS_REQUEST, *query))
            kind, state, uid, inode = _REPLY.unpack_from(kernel.recv(1024, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    return PeerSocket(uid, inode) if kind == _DIAG_BY_FAMILY and state != _LISTENING else None


def _as_listed(address: Address, table: str) -> str:
    mapped = table == "tcp6" and ":" not in address[0]
    host = _packed(f"::ffff:{address[0]}" if mapped else address[0])
    words = (int.from_bytes(host[start : start + 4], sys.byteorder) for start in range(0, len(host), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


def search_proc(peer: Address, server: Address) -> PeerSocket | None:
    """For kernels without netlink's socket diagnostics. It lists every socket, which takes milliseconds."""
    for table in Path("/proc/net").glob("tcp*"):
        ends = f" {_as_listed(peer, table.name)} {_as_listed(server, table.name)} "
        if row := table.read_text().partition(ends)[2].partition("\n")[0].split():
            return PeerSocket(uid=int(row[4]), inode=int(row[6]))
    return None


def is_own_user(peer: Address, server: Address) -> bool:
    """Root counts too, since it can read the server's memory and files in any case."""
    found = ask_netlink(peer, server) or search_proc(peer, server)
    if found is None:
        return _UNDER_WSL  # with mirrored networking, a Windows program's socket is unknown to Linux
    return found.inode != 0 and found.uid in (os.geteuid(), 0)
