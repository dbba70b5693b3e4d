"""Keys share nothing, and take turns on the device."""

import contextlib
import json
import select
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from family import holds
from harness import Server, problem, wait_for
from safety.safety_kit import TENSORS, Wire, fresh, message, occupy, queued, settings, settled, spin, tensors
from samples import UNTOUCHED, add, npy, one

KEYS = [uuid.uuid4().hex for _ in range(3)]


@pytest.fixture(scope="module")
def private():
    with Server(env=settings(keys=",".join(KEYS), max_workers=2), key=KEYS[0]) as server:
        yield server


def test_modules_and_cache_hits_are_a_keys_own(shared):
    bob, code = shared.caller("bob"), {"source": fresh()["source"]}
    module = shared.compile(**code)["module"]
    for suffix in ("", "/ptx", "/cubin", "/sass"):
        problem(bob.http.get(f"/kernels/{module}{suffix}"), "unknown_module")
    problem(bob.http.delete(f"/kernels/{module}"), "unknown_module")
    bob.refused("unknown_module", module=module, threads=1, args=[[0]])
    assert not bob.compile(**code)["cached"]
    assert bob.http.delete(f"/kernels/{module}").status_code == 204
    assert shared.compile(**code)["cached"]


def test_buffers_are_a_keys_own(shared):
    bob = shared.caller("bob")
    buffer = shared.http.post("/buffers", content=npy(np.float32([7, 8, 9]))).json()["id"]
    assert shared.output("c", **add(args={"a": {"buffer": buffer}})) == [11, 13, 15]
    assert buffer not in bob.http.get("/buffers").text
    problem(bob.http.get(f"/buffers/{buffer}"), "unknown_buffer")
    problem(bob.http.delete(f"/buffers/{buffer}"), "unknown_buffer")
    bob.refused("unknown_buffer", **add(args={"a": {"buffer": buffer}}))
    (folder,) = (path.parent.name for path in shared.data_dir.glob(f"buffers/*/{buffer}"))
    bob.refused("unknown_buffer", **add(args={"a": {"buffer": f"../{folder}/{buffer}"}}))


def test_printed_output_goes_to_its_own_request_alone(shared):
    for ending, code in (("__trap();", "kernel_fault"), ("x[1] = 0;", "out_of_bounds"), ("", None)):
        request = one(f'printf("private"); {ending}', args=[[0]])
        assert shared.http.post("/launch", json=request).json().get("code") == code
        assert shared.caller("bob").launch(**add())["stdout"] == shared.launch(**add())["stdout"] == ""


def test_a_worker_holds_one_keys_data_and_no_child_holds_a_key(private):
    markers = [uuid.uuid4().bytes for _ in range(2)]
    for key, marker in zip(KEYS, markers, strict=False):
        caller = private.caller(key)
        body = tensors({"source": UNTOUCHED, "threads": 1}, x=np.frombuffer(marker * 4096, np.uint8))
        assert caller.http.post("/launch", content=body, headers=TENSORS).content.endswith(marker)
        caller.launch(**add(args={"a": [1] * 20_000}))
    wait_for(lambda: private.metric("launchbay_device_spares") == 1)
    found = [[holds(worker, marker) for marker in markers] for worker in private.workers()]
    assert found == [[True, False], [False, True], [False, False]]

    children = [child for name in ("worker", "compile", "json") for child in private.children(name)]
    forks = {child.parent() for child in children}
    assert len(children) >= 5
    for process in [*children, *forks]:
        assert not holds(process, KEYS[0].encode())
        assert not [name for name in process.environ() if name.startswith("LAUNCHBAY")]
        assert all(connection.family == socket.AF_UNIX for connection in process.net_connections("all"))
    assert holds(private.api, KEYS[0].encode())
    for child in children:
        status = Path(f"/proc/{child.pid}/status").read_text()
        assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and "CapEff:\t0000000000000000" in status


def test_more_keys_than_workers_take_turns(private):
    for key in KEYS * 2:
        assert private.caller(key).output("c", **add()) == [5, 7, 9]
        assert private.metric("launchbay_device_workers") <= 2
    wait_for(lambda: len(private.workers()) == 3)


def test_a_key_with_a_backlog_does_not_hold_up_another(shared):
    shared.caller("bob").launch(**spin(0))
    running, _ = occupy(shared)
    with contextlib.ExitStack() as stack:
        backlog = [stack.enter_context(Wire(shared, message(spin(40)))) for _ in range(4)]
        wait_for(lambda: queued(shared) == 4)
        latecomer = stack.enter_context(Wire(shared, message(spin(0), key="bob")))
        wait_for(lambda: queued(shared) == 5)
        running.close()
        ready, _, _ = select.select([wire.socket for wire in (*backlog, latecomer)], [], [], 60)
        assert ready == [latecomer.socket]
        assert latecomer.reply().status_code == 200
    settled(shared)


CONFINED = """
import json, os, socket, sys
from launchbay.worker.confinement import confine_worker

folder, port = sys.argv[1], int(sys.argv[2])
if sys.argv[3] == "confined":
    confine_worker()
attempts = {
    "tcp": lambda: socket.socket().connect(("127.0.0.1", port)),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port)),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/socket"),
    "read": lambda: open(f"{folder}/key").read(),
    "list": lambda: os.listdir(folder),
    "write": lambda: open(f"{folder}/new", "w"),
    "delete": lambda: os.unlink(f"{folder}/key"),
    "parent's environment": lambda: open(f"/proc/{os.getppid()}/environ").read(),
}
allowed = {}
for name, attempt in attempts.items():
    try:
        attempt()
        allowed[name] = True
    except PermissionError:
        allowed[name] = False
print(json.dumps(allowed))
"""


@pytest.mark.parametrize("state", ["confined", "free"])
def test_the_sandbox_refuses_the_network_and_files(tmp_path_factory, state):
    folder = tmp_path_factory.mktemp("box")
    (folder / "key").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(folder / "socket"))
        unix.listen()
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind(tcp.getsockname())
            command = [sys.executable, "-c", CONFINED, folder, str(tcp.getsockname()[1]), state]
            allowed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert len(allowed) == 8 and set(allowed.values()) == {state == "free"}, allowed


def test_source_cannot_include_the_data_folder(shared):
    (shared.data_dir / "note").write_text("do_not_echo_this")
    refusal = shared.refused("compile_error", **one("", source=f'#define P "{shared.data_dir}/note"\n#include P\n'))
    assert "do_not_echo_this" not in json.dumps(refusal)
