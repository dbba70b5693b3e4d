import os
import random
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest

from harness import wait_for
from launchbay.protocol.errors import InvalidRequest, StorageFull, TooLarge, UnknownBuffer
from store.store_kit import ANN, BOB, open_store, partial_files, put, read, run_together, start_node


@pytest.fixture
def store(tmp_path):
    before = psutil.Process().num_fds()
    yield open_store(tmp_path, storage_bytes=8 << 20, max_buffer_bytes=6 << 20)
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3), (1 << 20,), (1,) * 32])
def test_round_trip(store, shape):
    array = np.random.default_rng(0).random(shape, "float32")
    info = store.buffers.put(ANN, "float32", shape, memoryview(array))
    assert (info.dtype, info.shape) == ("float32", shape)
    assert store.buffers.stat(ANN, info.id) == info
    assert read(store, info.id) == array.tobytes()


def test_id_depends_on_dtype_shape_and_content_alone(store):
    data = random.Random(0).randbytes(3 << 20)
    whole = put(store, data)
    with store.buffers.writer(BOB, "uint8", [len(data)]) as writer:
        for start, end in [(0, 5), (5, 5), (5, 2 << 20), (2 << 20, None)]:
            writer.write(data[start:end])
        assert writer.commit().id == whole
    layouts = [("uint8", (8,)), ("int8", (8,)), ("uint8", (2, 4)), ("int64", ())]
    ids = {store.buffers.put(ANN, *layout, content).id for layout in layouts for content in (bytes(8), b"12345678")}
    assert len(ids) == 8


def test_keys_share_nothing(store):
    buffer = put(store, b"abc")
    for call in (store.buffers.stat, store.buffers.open, store.buffers.delete):
        for name in (buffer, f"../{ANN}/{buffer}", "", "usage", "\0", buffer + "\n", "x" * 10_000):
            with pytest.raises(UnknownBuffer):
                call(BOB, name)
    assert store.buffers.list(BOB).buffers == []
    assert read(store, buffer) == b"abc"


def test_list_and_delete_are_seen_by_another_node(store):
    other = open_store(store.path)
    first, second = put(store, b"abc"), put(other, b"defgh")
    listing = store.buffers.list(ANN)
    assert {info.id for info in listing.buffers} == {first, second}
    assert (listing.used_bytes, listing.quota_bytes) == (8, 8 << 20)
    with store.buffers.open(ANN, first) as buffer:
        other.buffers.delete(ANN, first)
        assert os.pread(buffer.fd, buffer.size, buffer.offset) == b"abc"
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.write(buffer.fd, b"x")
    with pytest.raises(UnknownBuffer):
        store.buffers.stat(ANN, first)


def test_wrong_lengths_and_unfinished_writers_leave_nothing(store):
    for data in (b"123", b"12345"):
        with pytest.raises(InvalidRequest, match="has 4 bytes"):
            store.buffers.put(ANN, "int32", (1,), data)
    with store.buffers.writer(ANN, "int32", (1,)) as writer:
        writer.write(b"1234")
    assert partial_files(store) == store.buffers.list(ANN).buffers == []


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float", (1,)), ("int8", (-1, -1)), ("int8", (1,) * 33), ("int8", (0, 1 << 70))]
)
def test_bad_layout(store, dtype, shape):
    with pytest.raises(InvalidRequest):
        store.buffers.writer(ANN, dtype, shape)


def test_size_and_quota_hold_at_their_edges(store):
    with pytest.raises(TooLarge) as refusal:
        store.buffers.writer(ANN, "uint8", ((6 << 20) + 1,))
    assert refusal.value.limit == 6 << 20
    large = put(store, bytes(6 << 20))
    with store.buffers.writer(ANN, "uint8", (2 << 20,)), pytest.raises(StorageFull) as refusal:
        put(open_store(store.path, storage_bytes=8 << 20), b"x")
    assert refusal.value.limit == 8 << 20
    put(store, bytes(2 << 20))
    with pytest.raises(StorageFull):
        put(store, b"x")
    put(store, bytes(6 << 20), BOB)
    store.buffers.delete(ANN, large)
    for _ in range(20):  # copies of one buffer count once
        put(store, bytes(1 << 20))


def test_a_damaged_ledger_is_counted_again(store):
    put(store, bytes(6 << 20))
    (store.path / "buffers" / ANN / "usage").write_bytes(bytes(32))
    with pytest.raises(StorageFull):
        put(store, bytes(3 << 20))


def test_damage_is_never_served_and_storing_again_mends_it(store):
    chance = random.Random(1)
    data = chance.randbytes(5000)
    buffer = put(store, data)
    path = store.path / "buffers" / ANN / buffer
    whole = path.read_bytes()
    another = path.with_name(put(store, bytes(5000))).read_bytes()
    time.sleep(0.1)  # a check is remembered only for a file that is older than a tick of the clock
    assert read(store, buffer) == data
    places = [0, 20, len(whole) - 1, *chance.sample(range(len(whole)), 50)]
    flipped = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for damaged in [*reversed(flipped), b"", whole[:100], whole[:-1], whole + b"\0", another]:
        path.write_bytes(damaged)
        with pytest.raises(UnknownBuffer, match="damaged"):
            read(store, buffer)
    assert read(store, put(store, data)) == data


def test_nodes_writing_at_once_keep_the_quota(tmp_path):
    script = """
        store = open_store(storage_bytes=50_000)
        for number in range(30):
            try:
                print(store.buffers.put(ANN, "uint8", (1000,), bytes([int(sys.argv[2]), number]) * 500).id)
            except StorageFull:
                pass
    """
    acknowledged = "".join(run_together(tmp_path, script, 3)).split()
    assert len(acknowledged) == 50
    assert {info.id for info in open_store(tmp_path).buffers.list(ANN).buffers} == set(acknowledged)


def test_readers_see_all_or_nothing_while_others_write_and_delete(tmp_path):
    script = """
        store, data = open_store(), bytes(range(256)) * 400
        for _ in range(60):
            name = store.buffers.put(ANN, "uint8", (len(data),), data).id
            try:
                with store.buffers.open(ANN, name) as buffer:
                    print(os.pread(buffer.fd, buffer.size, buffer.offset) == data)
                store.buffers.delete(ANN, name)
            except UnknownBuffer as error:
                assert "damaged" not in error.detail
            open_store()
    """
    assert set("".join(run_together(tmp_path, script, 3)).split()) == {"True"}


def test_a_killed_writer_loses_no_acknowledged_buffer_and_leaves_no_partial_one(tmp_path):
    script = """
        store = open_store()
        unfinished = store.buffers.writer(ANN, "uint8", (100,))
        unfinished.write(b"half")
        for number in range(10_000):
            print(store.buffers.put(ANN, "uint8", (1 << 20,), number.to_bytes(4) * (1 << 18)).id)
    """

    def freeze_when_written(node, least_bytes):
        """Leaves the node stopped at a moment when its second partial file holds that much."""
        while True:
            node.suspend()
            wait_for(lambda: node.status() == psutil.STATUS_STOPPED)
            written = sorted(len(path.read_bytes().rstrip(b"\0")) for path in (tmp_path / "partial").iterdir())
            if len(written) == 2 and written[1] >= least_bytes:
                return
            done = node.io_counters().write_count
            node.resume()
            while node.io_counters().write_count == done:
                pass

    for least_bytes in (None, 0, 1 << 20):
        with start_node(tmp_path, script) as node:
            acknowledged = [node.stdout.readline().strip() for _ in range(3)]
            assert partial_files(open_store(tmp_path)), "a live node's upload must survive another's start"
            if least_bytes is not None:
                freeze_when_written(psutil.Process(node.pid), least_bytes)
            node.kill()
            acknowledged += node.stdout.read().split()
        store = open_store(tmp_path)
        assert partial_files(store) == []
        for number, buffer in enumerate(acknowledged):
            assert read(store, buffer) == number.to_bytes(4) * (1 << 18)
        for path in (tmp_path / "buffers" / ANN).iterdir():
            assert path.name == "usage" or len(read(store, path.name)) == 1 << 20


def test_a_file_size_limit_is_storage_full(tmp_path):
    script = """
        import resource
        store = open_store()
        with store.buffers.writer(ANN, "uint8", (1 << 21,)) as writer:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            for attempt in (
                lambda: writer.write(bytes(1 << 21)),
                lambda: store.buffers.writer(ANN, "uint8", (1 << 21,)),
            ):
                try:
                    attempt()
                except StorageFull:
                    print("full")
        print(store.buffers.put(ANN, "uint8", (2,), b"ok").shape, os.listdir(store.path / "partial"))
    """
    assert start_node(tmp_path, script).communicate()[0].splitlines() == ["full", "full", "(2,) []"]


def test_a_full_file_system(tmp_path):
    """The mount is private to the child process, and goes with it."""
    wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none "$0" && exec "$@"',
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs program: unshare, with leave to mount a tmpfs")
    script = """
        store = open_store()
        kept = store.buffers.put(ANN, "uint8", (4,), b"kept").id
        writer = store.buffers.writer(ANN, "uint8", (500_000,))
        with open(store.path / "filler", "wb", buffering=0) as filler:
            filler.write(bytes(1 << 20))
        for attempt in (
            lambda: writer.write(bytes(500_000)),
            lambda: store.buffers.writer(ANN, "uint8", (1,)),
            lambda: store.buffers.put(ANN, "uint8", (0,), b""),
            lambda: store.buffers.put("b", "uint8", (0,), b""),
        ):
            try:
                attempt()
            except StorageFull:
                print("full")
        open_store().buffers.open(ANN, kept).close()
        os.unlink(store.path / "filler")
        print(store.buffers.put(ANN, "uint8", (2,), b"ok").shape, os.listdir(store.path / "partial"))
    """
    assert start_node(tmp_path, script, wrapper=wrapper).communicate()[0].splitlines() == ["full"] * 4 + ["(2,) []"]
