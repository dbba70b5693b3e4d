"""Both clients against what lies between them and a server: closed connections, proxies, TLS and back-pressure."""

import asyncio
import base64
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from client.support import Proxy, Visit, add, environment, read_head
from launchbay import AsyncClient, Busy, Client, ConnectionFailed, InvalidRequest, StorageFull, TooLarge, zeros
from launchbay.client.address import ServerAddress


def reply(status, body, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", body]).encode()


def problem(status, code, *headers):
    body = json.dumps({"code": code, "detail": "scripted"})
    return reply(status, body, "Content-Type: application/problem+json", *headers)


def sums(client):
    return client.launch(**add())["c"].tolist()


def test_one_connection_serves_many_requests(connect, cpu_server):
    with Proxy(cpu_server.url) as proxy, connect(proxy.url) as client:
        for _ in range(3):
            assert sums(client) == [5, 7, 9]
            with pytest.raises(InvalidRequest):
                client.launch(**add(blok=1))
        assert len(proxy.connections) == 1


def test_a_connection_closed_while_idle_is_replaced(connect, cpu_server):
    with Proxy(cpu_server.url) as proxy, connect(proxy.url) as client:
        sums(client)
        proxy.connections[0].shutdown(socket.SHUT_RDWR)
        assert sums(client) == [5, 7, 9]


def test_a_request_that_was_never_read_is_sent_again(connect, cpu_server):
    with Proxy(cpu_server.url, Visit.pass_on, Visit.reset) as proxy, connect(proxy.url) as client:
        assert sums(client) == sums(client) == [5, 7, 9]


def test_a_launch_that_may_have_run_is_not_sent_again(connect, cpu_server):
    script = Visit.pass_on, Visit.hang_up, Visit.pass_on, Visit.hang_up
    with Proxy(cpu_server.url, *script) as proxy, connect(proxy.url) as client:
        sums(client)
        with pytest.raises(ConnectionFailed, match="may have run"):
            sums(client)
        assert len(proxy.heads) == 2
        assert client.devices()[0].id == client.devices()[0].id  # which is harmless to ask for twice


def test_retry_after_is_honoured(connect, cpu_server):
    script = problem(429, "busy", "Retry-After: 1"), problem(503, "unavailable", "Retry-After: 0")
    with Proxy(cpu_server.url, *script) as proxy, connect(proxy.url) as client:
        started = time.monotonic()
        assert sums(client) == [5, 7, 9]
        assert time.monotonic() - started >= 1 and len(proxy.heads) == 3


def test_retrying_has_a_limit(connect, cpu_server):
    with Proxy(cpu_server.url, problem(429, "busy", "Retry-After: 5")) as proxy:
        with connect(proxy.url, retry_seconds=1) as client, pytest.raises(Busy):
            sums(client)
        assert len(proxy.heads) == 1


def chunked(visit):
    head, body = visit.fetch()
    visit.sock.sendall(re.sub(rb"(?i)content-length: \d+", b"Transfer-Encoding: chunked", head) + b"\r\n")
    for start in range(0, len(body), 100):
        visit.sock.sendall(b"%x\r\n%s\r\n" % (len(body[start : start + 100]), body[start : start + 100]))
    visit.sock.sendall(b"0\r\n\r\n")


def until_closed(visit):
    head, body = visit.fetch()
    visit.sock.sendall(re.sub(rb"(?i)content-length: \d+", b"Connection: close", head) + b"\r\n" + body)
    raise EOFError


def byte_by_byte(visit):
    for byte in b"\r\n".join(visit.fetch()):
        visit.sock.sendall(bytes([byte]))
        time.sleep(0)


@pytest.mark.parametrize("framing", [chunked, until_closed, byte_by_byte])
def test_replies_in_any_framing(connect, cpu_server, framing):
    with Proxy(cpu_server.url, framing, framing) as proxy, connect(proxy.url) as client:
        for _ in range(2):
            output = client.launch(**add())["c"]
            assert output.tolist() == [5, 7, 9] and output.flags.writeable and output.flags.aligned


def cut_short(visit):
    visit.sock.sendall(b"\r\n".join(visit.fetch())[:-4])
    raise EOFError


def cut_short_with_no_length(visit):
    visit.sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + visit.fetch()[1][:-4])
    raise EOFError


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (cut_short, "no complete reply"),
        (cut_short_with_no_length, "length"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "not HTTP"),
        (reply(200, "<html>Welcome</html>"), "not one of Launchbay's"),
        (reply(503, "no healthy upstream"), "503 with 'no healthy upstream'"),
        (reply(308, "", "Location: https://elsewhere.invalid/"), "elsewhere.invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_reply_is_an_error_and_the_client_recovers(connect, cpu_server, action, cause):
    with Proxy(cpu_server.url, action) as proxy, connect(proxy.url) as client:
        with pytest.raises(ConnectionFailed, match=cause):
            sums(client)
        assert sums(client) == [5, 7, 9]


@pytest.mark.parametrize("closes", [False, True])
def test_a_refusal_during_a_long_upload_is_read(connect, cpu_server, closes):
    def refuse(visit):
        visit.sock.sendall(problem(413, "too_large"))
        while not closes and visit.stream.read(1 << 20):
            pass
        visit.stream.read(1 << 20)
        raise EOFError

    sent = []
    with Proxy(cpu_server.url, refuse) as proxy, connect(proxy.url, on_upload=lambda n, _: sent.append(n)) as client:
        with pytest.raises(TooLarge):
            client.upload(np.zeros(1 << 30, "uint8"))
        assert max(sent, default=0) < 1 << 30
        assert sums(client) == [5, 7, 9]


def test_timeout_bounds_the_servers_silence(connect, cpu_server):
    released = threading.Event()
    with Proxy(cpu_server.url, lambda _: released.wait()) as proxy, connect(proxy.url, timeout=0.2) as client:
        with pytest.raises(ConnectionFailed, match="timed out"):
            sums(client)
        released.set()


def test_no_server(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with connect(url) as client, pytest.raises(ConnectionFailed, match=f"cannot reach {url}.*launchbay serve"):
            client.devices()


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context, and a client's that trusts it."""
    if not shutil.which("openssl"):
        pytest.skip("needs program: openssl")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1,DNS:gpu.invalid"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    return tls, ssl.create_default_context(cafile=tmp_path / "certificate")


def test_https(connect, cpu_server, certificate):
    tls, trust = certificate
    large = np.arange(5_000_000, dtype="int32")
    with Proxy(cpu_server.url, tls=tls) as proxy:
        with connect(proxy.url, tls=trust) as client:
            stored = client.upload(large)
            np.testing.assert_array_equal(client.download(stored), large)
            client.delete(stored)
            assert sums(client) == [5, 7, 9] and len(proxy.connections) == 1
        with connect(proxy.url) as client, pytest.raises(ConnectionFailed, match="certificate"):
            sums(client)


def test_address_and_key_come_from_the_environment(cpu_server, monkeypatch):
    with Proxy(cpu_server.url, reply(200, '{"buffers": [], "used_bytes": 0, "quota_bytes": 1}')) as proxy:
        monkeypatch.setenv("LAUNCHBAY_URL", f"{proxy.url}/behind/a prefix/")
        monkeypatch.setenv("LAUNCHBAY_KEY", "secret\n")
        with Client() as client:
            assert client.buffers() == [] and "secret" not in repr(client)
        assert proxy.heads[0].startswith(b"GET /behind/a%20prefix/buffers ")
        assert b"\r\nAuthorization: Bearer secret\r\n" in proxy.heads[0]


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("box.invalid:8000", None),
        ("ftp://box.invalid", None),
        ("http://box.invalid:port", None),
        ("http://me:secret@box.invalid", None),
        ("http://box.invalid", "secret\r\nHost: other"),
    ],
)
def test_bad_addresses_and_keys_are_refused_without_showing_secrets(url, key):
    with pytest.raises(InvalidRequest) as refusal:
        Client(url, key)
    assert "secret" not in str(refusal.value)


def doubling(value):
    return add(args={"a": [value] * 3, "b": [value] * 3, "c": zeros(3), "n": 3})


def test_threads_share_a_client(cpu_server):
    with Client(cpu_server.url) as client, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda i: client.launch(**doubling(i))["c"][0], range(100))) == list(range(0, 200, 2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_opens_its_own_connection(cpu_server):
    with Proxy(cpu_server.url) as proxy, Client(proxy.url) as client:
        sums(client)
        if (child := os.fork()) == 0:
            try:
                os._exit(sums(client) != [5, 7, 9])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert sums(client) == [5, 7, 9] and len(proxy.connections) == 2


def test_tasks_share_a_client(cpu_server):
    async def main():
        async with AsyncClient(cpu_server.url) as client:
            return await asyncio.gather(*(client.launch(**doubling(i)) for i in range(150)))

    assert [result["c"][0] for result in asyncio.run(main())] == list(range(0, 300, 2))


def test_a_cancelled_calls_reply_reaches_no_other_call(cpu_server):
    arrived, released = threading.Event(), threading.Event()

    def late(visit):
        arrived.set()
        released.wait()
        visit.pass_on()

    async def main(url):
        async with AsyncClient(url) as client:
            abandoned = asyncio.create_task(client.launch(**doubling(1)))
            await asyncio.to_thread(arrived.wait)
            abandoned.cancel()
            released.set()
            await asyncio.wait([abandoned])
            return await client.launch(**doubling(2))

    with Proxy(cpu_server.url, late) as proxy:
        assert asyncio.run(main(proxy.url))["c"][0] == 4


def test_an_upload_that_never_pauses_does_not_time_out(connect, cpu_server):
    def read_slowly(visit):
        visit.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        left = int(re.search(rb"(?i)content-length: (\d+)", visit.head)[1])
        while left:
            left -= len(visit.stream.read(min(left, 1 << 16)))
            time.sleep(0.015)
        visit.sock.sendall(problem(507, "storage_full"))

    # Reading takes twice the timeout.
    with Proxy(cpu_server.url, read_slowly) as proxy, connect(proxy.url, timeout=1) as client:
        with pytest.raises(StorageFull):
            client.upload(np.zeros(8 << 20, "uint8"))
        assert len(proxy.heads) == 1


@pytest.fixture
def proxies(monkeypatch):
    def use(**variables):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return use


NO_BUFFERS = reply(200, '{"buffers": [], "used_bytes": 0, "quota_bytes": 1}')


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_requests_go_through_the_proxy(connect, cpu_server, proxies, variable):
    with Proxy(cpu_server.url, NO_BUFFERS) as proxy:
        proxies(**{variable: proxy.url.replace("//", "//me:p%40ss@")})
        with connect("http://gpu.invalid:8000/prefix") as client:
            assert client.buffers() == []
        assert proxy.heads[0].startswith(b"GET http://gpu.invalid:8000/prefix/buffers ")
        assert b"\r\nProxy-Authorization: Basic " + base64.b64encode(b"me:p@ss") in proxy.heads[0]


def test_https_is_tunnelled_and_the_proxy_sees_no_key(connect, cpu_server, proxies, certificate):
    tls, trust = certificate
    inside = []

    def tunnel(visit):
        visit.sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with tls.wrap_socket(visit.sock.dup(), server_side=True) as sock, sock.makefile("rb") as stream:
            inside.append(read_head(stream))
            sock.sendall(NO_BUFFERS)
            stream.read()
        raise EOFError

    with Proxy(cpu_server.url, tunnel) as proxy:
        proxies(HTTPS_PROXY=proxy.url.replace("//", "//me:word@"))
        with connect("https://gpu.invalid", "secret", tls=trust) as client:
            assert client.buffers() == []
        assert proxy.heads[0].startswith(b"CONNECT gpu.invalid:443 ") and b"secret" not in proxy.heads[0]
        assert b"Proxy-Authorization" in proxy.heads[0] and b"Proxy-Authorization" not in inside[0]
        assert inside[0].startswith(b"GET /buffers ") and b"Bearer secret" in inside[0]


def test_loopback_and_listed_hosts_use_no_proxy(connect, cpu_server, proxies):
    with Proxy(cpu_server.url) as proxy:
        proxies(HTTP_PROXY=proxy.url, NO_PROXY="other.invalid,.lan.invalid")
        with connect(cpu_server.url) as client:
            assert sums(client) == [5, 7, 9] and not proxy.heads
    for host in ("localhost", "[::1]", "127.8.8.8", "0.0.0.0", "gpu.lan.invalid", "other.invalid"):
        assert ServerAddress(f"http://{host}:8000", None, None).proxy is None


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxies):
    proxies(ALL_PROXY="socks5://me:secret@127.0.0.1:1")
    with pytest.raises(InvalidRequest, match="NO_PROXY") as refusal:
        Client("http://gpu.invalid")
    assert "secret" not in str(refusal.value)


def test_the_blocking_client_starts_without_httpx_or_asyncio():
    program = "import sys, launchbay; launchbay.Client(); assert not {'httpx', 'asyncio'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, env=environment())


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, RuntimeError])
def test_a_signal_that_comes_while_a_reply_is_parsed_is_raised(cpu_server, monkeypatch, interruption):
    def interrupted(*_):
        raise interruption

    with Client(cpu_server.url) as client:
        client.devices()
        with monkeypatch.context() as patch, pytest.raises(interruption):
            patch.setattr("launchbay.client.reply_reader.ReplyReader.on_header", interrupted)
            client.devices()
        assert sums(client) == [5, 7, 9]


def test_a_callbacks_own_error_is_not_taken_for_the_connections(connect, cpu_server):
    def on_upload(sent, total):
        raise BrokenPipeError("the progress bar's")

    with connect(cpu_server.url, on_upload=on_upload) as client, pytest.raises(BrokenPipeError, match="progress"):
        sums(client)
