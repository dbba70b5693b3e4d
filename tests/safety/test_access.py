"""Who may call the service, and what it says about them."""

import json
import os
import re
import socket
import stat
import subprocess
import uuid

import httpx
import numpy as np
import pytest

from family import stopped
from harness import Server, problem, wait_for
from launchbay.api import peers
from safety.safety_kit import Wire, head, settings
from samples import add, npy, one

PROBES = ["/healthz", "/readyz", "/metrics"]
FOREIGN = [
    {"Host": "gpu-box"},
    {"Host": "localhost.example"},
    {"Host": "127.0.0.1.example:8000"},
    {"Origin": "http://site.example"},
    {"Origin": "http://localhost:1"},
    {"Origin": "null"},
    {"Forwarded": "for=192.0.2.1"},
    {"X-Forwarded-For": "192.0.2.1"},
    {"X-Real-IP": "192.0.2.1"},
    {"Via": "1.1 proxy"},
]


@pytest.fixture(scope="module")
def work(cpu_server):
    """The method and a path of every route but the probes."""
    paths = cpu_server.http.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), re.sub(r"{\w+}", "0" * 32, path)) for path in paths for method in paths[path]]
    assert len(routes) >= 16
    return [route for route in routes if route[1] not in PROBES]


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_without_keys_only_this_machine_may_call(cpu_server, shared, work, headers):
    for method, path in [*work, ("GET", "/"), ("GET", "/openapi.json")]:
        problem(cpu_server.http.request(method, path, headers=headers), "forbidden")
    assert [cpu_server.http.get(path, headers=headers).status_code for path in PROBES] == [200] * 3
    assert shared.http.get("/devices", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:80"])
def test_without_keys_the_services_own_page_may_call(cpu_server, host):
    assert cpu_server.http.get("/devices", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("value", [None, "", "Bearer", "Bearer an", "Bearer ann,bob", "Basic ann", "ann"])
def test_every_route_but_the_probes_needs_a_key(shared, work, value):
    headers = {} if value is None else {"Authorization": value}
    with httpx.Client(base_url=shared.url, headers=headers, trust_env=False) as http:
        for method, path in work:
            reply = http.request(method, path)
            problem(reply, "unauthorized")
            assert reply.headers["www-authenticate"] == "Bearer"
        assert [http.get(path).status_code for path in PROBES] == [200] * 3


def test_listening_widely_makes_a_key_and_keeps_it(tmp_path):
    keys = []
    for _ in range(2):
        with Server("--host", "0.0.0.0", env=settings(data_dir=tmp_path, linger_seconds=0)) as server:
            printed = server.process.stdout.readline() + server.process.stdout.readline()
            keys.append(key := (tmp_path / "key").read_text().strip())
            assert f'curl -H "Authorization: Bearer {key}" {server.url}/devices' in printed
            assert server.url.startswith("http://127.0.0.1:")
            problem(server.http.get("/devices"), "unauthorized")
            assert server.caller(key).http.get("/devices").status_code == 200
            assert key not in server.log
    assert keys[0] == keys[1] and len(keys[0]) >= 32
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


def test_a_port_in_use_is_a_clear_error(shared):
    second = Server("--port", httpx.URL(shared.url).port)
    run = subprocess.run(second._command, env=second.env, capture_output=True, text=True, timeout=60)
    assert run.returncode == 2
    assert "cannot listen" in run.stderr and "Traceback" not in run.stderr


def test_logs_and_metrics_have_request_ids_and_nothing_of_a_users(shared):
    word, number = f"secret_{uuid.uuid4().hex}", 918273645
    args = {word: [number]}
    requests = [
        one(f'printf("{word} %d", {word}[0]);', f"int* {word}", args=args),
        one(f"assert({word}[0] == 0);", f"int* {word}", args=args),
        one(f"{word}[1] = 0;", f"int* {word}", args=args),
        one(word),
        add(**{word: number}),
        add(device=word),
    ]
    replies = [shared.http.post("/launch", json=request) for request in requests]
    replies.append(shared.http.post("/buffers", content=npy(np.ones(1)).replace(b"(1,), }", b"(1L,),}")))
    replies += [shared.http.get(path) for path in (f"/{word}", f"/buffers/{word}", f"/devices?{word}")]
    replies.append(shared.http.get("/devices", headers={"Authorization": f"Bearer {word}"}))
    replies.append(shared.http.get("/devices", headers={"X-Request-Id": f'"{word}'}))
    replies.append(shared.http.get("/devices", headers={"X-Request-Id": "chosen-by.the_client"}))
    wait_for(lambda: "chosen-by.the_client" in shared.log)

    lines = {line.get("id"): line for line in map(json.loads, shared.log.splitlines())}
    for reply in replies:
        assert lines[reply.headers["x-request-id"]]["status"] == reply.status_code
    for text in (shared.log, shared.http.get("/metrics").text):
        assert word not in text and str(number) not in text and not re.search(r"\b(ann|bob)\b", text)


def test_metrics_count_requests_by_route_and_code(shared):
    series = 'launchbay_requests_total{code="%s",route="/launch"}'
    before = [shared.metric(series % code) for code in ("ok", "invalid_request")]
    shared.launch(**add())
    for _ in range(2):
        shared.refused("invalid_request")
    assert [shared.metric(series % code) for code in ("ok", "invalid_request")] == [before[0] + 1, before[1] + 2]
    assert shared.metric("launchbay_device_ready") == 1
    assert shared.metric("launchbay_device_busy_seconds_total") > 0


def as_user(uid, server, data, *, close_at_once=False):
    """What the server sends to another user of this machine."""
    if os.geteuid() != 0:
        pytest.skip("needs program: setuid, which takes root")
    os.seteuid(uid)
    try:
        peer = socket.socket()
    finally:
        os.seteuid(0)
    with peer:
        peer.connect(("127.0.0.1", httpx.URL(server.url).port))
        peer.sendall(data)
        return b"" if close_at_once else b"".join(iter(lambda: peer.recv(1 << 16), b""))


def test_without_keys_other_users_of_the_machine_are_told_how_to_set_keys(cpu_server, shared):
    def get(server, path, **keywords):
        return as_user(54321, server, head(0, path, {"Connection": "close"}, method="GET", **keywords))

    for version in ("1.1", "1.0"):  # nginx's proxy_pass sends the latter, and no forwarding header
        reply = get(cpu_server, "/devices", version=version)
        assert reply.startswith(b"HTTP/1.1 403") and b"LAUNCHBAY_KEYS" in reply
    assert get(cpu_server, "/healthz").startswith(b"HTTP/1.1 200")
    assert get(shared, "/devices").startswith(b"HTTP/1.1 200")


def test_another_user_cannot_pass_for_root_by_closing_the_socket(cpu_server):
    buffer = cpu_server.post("/buffers", dtype="int8", data=[54, 32, 1])["id"]
    with stopped(cpu_server.api):
        as_user(54321, cpu_server, head(0, f"/buffers/{buffer}", method="DELETE"), close_at_once=True)
    assert cpu_server.http.get(f"/buffers/{buffer}").status_code == 200


@pytest.mark.parametrize("find", [peers.ask_netlink, peers.search_proc])
@pytest.mark.parametrize(
    ("listen", "connect"), [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
)
def test_the_kernel_names_a_peers_user(find, listen, connect):
    """Java connects to an IPv4 address from an IPv6 socket."""
    try:
        listener = socket.create_server((listen, 0), family=socket.AF_INET6 if ":" in listen else socket.AF_INET)
        peer = socket.create_connection((connect, listener.getsockname()[1]))
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listener, peer, listener.accept()[0] as accepted:
        ends = accepted.getpeername(), accepted.getsockname()
        assert find(*ends) == (os.geteuid(), os.fstat(peer.fileno()).st_ino)
        assert peers.is_own_user(*ends)
        assert find(ends[1], (listen, 1)) is None  # a listener on a peer's port does not stand in for it
        peer.close()
        assert not peers.is_own_user(*ends)


def test_without_keys_a_request_must_name_its_host(cpu_server, shared):
    request = b"GET /devices HTTP/1.0\r\nAuthorization: Bearer ann\r\n\r\n"
    with Wire(cpu_server, request) as keyless, Wire(shared, request) as keyed:
        problem(keyless.reply(), "forbidden")
        assert keyed.reply().status_code == 200
