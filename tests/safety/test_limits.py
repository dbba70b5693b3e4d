"""Each limit, at its edge and just past it, on a server whose memory is capped."""

import contextlib
import json
import uuid

import numpy as np
import psutil
import pytest

from compiler.compiler_kit import endless
from family import holds
from harness import Server, problem, wait_for
from safety.safety_kit import (
    TENSORS,
    Wire,
    chunked,
    head,
    in_progress,
    message,
    occupy,
    queued,
    settings,
    settled,
    spin,
    tensors,
)
from samples import UNTOUCHED, add, npy, one

MIB = 1 << 20
LIMITS = settings(
    keys="ann,bob",
    max_code_bytes=100_000,
    max_json_bytes=2 * MIB,
    staging_bytes=64 * MIB,
    max_buffer_bytes=MIB,
    storage_bytes=2 * MIB,
    max_timeout=60,
    max_queue=4,
    queue_seconds=3,
    compile_seconds=8,
)
NOTHING = {"source": UNTOUCHED, "threads": 1, "args": [None]}


@pytest.fixture(scope="module")
def small():
    with Server(env=LIMITS, key="ann") as server:
        server.api.rlimit(psutil.RLIMIT_DATA, (1 << 30, 1 << 30))
        yield server
        assert server.output("c", **add()) == [5, 7, 9]
        settled(server)


def padded(size):
    return json.dumps(add()).encode().ljust(size)


def source_of(size):
    return UNTOUCHED.ljust(size)


def named(count):
    return {f"a{index}": {"dtype": "int8", "shape": 1} for index in range(count)}


def uploaded(count):
    return tensors(NOTHING, **{name: np.zeros(1, np.int8) for name in named(count)})


def stepped(count):
    return {"source": UNTOUCHED, "threads": 1, "steps": [{"args": [None]}] * count}


def nested(depth):
    """Each level of steps is two levels of JSON."""
    step = {"args": [None]}
    for _ in range(depth):
        step = {"steps": [step]}
    return {"source": UNTOUCHED, "threads": 1} | step


def with_output(size):
    return NOTHING | {"args": [{"dtype": "int8", "shape": size}], "encoding": "base64"}


def form(**parts):
    return {"files": {name: ("file", content) for name, content in parts.items()}}


LAUNCH = json.dumps({"threads": 1, "args": [None]})
EDGES = {
    "source": (100_000, "too_large", lambda n: {"json": NOTHING | {"source": source_of(n)}}),
    "source part": (100_000, "too_large", lambda n: form(request=LAUNCH, source=source_of(n))),
    "json": (2 * MIB, "too_large", lambda n: {"content": padded(n)}),
    "chunked json": (2 * MIB, "too_large", lambda n: {"content": iter([padded(n)])}),
    "request part": (2 * MIB, "too_large", lambda n: form(request=padded(n))),
    "array bytes": (32 * MIB, "too_large", lambda n: {"json": with_output(n)}),
    "arrays": (512, "invalid_request", lambda n: {"json": NOTHING | {"arrays": named(n)}}),
    "tensors": (4096, "invalid_request", lambda n: {"content": uploaded(n), "headers": TENSORS}),
    "steps": (1024, "invalid_request", lambda n: {"json": stepped(n)}),
    "nesting": (31, "invalid_request", lambda n: {"json": nested(n)}),
    "rank": (32, "invalid_request", lambda n: {"json": with_output([1] * n)}),
    "timeout": (60, "invalid_request", lambda n: {"json": add(timeout=n)}),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_holds_at_its_edge(small, name):
    edge, code, request = EDGES[name]
    inside = small.http.post("/launch", **request(edge))
    assert inside.status_code == 200, inside.text[:500]
    refusal = problem(small.http.post("/launch", **request(edge + 1)), code)
    assert code != "too_large" or refusal["limit"] == edge


def test_variants_trials_repeats_and_modules(small):
    checked = add(expect={"c": [5, 7, 9]})
    assert "1024" in small.refused("invalid_request", "/tune", **checked, variants=[{}] * 1025)["detail"]
    assert "1000" in small.refused("invalid_request", **checked, trials=1001)["detail"]
    assert "10000000" in small.refused("invalid_request", **add(repeat=10_000_001))["detail"]
    assert "4096" in small.refused("invalid_request", **NOTHING | {"args": [0] * 4097})["detail"]
    steps = [{"source": source_of(size), "args": [None]} for size in range(100, 165)]
    assert "64 modules" in small.refused("invalid_request", threads=1, steps=steps)["detail"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"[" * MIB, "invalid_request"),
        (b'{"a":' * 100_000, "invalid_request"),
        (b"[" + b"{}," * 100_000 + b"{}]", "too_large"),
        (b"[" + (b"[" * 50 + b"]" * 50 + b",") * 15_000 + b"0]", "too_large"),
        (b'{"threads": ' + b"9" * MIB + b"}", "invalid_request"),
    ],
    ids=["lists", "objects", "items", "empty lists", "digits"],
)
def test_json_that_is_too_deep_or_too_busy(small, body, code):
    problem(small.http.post("/launch", content=body), code)


def test_a_safetensors_header_full_of_entries(small):
    header = b"{" + b"".join(b'"%x":0,' % index for index in range(90_000)) + b'"":0}'
    reply = small.http.post("/launch", content=len(header).to_bytes(8, "little") + header, headers=TENSORS)
    assert "more entries" in problem(reply, "invalid_request")["detail"]


def test_a_declared_size_is_refused_before_its_body_is_sent(small):
    huge = npy(np.zeros(0, np.int8)).replace(b"(0,), }" + b" " * 12, b"(1099511627776,), }").ljust(4096)
    for start in (
        head(1 << 50),
        head(8 * MIB + 1, headers={"Content-Type": "multipart/form-data; boundary=b"}),
        head(1 << 50, headers=TENSORS) + (1 << 40).to_bytes(8, "little"),
        head(None, headers=TENSORS) + chunked(b"\xff" * 8, 8),
        head(1 << 40, "/buffers") + huge,
    ):
        with Wire(small, start) as wire:
            problem(wire.reply(), "too_large")


def test_storage(small):
    def store(caller, size, value):
        return caller.http.post("/buffers", content=npy(np.full(size, value, np.int8)))

    assert problem(store(small, MIB + 1, 0), "too_large")["limit"] == MIB
    first, _ = (store(small, MIB, value).json()["id"] for value in (1, 2))
    assert problem(store(small, 1, 3), "storage_full")["limit"] == 2 * MIB
    small.refused("storage_full", **add(keep=["c"]))
    assert store(small.caller("bob"), MIB, 1).status_code == 200
    small.http.delete(f"/buffers/{first}")
    assert store(small, MIB, 3).status_code == 200


def test_compile_time_and_device_time(small):
    assert "8 seconds" in small.refused("compile_error", "/kernels/compile", source=endless().source)["detail"]
    small.refused("timeout", **spin(40, timeout=0.05))


def test_arrays_larger_than_the_device(small):
    small.refused("out_of_memory", **with_output(1 << 47), outputs=[])


def test_a_full_queue_refuses_only_its_own_key_and_nobody_waits_for_ever(small):
    with contextlib.ExitStack() as stack:
        stack.enter_context(occupy(small)[0])
        waiting = [stack.enter_context(Wire(small, message(spin(0)))) for _ in range(3)]
        wait_for(lambda: in_progress(small) == 4)
        refusals = [small.http.post("/launch", json=add())]
        assert "4 requests" in refusals[0].text
        assert small.caller("bob").http.get("/devices").status_code == 200
        refusals += [wire.reply() for wire in waiting]
    for reply in refusals:
        problem(reply, "busy")
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")


def test_a_launch_that_waits_in_the_worker_waits_no_longer_than_others(small):
    small.launch(**spin(0))
    launches = [spin(0)] * 30 + [spin(50), spin(0)]
    with Wire(small, message({"launches": launches}, "/launches")) as wire:
        worker = small.busy_worker()
        wait_for(lambda: queued(small) == 1)
        wait_for(lambda: not queued(small), 20)
        worker.kill()
        assert [each.get("code") for each in wire.reply().json()["results"][-2:]] == ["unavailable", "busy"]
    settled(small)


def test_one_key_cannot_hold_all_the_memory(small):
    whole_share = message(with_output(32 * MIB))
    with Wire(small, whole_share, window=1 << 16) as unread:
        unread.reply_head()
        assert small.caller("bob").output("c", **add()) == [5, 7, 9]
        assert "held the memory" in small.refused("busy", **add())["detail"]


@pytest.fixture(scope="module")
def scrubbing():
    """A server whose C library overwrites memory when it is freed, so that what can still be found is still held."""
    with Server(env={"MALLOC_PERTURB_": "1"}) as server:
        yield server


def marked_array():
    """An array with a unique marker in its middle, and the marker."""
    marker = uuid.uuid4().bytes
    return np.frombuffer(bytes(4 * MIB) + marker + bytes(4 * MIB), "float32"), marker


def test_a_body_that_is_held_can_be_found(scrubbing):
    array, marker = marked_array()
    form = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n' + npy(array)
    with Wire(scrubbing, message(form, headers={"Content-Type": "multipart/form-data; boundary=b"})[:-1]):
        wait_for(lambda: holds(scrubbing.api, marker, "rw-p"))


@pytest.mark.parametrize(
    ("path", "request_fields"),
    [
        ("/launch", one("__trap();")),
        ("/launch", one("no such thing;", reference={"source": "nor this"})),
        ("/launch", one("", "int* x")),
        ("/tune", one("", reference={}, variants=[{}, {}])),
    ],
)
def test_a_refused_request_gives_its_memory_back_at_once(scrubbing, path, request_fields):
    array, marker = marked_array()
    reply = scrubbing.http.post(path, data={"request": json.dumps(request_fields)}, files={"x": npy(array)})
    assert reply.status_code == 422
    wait_for(lambda: not holds(scrubbing.api, marker, "rw-p"), 10)
