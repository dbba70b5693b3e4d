"""For a confined process that runs untrusted host code: refuses what Landlock does not govern on every kernel.

That is signals and limits for other processes, leaving the process group, changing files' modes and times, sockets of
any kind, and the kernel's shared objects. It relies on `confine`, which refuses the calls of other architectures.
"""

import fcntl
import os
import platform

from launchbay.processes.sandbox import ALLOW, JUMP_EQUAL, LOAD, REFUSE, RETURN, Instruction, add_filter

_AND = 0x54
_SET_OWNER_EX = 15
# Each call's numbers on x86_64 and on aarch64.
# fmt: off
_REFUSED = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "setsid": (112, 157), "setpgid": (109, 154),
    "setpriority": (141, 140), "ioprio_set": (251, 30), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "unshare": (272, 97),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
    "file_setattr": (469, 469), "truncate": (76, 45), "fallocate": (285, 47), "ioctl": (16, 29),
    "open": (2, None), "openat2": (437, 437), "socket": (41, 198), "socketpair": (53, 199),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190), "semop": (65, 193),
    "semtimedop": (220, 192), "semctl": (66, 191), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188),
    "msgctl": (71, 187), "mq_open": (240, 180), "mq_unlink": (241, 181), "memfd_create": (319, 279),
    "memfd_secret": (447, 447), "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
}
# fmt: on
_PRLIMIT, _FCNTL, _OPENAT = (302, 261), (72, 25), (257, 56)


def _refuse_if(call: int, argument: int, mask: int, value: int, *, equal: bool = True) -> list[Instruction]:
    test = [(LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask), (JUMP_EQUAL, int(not equal), int(equal), value)]
    return [(LOAD, 0, 0, 0), (JUMP_EQUAL, 0, 4, call), *test, (RETURN, 0, 0, REFUSE)]


def isolate() -> None:
    machine = ("x86_64", "aarch64").index(platform.machine())
    program: list[Instruction] = [(LOAD, 0, 0, 0)]
    for numbers in _REFUSED.values():
        if (call := numbers[machine]) is not None:
            program += [(JUMP_EQUAL, 0, 1, call), (RETURN, 0, 0, REFUSE)]
    everything = 0xFFFFFFFF
    program += _refuse_if(_PRLIMIT[machine], 0, everything, 0, equal=False)  # of another process
    for command in (fcntl.F_SETOWN, _SET_OWNER_EX, fcntl.F_SETLEASE):  # these signal or stall another process
        program += _refuse_if(_FCNTL[machine], 1, everything, command)
    program += _refuse_if(_OPENAT[machine], 2, os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC)  # empties a file that it may read
    add_filter([*program, (RETURN, 0, 0, ALLOW)])
