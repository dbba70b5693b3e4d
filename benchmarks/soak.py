"""Keeps a server of its own under load while kernels fault and workers die: `python -m benchmarks.soak [neighbour]`.

`soak` checks every result, and that memory and descriptors stay flat. `neighbour` measures what a key that faults
without pause costs another key. Both exit with 1 if their promise does not hold.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.caller import FAULT, KILLED, SCALE, SPIN, STATEFUL, Caller, attempt

MIB = 1 << 20
ALLOWED_GROWTH = {"host MiB": 64, "largest compiler MiB": 64, "shared MiB": 32, "device MiB": 64, "descriptors": 8}
WARM_UP_SHARE = 10


@dataclass
class Service:
    process: psutil.Process
    address: str
    keys: list[str]
    operator_keys: int = 0  # how many of them send operator steps, for which each new worker must import PyTorch

    def caller(self, number: int) -> Caller:
        return Caller(self.address, self.keys[number % len(self.keys)])

    def workers(self) -> list[psutil.Process]:
        """Oldest first."""
        (forks,) = (child for child in self.process.children() if child.name() == "lb-worker:fork")
        return sorted(forks.children(), key=lambda worker: (worker.create_time(), worker.pid))

    def usage(self) -> dict[str, float]:
        """What the service holds once every key has a worker again, and the extra spares have gone."""
        for number in range(len(self.keys)):
            self.caller(number).launcher(random.Random(0))
        for number in range(self.operator_keys):
            self.caller(number).operator(random.Random(0))
        caller, deadline = self.caller(0), time.monotonic() + 15
        while time.monotonic() < deadline:
            if caller.metric("device_spares") == 1 and len(self.workers()) == len(self.keys) + 1:
                break
            time.sleep(0.1)
        time.sleep(1.5)  # the device's free memory is read once a second
        processes = [self.process, *self.process.children(recursive=True)]
        # How many compilers there are follows the last burst of requests, so the largest one stands for them all.
        compilers = [process for process in processes if process.name() == "lb-compile"]
        processes = [process for process in processes if process not in compilers]
        descriptors = max(process.num_fds() for process in compilers) - len(compilers)  # the API has a channel to each
        shared = {}
        for path in (path for process in processes for path in Path(f"/proc/{process.pid}/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                if "memfd:staging" in os.readlink(path):  # a cache, whose size follows the last burst of requests
                    shared[path.stat().st_ino] = path.stat().st_size
                else:
                    descriptors += 1
        usage = {
            "host MiB": sum(process.memory_full_info().pss for process in processes) / MIB,
            "largest compiler MiB": max(process.memory_info().rss for process in compilers) / MIB,
            "shared MiB": sum(shared.values()) / MIB,
            "descriptors": descriptors,
        }
        (device,) = json.loads(caller.send("GET", "/devices"))["devices"]
        if device["backend"] == "cuda":
            usage["device MiB"] = (device["memory_bytes"] - device["free_memory_bytes"]) / MIB
        return usage


@contextlib.contextmanager
def serving(device: str, key_count: int) -> Iterator[Service]:
    keys = [f"soak-{number}" for number in range(key_count)]
    with tempfile.TemporaryDirectory(prefix="launchbay-soak-") as folder:
        command = [sys.executable, "-m", "launchbay", "serve", "--devices", device, "--data-dir", folder]
        settings = {"KEYS": ",".join(keys), "LOG_LEVEL": "error", "HOST": "127.0.0.1", "PORT": "0"}
        environment = os.environ | {f"LAUNCHBAY_{name}": value for name, value in settings.items()}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                address = server.stdout.readline().strip().partition("http://")[2]
                if not address:
                    sys.exit("The server did not start.")
                service = Service(psutil.Process(server.pid), address, keys)
                for caller in map(service.caller, range(key_count)):
                    for source in (SCALE, STATEFUL, FAULT, SPIN):
                        caller.send("POST", "/kernels/compile", json.dumps({"source": source}).encode())
                    caller.small(random.Random(0))
                yield service
            finally:
                server.terminate()


def client(
    address: str, key: str, operators: bool, seed: str, counts: Any, number: int, running: Any, pipe: Connection
) -> None:
    """For each message, launches for as long as `running` says, and answers with the outcomes."""
    chance = random.Random(seed)
    while pipe.recv():
        caller, outcomes = Caller(address, key), Counter[str]()
        while running.value:
            kinds = [caller.small, caller.binary, caller.stateful, caller.batch, caller.launcher, caller.operator]
            (launch,) = chance.choices(kinds, [12, 7, 1, 1, 1, 2 * operators])
            outcomes[attempt(launch, chance)] += 1
            counts[number] += 1
        pipe.send(outcomes)


@dataclass
class Tally:
    launches: Counter[str] = field(default_factory=Counter)
    disruptions: Counter[str] = field(default_factory=Counter)
    seconds: float = 0


class Soak:
    """The first key is left in peace, so that its worker lives long enough to show a leak."""

    def __init__(self, service: Service, options: argparse.Namespace) -> None:
        context = multiprocessing.get_context("spawn")
        self.tally = Tally()
        self._service = service
        self._seed = options.seed
        self._deadline: float = time.monotonic() + options.seconds
        self._counts = context.RawArray("q", options.clients)
        self._running = context.RawValue("b", 0)
        self._pipes = []
        for number in range(options.clients):
            ours, theirs = context.Pipe()
            key, seed = service.keys[number % options.keys], f"{options.seed} {number}"
            operators = number % options.keys < service.operator_keys
            arguments = service.address, key, operators, seed, self._counts, number, self._running, theirs
            context.Process(target=client, args=arguments, daemon=True).start()
            theirs.close()
            self._pipes.append(ours)

    def _reach(self, launches: float) -> bool:
        while sum(self._counts) < launches and time.monotonic() < self._deadline:
            time.sleep(0.01)
        return time.monotonic() < self._deadline

    def _disrupt(self, key: int, plan: list[tuple[float, str]]) -> list[tuple[str, str]]:
        caller, chance, outcomes = self._service.caller(key), random.Random(f"{self._seed} {plan}"), []
        for due, kind in plan:
            if not self._reach(due):
                break
            outcomes.append((kind, self._kill(chance) if kind == "kill" else caller.disrupt(kind)))
        return outcomes

    def _kill(self, chance: random.Random) -> str:
        while True:
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                chance.choice(self._service.workers()[1:]).kill()
                return "ok"
            time.sleep(0.01)

    def run(self, launches: int, disruptions: int) -> None:
        """Disruptions are spread evenly over the launches, which go on until the last disruption is over."""
        started, first, victims = time.monotonic(), sum(self._counts), len(self._service.keys) - 1
        chance = random.Random(f"{self._seed} {launches}")
        kinds = [["kernel_fault", "timeout", "kill"][index % 3] for index in range(disruptions)]
        chance.shuffle(kinds)
        plan = [(first + launches * (index + 0.5) / disruptions, kind) for index, kind in enumerate(kinds)]
        self._running.value = 1
        for pipe in self._pipes:
            pipe.send(True)
        with ThreadPoolExecutor(victims) as threads:
            for outcomes in threads.map(lambda key: self._disrupt(key + 1, plan[key::victims]), range(victims)):
                self.tally.disruptions.update(kind for kind, _ in outcomes)
                self.tally.launches.update(outcome for _, outcome in outcomes if outcome != "ok")
        self._reach(first + launches)
        self._running.value = 0
        for pipe in self._pipes:
            self.tally.launches += pipe.recv()
        self.tally.seconds += time.monotonic() - started

    def close(self) -> None:
        for pipe in self._pipes:
            with contextlib.suppress(BrokenPipeError):
                pipe.send(False)


def soak(options: argparse.Namespace) -> bool:
    launches, disruptions = options.launches // WARM_UP_SHARE, options.disruptions // WARM_UP_SHARE
    with serving(options.device, options.keys) as service, contextlib.ExitStack() as stack:
        (device,) = json.loads(service.caller(0).send("GET", "/devices"))["devices"]
        service.operator_keys = min(options.operator_keys, options.keys) if device.get("torch") else 0
        load = stack.enter_context(contextlib.closing(Soak(service, options)))
        load.run(launches, disruptions)
        before = service.usage()
        load.run(options.launches - launches, options.disruptions - disruptions)
        after = service.usage()
    tally = load.tally
    total, right = tally.launches.total(), tally.launches.pop("ok", 0)
    killed = sum(tally.launches.pop(text) for text in list(tally.launches) if KILLED in text)
    print(f"{total} launches from {options.clients} clients under {options.keys} keys in {tally.seconds:.1f} s")
    print(f"They include batches and launchers, and {service.operator_keys} of the keys sent operator steps.")
    print("disruptions: " + ", ".join(f"{count} {kind}" for kind, count in sorted(tally.disruptions.items())))
    print(f"{right} right, {killed} lost with a killed worker, {tally.launches.total()} wrong or failed")
    for text, count in tally.launches.most_common(5):
        print(f"  {count} x {text}")
    flat = {name: after[name] - before[name] <= ALLOWED_GROWTH[name] for name in before}
    for name, held in flat.items():
        print(f"{name}: {before[name]:.0f} after warm-up, {after[name]:.0f} at the end: {'flat' if held else 'GREW'}")
    finished = total >= options.launches and tally.disruptions.total() == options.disruptions
    if not finished:
        print(f"The soak was cut short after {options.seconds:g} s.")
    return finished and not tally.launches and killed <= tally.disruptions["kill"] and all(flat.values())


def _latencies(caller: Caller, seconds: float, outcomes: Counter[str]) -> list[float]:
    chance, samples, deadline = random.Random(0), [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline:
        outcomes[attempt(caller.small, chance)] += 1
        samples.append(1000 * (time.perf_counter() - started))
    return samples


def _fault_until(caller: Caller, deadline: float, most: int) -> list[str]:
    outcomes: list[str] = []
    while len(outcomes) < most and time.monotonic() < deadline:
        outcomes.append(caller.disrupt("kernel_fault"))
    return outcomes


def neighbour(options: argparse.Namespace) -> bool:
    outcomes = Counter[str]()
    with serving(options.device, 2) as service, ThreadPoolExecutor(1) as threads:
        caller = service.caller(0)
        _latencies(caller, options.seconds / 10, outcomes)
        quiet, noisy = _latencies(caller, options.seconds / 5, outcomes), []
        deadline = time.monotonic() + options.seconds * 0.7
        faulting = threads.submit(_fault_until, service.caller(1), deadline, options.disruptions)
        while not faulting.done():
            noisy += _latencies(caller, 0.05, outcomes)
        outcomes.update(faults := faulting.result())
    for label, samples in (("quiet", quiet), (f"beside {len(faults)} faults", noisy)):
        median, tail = statistics.median(samples), np.percentile(samples, 99)
        print(f"{label}: median {median:.3f} ms, p99 {tail:.3f} ms, worst {max(samples):.1f} ms of {len(samples)}")
    ratio = statistics.median(noisy) / statistics.median(quiet)
    del outcomes["ok"]
    print(f"The median is {ratio:.2f} times its quiet figure. Failed: {dict(outcomes) or 'none'}.")
    return ratio <= 3 and not outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=["soak", "neighbour"], default="soak")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--launches", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--keys", type=int, default=4, choices=range(2, 9))
    parser.add_argument("--operator-keys", type=int, default=1, help="keys that send PyTorch operators, if it is there")
    parser.add_argument("--disruptions", type=int, help="faults, timeouts and kills (100; for neighbour, at most 40)")
    parser.add_argument("--seconds", type=float, help="when to stop at the latest (600; for neighbour, 10)")
    parser.add_argument("--seed", type=int, default=0)
    run, disruptions, seconds = (soak, 100, 600) if parser.parse_args().mode == "soak" else (neighbour, 40, 10)
    parser.set_defaults(disruptions=disruptions, seconds=seconds)
    passed = run(parser.parse_args())
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
