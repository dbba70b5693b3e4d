"""Typed messages over a Unix socket: a length, then MessagePack. File descriptors may ride along."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
_LENGTH_BYTES = 4
_READ_BYTES = 1 << 16
_encoder = msgspec.msgpack.Encoder()


def _frame(message: object) -> bytearray:
    frame = bytearray(_LENGTH_BYTES)
    _encoder.encode_into(message, frame, _LENGTH_BYTES)
    frame[:_LENGTH_BYTES] = (len(frame) - _LENGTH_BYTES).to_bytes(_LENGTH_BYTES, "little")
    return frame


def _unframe(pending: bytearray) -> bytearray | None:
    """Take the first message's bytes out of `pending`, if all of them have come."""
    end = _LENGTH_BYTES + int.from_bytes(pending[:_LENGTH_BYTES], "little")
    if len(pending) < end:
        return None
    payload = pending[_LENGTH_BYTES:end]
    del pending[:end]
    return payload


class ChildChannel(Generic[T]):
    """The child's end, which blocks. `incoming` is the type of the messages that it receives."""

    def __init__(self, sock: socket.socket, incoming: Any) -> None:
        self.socket = sock
        self.fds: deque[int] = deque()  # received and not yet taken, oldest first
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._pending = bytearray()

    def send(self, message: object) -> None:
        self.socket.sendall(_frame(message))

    @property
    def drained(self) -> bool:
        """Nothing has been read that `receive` has not returned."""
        return not self._pending

    def receive(self) -> T:
        """The next message. Raises EOFError once the parent has closed its end."""
        while not self._pending or (payload := _unframe(self._pending)) is None:
            data, fds, _, _ = socket.recv_fds(self.socket, _READ_BYTES, 8)
            if not data:
                raise EOFError
            self._pending += data
            self.fds.extend(fds)
        message: T = self._decode(payload)
        return message


class ParentChannel(Generic[T]):
    """The event loop's end. `on_close` is called once if the child goes away or sends nonsense."""

    def __init__(
        self, sock: socket.socket, incoming: Any, on_message: Callable[[T], None], on_close: Callable[[], None]
    ) -> None:
        sock.setblocking(False)
        self.closed = False
        self.most_bytes = 1 << 32  # of one message from the child
        self._socket = sock
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._on_message = on_message
        self._on_close = on_close
        self._pending = bytearray()
        self._unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._waiting_to_write = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(sock.fileno(), self._read)

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        """Queue a message. It takes copies of `fds`, whose numbers may stand for other files before it has left."""
        if not self.closed:
            self._unsent.append((memoryview(_frame(message)), fds and list(map(os.dup, fds))))
            self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._discard_unsent()

    def _discard_unsent(self) -> None:
        while self._unsent:
            for fd in self._unsent.pop()[1]:
                os.close(fd)

    def _write(self) -> None:
        while self._unsent:
            data, fds = self._unsent[0]
            try:
                sent = socket.send_fds(self._socket, [data], fds) if fds else self._socket.send(data)
            except BlockingIOError:
                self._waiting_to_write = True
                self._loop.add_writer(self._socket.fileno(), self._write)
                return
            except OSError:  # the child is gone, which _read will report
                self._discard_unsent()
                break
            for fd in fds:
                os.close(fd)
            if sent == len(data):
                self._unsent.popleft()
            else:
                self._unsent[0] = (data[sent:], ())
        if self._waiting_to_write:
            self._waiting_to_write = False
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            return self._lose()
        self._pending += data
        if len(self._pending) > self.most_bytes:
            return self._lose()
        while self._pending and not self.closed and (payload := _unframe(self._pending)) is not None:
            try:
                message = self._decode(payload)
            except msgspec.DecodeError:
                return self._lose()
            self._on_message(message)

    def _lose(self) -> None:
        self.close()
        self._on_close()
