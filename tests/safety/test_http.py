"""Every legal way to frame a request gets the same answer, and the illegal ones get a quick refusal."""

import contextlib
import json
import random
import urllib.error
import urllib.request

import numpy as np
import pytest

from harness import problem, wait_for
from safety.mutations import ROUNDS, SEED, mutate_bytes
from safety.safety_kit import (
    TENSORS,
    Wire,
    chunked,
    doubling,
    head,
    message,
    occupy,
    queued,
    reserved,
    settled,
    tensors,
)
from samples import UNTOUCHED, add, npy

ADD = json.dumps(add()).encode()
PROBE = message(b"", "/healthz", method="GET")
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQAAP__"}


def added(wire):
    return wire.reply().json()["outputs"]["c"]["data"] == [5, 7, 9]


@pytest.mark.parametrize("data", [message(ADD, headers=H2C), head(None) + chunked(ADD, 50)], ids=["h2c", "chunked"])
def test_a_small_request_cut_at_every_byte(shared, data):
    with Wire(shared) as wire:
        for first in range(1, 17):
            wire.send(data, range(first, len(data), 16))
            assert added(wire)


@pytest.mark.parametrize("framing", ["length", "h2c", "chunked"])
def test_a_large_body_cut_at_awkward_places_with_the_next_request_behind_it(shared, framing):
    chance = random.Random(1)
    with Wire(shared) as wire:
        for start, count in enumerate([1, 8191, 8192, 8193, 70_000, 300_000] * 3):
            body, expected = doubling(count, start)
            if framing == "chunked":
                data = head(None, headers=TENSORS) + chunked(body, chance.choice([7, 4096, 1 << 20]))
            else:
                data = message(body, headers=TENSORS | (H2C if framing == "h2c" else {}))
            edges = [len(data) - len(body), len(data) - len(body) + 8, len(data) - len(expected), len(data)]
            cuts = {edge + chance.choice([-1, 0, 1]) for edge in chance.sample(edges, 3)}
            wire.send(data + message(ADD), sorted(cuts))
            assert wire.reply().content.endswith(expected)
            assert added(wire)


def test_several_tensors_each_go_straight_to_their_place(shared):
    arrays = {name: np.full(count, count, np.int32) for name, count in zip("abcd", [90_000, 3, 0, 9000], strict=True)}
    data = message(tensors({"source": UNTOUCHED, "threads": 1, "args": [None], "outputs": [*arrays]}, **arrays))
    data = data.replace(b"Host:", b"Content-Type: application/x-safetensors\r\nHost:", 1)
    with Wire(shared) as wire:
        wire.send(data, range(700, len(data), 20_001))
        assert wire.reply().content.endswith(b"".join(array.tobytes() for array in arrays.values()))


@pytest.mark.parametrize("change", [-1, 1])
def test_a_chunked_body_of_the_wrong_length_is_refused(shared, change):
    body = doubling(50_000)[0]
    with Wire(shared, head(None, headers=TENSORS) + chunked((body + b"x")[: len(body) + change], 9000)) as wire:
        problem(wire.reply(), "invalid_request")
        wire.send(message(ADD))
        assert added(wire)


@pytest.mark.parametrize("size", [1000, 500_000])
def test_a_chunked_body_holds_memory_by_its_size_and_not_by_the_limit(shared, size):
    running, _ = occupy(shared, key="bob")
    with running, Wire(shared, head(None) + chunked(ADD.ljust(size), 5000)) as wire:
        wait_for(lambda: queued(shared))
        assert reserved(shared) < 5 << 20
        running.close()
        assert added(wire)


def test_continue_is_sent_only_to_a_request_that_may_go_on(shared):
    body, expected = doubling(500_000)
    with Wire(shared, head(len(body), headers=TENSORS | {"Expect": "100-continue"})) as wire:
        assert wire.reply_head()[0] == 100
        wire.send(body)
        assert wire.reply().content.endswith(expected)
        wire.send(head(1 << 30, headers={"Expect": "100-continue"}))
        problem(wire.reply(), "too_large")
        assert wire.rest() == b""


def test_pipelined_requests_are_answered_in_order(shared):
    launches = [doubling(count, count) for count in (5, 200_000, 1, 40_000)]
    with Wire(shared, b"".join(message(body, headers=TENSORS) + PROBE for body, _ in launches)) as wire:
        for _, expected in launches:
            assert wire.reply().content.endswith(expected)
            assert wire.reply().json() == {"status": "alive"}


@pytest.mark.parametrize("headers", [{}, H2C])
def test_an_endless_pipeline_is_closed_after_its_first_requests(shared, headers):
    with Wire(shared, message(b"", "/healthz", headers, method="GET") * 1000) as wire:
        replies = wire.rest()
    assert replies.count(b"HTTP/1.1 ") == replies.count(b'{"status":"alive"}') == 128
    assert replies.count(b"connection: close") == 1


def test_http_1_0_gets_a_streamed_reply_without_chunks(shared):
    request = {"source": UNTOUCHED, "threads": 1, "args": [{"dtype": "int32", "shape": 50_000, "range": {}}]}
    with Wire(shared, message(request, version="1.0")) as wire:
        assert "transfer-encoding" not in wire.reply_head()[1]
        assert json.loads(wire.rest())["outputs"]["x"]["data"] == list(range(50_000))


EARLY = {
    "unauthorized": message(bytes(20 << 20), key="nobody"),
    "not_found": message(bytes(20 << 20), "/nowhere"),
    "compile_error": message(tensors({"source": "?", "threads": 1}, x=np.zeros(5 << 20, np.int32)), headers=TENSORS),
    "invalid_request": message(npy(np.zeros(5 << 20, "U1")), "/buffers"),
}


@pytest.mark.parametrize("code", EARLY)
def test_an_early_error_comes_before_the_body_and_the_connection_goes_on(shared, code):
    with Wire(shared, EARLY[code][:10_000]) as wire:
        problem(wire.reply(), code)
        wire.send(EARLY[code][10_000:] + message(ADD))
        assert added(wire)
    settled(shared)


def test_an_early_error_reaches_a_client_that_sends_all_first_and_asks_to_close(shared):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{shared.url}/launch", bytes(50 << 20))
    with refusal.value as reply:
        assert json.load(reply)["code"] == "unauthorized"


MALFORMED = {
    "no request line": b"\x16\x03\x01\x02\x00",
    "two lengths": head(5).replace(b"Host:", b"Content-Length: 6\r\nHost:"),
    "no host": b"GET /healthz HTTP/1.1\r\n\r\n",
    "two hosts": head(0).replace(b"Host:", b"Host: site.example\r\nHost:"),
    "two keys": head(0).replace(b"Host:", b"Authorization: Bearer bob\r\nHost:"),
    "length and chunks": head(5, headers={"Transfer-Encoding": "chunked"}),
    "negative length": head(-1),
    "bad chunk": head(None) + b"zz\r\n",
    "path": b"GET /\xff HTTP/1.1\r\n\r\n",
    "tunnel": b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
    "long head": head(0, headers={"X-Long": "x" * (64 << 10)}),
    "endless head": b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 100_000,
    "endless trailer": head(None) + b"0\r\n" + b"a: b\r\n" * 100_000,
    "endless blank lines": b"\r\n" * 300_000,
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_http_is_refused_and_closed(shared, name):
    with Wire(shared, MALFORMED[name]) as wire:
        assert wire.reply().status_code == 400
        assert wire.rest() == b""
    settled(shared)


def test_a_head_just_inside_the_limit_is_served(shared):
    with Wire(shared, message(ADD, headers={"X-Long": "x" * (63 << 10)})) as wire:
        assert added(wire)


def test_garbage_behind_a_request_never_lands_inside_its_reply(shared):
    body, expected = doubling(5 << 20)
    with Wire(shared, message(body, headers=TENSORS), window=1 << 16) as wire:
        wire.reply_head()
        wire.file.read(int.from_bytes(wire.file.read(8), "little"))
        wire.send(b"\x00garbage")
        assert expected.startswith(wire.rest())
    settled(shared)


def test_damaged_and_abandoned_streams_leave_nothing_behind(shared):
    chance, body = random.Random(SEED), doubling(100_000)[0]
    messages = [
        PROBE,
        message(ADD, headers=H2C),
        message(ADD, version="1.0"),
        message(ADD, headers={"Connection": "close"}),
        head(None) + chunked(ADD, 50),
        head(None, headers=TENSORS, key="nobody") + chunked(body, 50_000),
        message(body, headers=TENSORS | {"Expect": "100-continue"}),
        message(body, headers=TENSORS),
    ]
    for _ in range(ROUNDS):
        chosen = chance.choices(messages, k=chance.randint(1, 4))
        data = b"".join(mutate_bytes(m[:200], chance) + m[200:] if chance.random() < 0.3 else m for m in chosen)
        with Wire(shared) as wire, contextlib.suppress(ConnectionError, TimeoutError):
            wire.socket.settimeout(0.01)
            wire.send(data[: chance.choice([None, chance.randint(0, len(data))])])
            wire.file.read(chance.choice([0, 1, 1 << 20]))
            wire.close(reset=chance.random() < 0.5)
    settled(shared)
    assert "request_failed" not in shared.log and "Traceback" not in shared.log
