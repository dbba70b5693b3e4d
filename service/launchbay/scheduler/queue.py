"""Tickets that wait for a device, served so that each API key gets an equal share of its time."""

from collections import deque
from collections.abc import Iterator

from launchbay.scheduler.ticket import Ticket


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[Ticket]] = {}
        self._used: dict[str, float] = {}
        self._clock = 0.0

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def __iter__(self) -> Iterator[Ticket]:
        return iter([ticket for tickets in self._waiting.values() for ticket in tickets])

    def add(self, ticket: Ticket, *, first: bool = False) -> None:
        tickets = self._waiting.get(ticket.owner)
        if tickets is None:
            tickets = self._waiting[ticket.owner] = deque()
            self._used[ticket.owner] = max(self._used.get(ticket.owner, 0), self._clock)  # being idle earns no credit
        (tickets.appendleft if first else tickets.append)(ticket)

    def remove(self, ticket: Ticket) -> bool:
        tickets = self._waiting.get(ticket.owner)
        if tickets is None or ticket not in tickets:
            return False
        tickets.remove(ticket)
        if not tickets:
            del self._waiting[ticket.owner]
        return True

    def heads(self) -> list[Ticket]:
        """Each owner's oldest ticket, for the owner who has had the least time first."""
        return [self._waiting[owner][0] for owner in sorted(self._waiting, key=self._used.__getitem__)]

    def take(self, ticket: Ticket) -> None:
        self.remove(ticket)
        self._clock = self._used[ticket.owner]

    def charge(self, owner: str, seconds: float) -> None:
        self._used[owner] += seconds
