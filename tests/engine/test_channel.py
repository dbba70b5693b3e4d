"""Messages between the event loop and a child."""

import asyncio
import os
import socket

from launchbay.processes.channel import ChildChannel, ParentChannel


def test_a_file_that_is_closed_while_its_message_waits_still_arrives(tmp_path):
    (tmp_path / "meant").write_text("meant")
    (tmp_path / "other").write_text("other")

    async def main(ours, theirs):
        parent, child = ParentChannel(ours, bytes, print, print), ChildChannel(theirs, bytes)
        parent.send(bytes(8 << 20))  # as a long job that is sent early, while the worker is busy
        with open(tmp_path / "meant") as meant, open(tmp_path / "other") as other:
            parent.send(b"file", [meant.fileno()])
            os.dup2(other.fileno(), meant.fileno())
            assert await asyncio.to_thread(lambda: [child.receive(), child.receive()][1]) == b"file"
        parent.close()
        with open(child.fds.pop()) as arrived:
            return arrived.read()

    ours, theirs = socket.socketpair()
    with theirs:
        assert asyncio.run(main(ours, theirs)) == "meant"
