"""A slow link on loopback: a relay that holds every byte for half of a round trip's delay, in each direction."""

import asyncio
import contextlib
import multiprocessing
import socket
from collections.abc import Iterator

from benchmarks.servers import HOST


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await held.get())[1]:
            await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
        writer.close()

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            held.put_nowait((loop.time() + seconds, data))
    held.put_nowait((0, b""))
    await delivering


def _relay(listener: socket.socket, port: int, seconds: float) -> None:
    async def join(near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter) -> None:
        near_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far_reader, far_writer = await asyncio.open_connection(HOST, port, limit=1 << 20)
        await asyncio.gather(_pump(near_reader, far_writer, seconds / 2), _pump(far_reader, near_writer, seconds / 2))

    async def serve() -> None:
        await (await asyncio.start_server(join, sock=listener, limit=1 << 20)).serve_forever()

    asyncio.run(serve())


@contextlib.contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """The port of a relay to `port`."""
    with socket.create_server((HOST, 0)) as listener:
        process = multiprocessing.get_context("forkserver").Process(target=_relay, args=(listener, port, seconds))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()
