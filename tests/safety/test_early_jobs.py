"""Short launches of one key are sent to its worker while it runs another. Each still has only its own fate."""

import random

import pytest

from harness import wait_for
from safety.safety_kit import Wire, message, queued, settled, spin
from samples import one


def storing(value):
    return one("x[0] = v;", "int* x, int v", args=[[0], value])


def outcome(result):
    return result.get("code") or result["outputs"]["x"]["data"][0]


def test_a_launch_that_fails_or_lingers_among_short_ones_costs_only_itself(server):
    odd = [
        (one("x[1] = 1;", "int* x", args=[[0]]), "out_of_bounds"),
        (one("__trap();", "int* x", args=[[0]]), "kernel_fault"),
        (spin(5, timeout=0.05), "timeout"),
        (one("x[0] = malloc(4) ? 7 : 0;", "int* x", args=[[0]]), 7),
    ]
    cases = [(storing(value), value) for value in range(120)]
    chance = random.Random(1)
    for case in odd * 2:
        cases.insert(chance.randrange(8, len(cases)), case)
    results = server.post("/launches", launches=[launch for launch, _ in cases])["results"]
    assert list(map(outcome, results)) == [wanted for _, wanted in cases]


def behind_a_long_launch(server, *later):
    """A batch whose short launches are followed by one that does not end soon, and then by these."""
    for launch in (spin(0), *later):
        server.launch(**launch | ({"args": [0]} if "timeout" in launch else {}))
    wire = Wire(server, message({"launches": [*map(storing, range(8)), spin(30), *later]}, "/launches"))
    worker = server.busy_worker()
    wait_for(lambda: queued(server) >= min(len(later), 5))  # on two cores, a batch has six launches under way
    return wire, worker


def test_launches_that_waited_in_a_killed_worker_run_in_another(shared):
    wire, worker = behind_a_long_launch(shared, *map(storing, range(8, 14)))
    with wire:
        worker.kill()
        assert list(map(outcome, wire.reply().json()["results"])) == [*range(8), "unavailable", *range(8, 14)]
    settled(shared)


def test_another_key_waits_for_only_one_long_launch(shared):
    wire, worker = behind_a_long_launch(shared, spin(30), spin(30))
    with wire, Wire(shared, message(storing(5), key="bob")) as other:
        wait_for(lambda: queued(shared) == 3)
        worker.kill()
        other.socket.settimeout(20)
        assert outcome(other.reply().json()) == 5
    settled(shared)


@pytest.mark.parametrize("short", [0, 3])
def test_a_client_that_leaves_takes_its_waiting_launches_along(shared, short):
    wire, _ = behind_a_long_launch(shared, *map(storing, range(short)), spin(30))
    wire.close(reset=True)
    settled(shared)
    with Wire(shared, message(storing(5))) as after:
        after.socket.settimeout(20)
        assert outcome(after.reply().json()) == 5
