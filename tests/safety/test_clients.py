"""Slow, stalled and vanished clients lose their place, and hold no memory."""

import contextlib
import fcntl
import socket
import time

import numpy as np
import psutil
import pytest

from compiler.compiler_kit import endless
from family import running_kernel, stopped
from harness import Server, problem, wait_for
from safety.safety_kit import (
    TENSORS,
    Wire,
    doubling,
    head,
    in_progress,
    message,
    occupy,
    queued,
    reserved,
    settings,
    settled,
    spin,
    tensors,
)
from samples import ADD, UNTOUCHED, add, npy

LARGE = {"source": UNTOUCHED, "threads": 1, "args": [{"dtype": "int32", "shape": 5 << 20, "range": {}}]}
FORM = b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n' + bytes(4 << 20)
UPLOADS = {
    "tensors": message(doubling(1 << 20)[0], headers=TENSORS),
    "json": message(b" " * (4 << 20)),
    "chunks": head(None) + b"400000\r\n" + b" " * (4 << 20),
    "form": message(FORM, headers={"Content-Type": "multipart/form-data; boundary=b"}),
    "buffer": message(npy(np.ones(1 << 20, np.int32)), "/buffers"),
}


@pytest.fixture(scope="module")
def impatient():
    with Server(env=settings(keys="ann,bob", stall_seconds=0.5, staging_bytes="256MiB"), key="ann") as server:
        yield server


def downloads(server):
    buffer = server.http.post("/buffers", content=npy(np.ones(8 << 20, np.int32))).json()["id"]
    return [
        message(LARGE),
        message(LARGE, headers={"Accept": "application/x-safetensors"}),
        message(b"", f"/buffers/{buffer}", method="GET"),
    ]


def open_files(server):
    return [file.path for file in server.api.open_files() if str(server.data_dir) in file.path]


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("form", UPLOADS)
def test_vanishing_while_uploading(shared, form, reset):
    wire = Wire(shared, UPLOADS[form][: 2 << 20])
    wait_for(lambda: reserved(shared))
    wire.close(reset)
    settled(shared)
    wait_for(lambda: not any((shared.data_dir / "partial").iterdir()))


@pytest.mark.parametrize("reset", [False, True])
def test_vanishing_while_downloading(shared, reset):
    for request in downloads(shared):
        for size in (1, 3 << 20):
            wire = Wire(shared, request)
            wire.file.read(size)
            wire.close(reset)
    settled(shared)


def leaves_nothing_open(server):
    settled(server)
    wait_for(lambda: not open_files(server))
    wait_for(lambda: not any((server.data_dir / "partial").iterdir()))


@pytest.mark.parametrize("reset", [False, True])
def test_vanishing_before_a_file_is_opened_leaves_none_open(shared, reset):
    for request in (downloads(shared)[2], UPLOADS["buffer"][:10_000]):
        with stopped(shared.api):
            Wire(shared, request).close(reset)
        leaves_nothing_open(shared)


def test_vanishing_while_an_upload_is_being_opened_leaves_no_file_open(shared):
    """Opening takes the lock on the key's quota, so holding that lock holds the server at this moment."""
    downloads(shared)
    with contextlib.ExitStack() as locks:
        for quota in shared.data_dir.glob("buffers/*/usage"):
            fcntl.flock(locks.enter_context(quota.open()), fcntl.LOCK_EX)
        with Wire(shared, UPLOADS["buffer"][:10_000]):
            wait_for(lambda: any(path.endswith("usage") for path in open_files(shared)))
        settled(shared)
    leaves_nothing_open(shared)


def test_vanishing_as_soon_as_a_download_is_opened_leaves_no_file_open(shared):
    request = downloads(shared)[2]
    for path in shared.data_dir.glob("buffers/*/*"):
        path.touch()  # so that opening it has to read and check all of it
    with Wire(shared, request, window=1 << 16):
        wait_for(lambda: open_files(shared))
    leaves_nothing_open(shared)


def test_a_reset_just_as_the_reply_leaves(shared):
    for request in (message(b"{}"), message(add()), message(add(), headers={"Expect": "100-continue"})):
        with stopped(shared.api):
            Wire(shared, request).close(reset=True)
        settled(shared)
    running, worker = occupy(shared, 2)
    with stopped(shared.api):
        wait_for(lambda: not running_kernel(worker))
        running.close(reset=True)
    settled(shared)
    assert "request_failed" not in shared.log


def test_vanishing_while_queued_or_running(shared):
    running, worker = occupy(shared)
    with Wire(shared, message(spin(40), key="bob")):
        wait_for(lambda: queued(shared))
    wait_for(lambda: not queued(shared))
    running.close()
    wait_for(lambda: not worker.is_running())
    assert shared.caller("bob").output("c", **add()) == shared.output("c", **add()) == [5, 7, 9]
    settled(shared)


def test_vanishing_while_compiling_with_the_body_unread(shared):
    """The server has stopped reading by then, so the end of the stream does not reach it in the usual way."""
    body = tensors({"source": endless().source, "threads": 1}, x=np.zeros(70_000, np.int32))
    with Wire(shared, message(body, headers=TENSORS)[:-1]):
        compiler = shared.busy_compiler()
    wait_for(lambda: not compiler.is_running(), 10)
    settled(shared)


def test_stalled_uploads_and_heads_are_dropped(impatient):
    starts = [b"", b"POST /la", message(b"{}")[:-1], message(bytes(9), key="nobody")[:-1]]
    starts += [upload[: 2 << 20] for upload in UPLOADS.values()]
    for wire in [Wire(impatient, start) for start in starts]:
        with wire:
            assert b"200 OK" not in wire.rest()
    settled(impatient)


def test_a_trickle_counts_as_a_stall(impatient):
    with Wire(impatient, head(10_000)) as wire, pytest.raises(ConnectionError):
        for _ in range(9_999):
            wire.send(b" ")
            time.sleep(0.01)  # 100 bytes a second at most


def test_a_stalled_download_is_dropped(impatient):
    for request in downloads(impatient):
        with Wire(impatient, request, window=1 << 16) as wire:
            wire.reply_head()
            settled(impatient)
            assert len(wire.rest()) < 20 << 20


def test_a_slow_and_steady_reader_keeps_its_reply(impatient):
    """At twice the slowest pace, for six times the patience. In that time the kernel takes nothing more to send."""
    with Wire(impatient, message(LARGE, headers={"Accept": "application/x-safetensors"}), window=2048) as wire:
        wire.reply_head()
        started = time.monotonic()
        for kibibyte in range(48):
            time.sleep(max(0, started + kibibyte / 16 - time.monotonic()))
            wire.file.read(1024)
        assert in_progress(impatient) == 1
        assert len(wire.file.read(1 << 16)) == 1 << 16
    settled(impatient)


def test_a_client_that_waits_for_the_server_is_not_stalled(impatient):
    body, expected = doubling(10 << 20)
    running, _ = occupy(impatient, 2)
    data = message(body, headers=TENSORS)
    with running, Wire(impatient, data) as first, Wire(impatient, data[:100_000]) as waits_for_memory:
        assert running.reply().status_code == 200
        assert first.reply().content.endswith(expected)
        waits_for_memory.send(data[100_000:])
        assert waits_for_memory.reply().content.endswith(expected)


@pytest.mark.parametrize("half_closed", [False, True])
def test_a_slow_readers_bytes_are_never_overwritten(shared, half_closed):
    body, expected = doubling(2 << 20, 1)
    with Wire(shared, message(body, headers=TENSORS), window=1 << 16) as slow:
        slow.reply_head()
        slow.file.read(int.from_bytes(slow.file.read(8), "little"))
        if half_closed:
            slow.socket.shutdown(socket.SHUT_WR)
        received = b""
        with contextlib.suppress(ConnectionResetError):
            while piece := slow.file.read(min(1 << 20, len(expected) - len(received))):
                received += piece
                other, other_expected = doubling(2 << 20, len(received))
                assert shared.http.post("/launch", content=other, headers=TENSORS).content.endswith(other_expected)
    assert expected.startswith(received)
    assert half_closed or len(received) == len(expected)


def test_others_are_served_while_a_large_json_body_is_parsed(shared):
    count = 3 << 20
    request = {"source": ADD, "threads": 1, "args": [[1.5] * count, [2], {"shape": 1}, 1]}
    bob = shared.caller("bob")
    bob.launch(**add())
    with Wire(shared, message(request)) as wire:
        (translator,) = wait_for(lambda: shared.children("json"))
        translator.suspend()
        assert bob.output("c", **add()) == [5, 7, 9]
        assert in_progress(shared) == 1
        translator.resume()
        assert wire.reply().json()["outputs"]["c"]["data"] == [3.5]

        wire.send(message(request))
        wait_for(lambda: not translator.is_running())
        wait_for(lambda: shared.children("json"))[0].kill()
        problem(wire.reply(), "unavailable")


def test_idle_connections_give_way_to_new_ones(shared):
    with contextlib.ExitStack() as stack:
        process = psutil.Process()
        _, most = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (most, most))
        running = stack.enter_context(occupy(shared)[0])
        idle = []
        for _ in range(8):  # in batches that the server has accepted, since a full backlog delays a client for seconds
            idle += [stack.enter_context(Wire(shared)) for _ in range(512)]
            with Wire(shared, message(b"", "/healthz", method="GET")) as newcomer:
                assert newcomer.reply().status_code == 200
        assert idle[0].rest() == b""
        running.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            running.socket.recv(1)
    settled(shared)
