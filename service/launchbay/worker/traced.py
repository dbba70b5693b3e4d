"""A worker as compute-sanitizer or Nsight Compute starts it: `python -m launchbay.worker.traced SOCKET_FD DEVICE`."""

import os
import select
import socket
import sys
import threading

from launchbay.worker.main import work


def _end_with_the_service(sock: socket.socket) -> None:
    """The tool stands between this process and the fork server, so no signal says that the service has died."""
    poll = select.poll()
    poll.register(sock, select.POLLHUP)
    poll.poll()
    os._exit(1)


if __name__ == "__main__":
    _socket = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_end_with_the_service, args=(_socket,), daemon=True).start()
    work(_socket, sys.argv[2], sandbox=False, guarded=False, busy_poll=False)  # the tool was confined before it started
