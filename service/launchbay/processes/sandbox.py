"""Confines the calling process for good: Landlock for files, seccomp for the network, no capabilities.

A process must call `confine` before it starts any thread.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

Instruction = tuple[int, int, int, int]  # of a seccomp filter

_libc = ctypes.CDLL(None, use_errno=True)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS_BY_VERSION = {1: (1 << 13) - 1, 2: (1 << 14) - 1}
_ALL_RIGHTS = (1 << 15) - 1
_SCOPE_SOCKETS_AND_SIGNALS = 3

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
LOAD, JUMP_EQUAL, _JUMP_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES
_X32_CALLS, _IO_URING_SETUP = 0x40000000, 425
# By machine: the audit architecture, and the numbers of socket, connect and ptrace.
_CALLS = {"x86_64": (0xC000003E, 41, 42, 101), "aarch64": (0xC00000B7, 198, 203, 117)}


def landlock_version() -> int:
    """The kernel's Landlock ABI version, or 0 where it has none."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, 0, 1)))


def why_no_landlock() -> str | None:
    if landlock_version():
        return None
    if ctypes.get_errno() == errno.EOPNOTSUPP:
        return 'this kernel has Landlock switched off (add "landlock" to its boot parameter "lsm")'
    return (
        "Landlock is missing here, as it is before Linux 5.13, on RHEL before 9.6, under gVisor, "
        "and in a container whose seccomp profile refuses it"
    )


def confine(read: Iterable[str | Path], write: Iterable[str | Path] = (), *, local_sockets: bool = False) -> None:
    """Allow only reading below `read`, and anything below `write`. Paths that do not exist are skipped.

    `local_sockets` leaves Unix sockets and tracing of its own children to a process that runs under a debugging tool.
    """
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _restrict_files(read, write)
    _restrict_calls(local_sockets)
    _check(_libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot confine the process: {os.strerror(ctypes.get_errno())}")
    return result


def _restrict_files(read: Iterable[str | Path], write: Iterable[str | Path]) -> None:
    version = landlock_version()
    handled = _RIGHTS_BY_VERSION.get(version, _ALL_RIGHTS)
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = _check(_libc.syscall(_CREATE_RULESET, attributes, len(attributes), 0))
    for paths, rights in ((read, _EXECUTE | _READ_FILE | _READ_DIR), (write, handled)):
        for path in filter(os.path.exists, paths):
            # It stays open: a rule holds for one inode, and 9p and procfs make a new one for a file that nothing holds.
            fd = os.open(path, os.O_PATH)
            os.set_inheritable(fd, True)
            allowed = rights if os.path.isdir(path) else rights & _FILE_RIGHTS
            _check(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, fd), 0))
    _check(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _restrict_calls(local_sockets: bool) -> None:
    architecture, open_socket, connect, ptrace = _CALLS[platform.machine()]
    refuse = (RETURN, 0, 0, REFUSE)
    program = [(LOAD, 0, 0, 4), (JUMP_EQUAL, 1, 0, architecture), refuse]
    program += [(LOAD, 0, 0, 0), (_JUMP_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in (_IO_URING_SETUP,) if local_sockets else (_IO_URING_SETUP, connect, ptrace):
        program += [(JUMP_EQUAL, 0, 1, call), refuse]
    # The CUDA driver listens on a Unix socket of its own, so that family alone can still be opened.
    program += [(JUMP_EQUAL, 0, 3, open_socket), (LOAD, 0, 0, 16), (JUMP_EQUAL, 1, 0, socket.AF_UNIX), refuse]
    add_filter([*program, (RETURN, 0, 0, ALLOW)])


def add_filter(program: list[Instruction]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    _check(_libc.prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0))
