"""The asynchronous copies that their threads have not yet waited for. Their data is in place from the start."""

import numpy as np

from launchbay.devices.cpu.checks.stamps import SharedAccess
from launchbay.devices.cpu.ptx.syntax import Array

_MOST_COPIES = 512


class PendingCopies:
    def __init__(self, threads: int) -> None:
        self._committed = np.zeros(threads, np.int32)  # how many groups, by thread
        self._copies: list[tuple[SharedAccess, Array]] = []  # with each thread's group

    def __len__(self) -> int:
        return len(self._copies)

    def start(self, access: SharedAccess) -> list[SharedAccess]:
        """Returns those that count as finished because there are too many to follow."""
        self._copies.append((access, self._committed[access.threads]))
        return [self._copies.pop(0)[0]] if len(self._copies) > _MOST_COPIES else []

    def commit(self, threads: Array) -> None:
        self._committed[threads] += 1

    def wait(self, threads: Array, groups_left: int) -> list[SharedAccess]:
        """Finish all but the threads' latest groups, and return them. With -1, the open group is finished too."""
        limits = np.zeros_like(self._committed)
        limits[threads] = self._committed[threads] - groups_left
        finished, copies, self._copies = [], self._copies, []
        for access, groups in copies:
            done = groups < limits[access.threads]
            if done.any():
                finished.append(_part(access, done))
            if not done.all():
                self._copies.append((_part(access, ~done), groups[~done]))
        return finished


def _part(access: SharedAccess, chosen: Array) -> SharedAccess:
    if chosen.all():
        return access
    return access._replace(threads=access.threads[chosen], positions=access.positions[chosen])
