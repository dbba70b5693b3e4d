"""The worker's side of its conversation with the scheduler."""

import os
import socket
from collections import deque
from typing import Literal

from launchbay.processes.channel import ChildChannel
from launchbay.processes.polling import SocketPoller
from launchbay.protocol.errors import from_problem
from launchbay.worker import messages


class Link:
    def __init__(self, sock: socket.socket, *, busy_poll: bool) -> None:
        self._poller = SocketPoller(sock) if busy_poll else None
        self._channel = ChildChannel[messages.ToWorker](sock, messages.ToWorker)
        self._deferred: deque[messages.ToWorker] = deque()
        self.send = self._channel.send
        self._channel.receive()
        self.status_fd = self._channel.fds.popleft()

    def receive(self) -> messages.ToWorker:
        if self._deferred:
            return self._deferred.popleft()
        if self._poller is not None and self._channel.drained:
            self._poller.wait()
        return self._channel.receive()

    def _ask(self, need: messages.Need) -> messages.Image | messages.Memory:
        self.send(need)
        while True:
            answer = self._channel.receive()
            if isinstance(answer, messages.Refusal):
                raise from_problem(answer.problem)
            if isinstance(answer, messages.Image | messages.Memory):
                return answer
            self._deferred.append(answer)

    def image(self, id: str, kind: Literal["image", "tools"] = "image") -> bytes:
        answer = self._ask(messages.Need(kind, id))
        assert isinstance(answer, messages.Image)
        return answer.data

    def memory(self, kind: Literal["segment", "buffer"], id: str | int) -> tuple[int, messages.Memory]:
        """A file descriptor, which the caller must close, and where in it the bytes are."""
        answer = self._ask(messages.Need(kind, id))
        assert isinstance(answer, messages.Memory)
        fd = self._channel.fds.popleft()
        os.set_inheritable(fd, False)
        return fd, answer
