"""Every feature through every transport, with the code already compiled. The floor is a bare loopback socket that
sends the arrays' bytes and receives the outputs'. Raw bodies are encoded and decoded outside the timed region, and a
multipart request's reply is base64. A launcher's or a batch's requests each have other values and another length."""

import contextlib
import itertools
import multiprocessing
import socket
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.bench import LAUNCHBAY, Bench
from benchmarks.features import Feature, batch, features, forward_launcher, solve_launcher
from benchmarks.rows import Reading, Row
from benchmarks.servers import HOST
from benchmarks.timing import Attempt, ensure, latency
from benchmarks.transports import Transport, Transports

_MOST_BYTES = 64 << 20
_HEAD_BYTES = 16


def _answer(port: int) -> None:
    """Each message starts with its own length and the length of the answer that it wants."""
    space = memoryview(bytearray(_MOST_BYTES))
    with socket.create_connection((HOST, port)) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while sock.recv_into(space, _HEAD_BYTES, socket.MSG_WAITALL):
            sent, wanted = space[:_HEAD_BYTES].cast("Q")
            sock.recv_into(space, sent, socket.MSG_WAITALL)
            sock.sendall(space[:wanted])


@contextlib.contextmanager
def _loopback() -> Iterator[socket.socket]:
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(60)
        port = listener.getsockname()[1]
        multiprocessing.get_context("spawn").Process(target=_answer, args=(port,), daemon=True).start()
        with listener.accept()[0] as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield sock


def _floor(sock: socket.socket, feature: Feature) -> Reading:
    sent, wanted = (max(1, sum(array.nbytes for array in side.values())) for side in (feature.arrays, feature.outputs))
    message, space = bytearray(_HEAD_BYTES + sent), bytearray(wanted)
    head = memoryview(message)[:_HEAD_BYTES].cast("Q")
    head[0], head[1] = sent, wanted

    def exchange() -> int:
        sock.sendall(message)
        return sock.recv_into(space, wanted, socket.MSG_WAITALL)

    return latency(itertools.repeat(Attempt(exchange, lambda count: ensure(count == wanted, "a short answer"))), 0.01)


def _repeated(bench: Bench, transport: Transport, feature: Feature) -> Reading:
    if feature.needs_gpu:
        bench.need_gpu()
    return latency(itertools.repeat(transport(feature)), bench.scale.seconds / 25, warmups=0, fewest=1)


def _differing(bench: Bench, transport: Transport, requests: Iterator[Feature]) -> Reading:
    return latency(map(transport, requests), bench.scale.seconds / 10, warmups=0, fewest=1)


def _cases(bench: Bench, size: int) -> Iterator[tuple[Feature, Callable[[Transport], Reading]]]:
    for feature in features(bench.client, size):
        yield feature, partial(_repeated, bench, feature=feature)
    for make in (solve_launcher, forward_launcher, batch):
        requests = map(make, itertools.count(size, 7))
        yield next(requests), partial(_differing, bench, requests=requests)


def run(bench: Bench) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        transports = Transports(bench.server, bench.scratch, stack).by_name
        sock = stack.enter_context(_loopback())
        for size in bench.scale.wide_sizes:
            for feature, measure in _cases(bench, size):
                floor = bench.read("floor", _floor, sock, feature)
                bench.read(LAUNCHBAY, measure, transports["AsyncClient"])  # compiles it, and loads that client
                for name, transport in transports.items():
                    ours = bench.read(LAUNCHBAY, measure, transport)
                    yield Row(f"{feature.name}, {size:,} elements, {name}", "ms", ours, {"floor": floor})
