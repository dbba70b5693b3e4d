"""`map`, on both clients."""

import asyncio
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import httpx
import numpy as np
import pytest

from client.support import ADD, Proxy, add, read_body
from launchbay import AsyncClient, Client, CompileError, ConnectionFailed, InvalidRequest, KernelFault, zeros
from launchbay.protocol.safetensors import MEDIA_TYPE


@pytest.fixture(params=["blocking", "async", "async iterable"])
def mapped(request):
    """Appends to `outcomes`, and stops when it has `most`."""

    def blocking(url, launches, outcomes, most):
        with Client(url) as gpu:
            for outcome in itertools.islice(gpu.map(launches), most):
                outcomes.append(outcome)

    async def later(launches):
        for launch in launches:
            yield launch

    async def asynchronous(url, launches, outcomes, most):
        async with AsyncClient(url) as gpu:
            async for outcome in gpu.map(launches if request.param == "async" else later(launches)):
                outcomes.append(outcome)
                if len(outcomes) == most:
                    break

    def run(url, launches, outcomes=None, most=None):
        outcomes = [] if outcomes is None else outcomes
        if request.param == "blocking":
            blocking(url, launches, outcomes, most)
        else:
            asyncio.run(asynchronous(url, launches, outcomes, most))
        return outcomes

    return run


def test_results_come_in_order_though_the_iterable_reuses_its_array(mapped, server):
    def launches():
        x = np.zeros(50, "float32")
        for index in range(150):
            x[:] = index
            yield {"source": ADD, "threads": 50, "args": [x, x, zeros(1 + index % 50), 1 + index % 50]}

    results = mapped(server.url, launches())
    assert [result["c"].tolist() for result in results] == [[2 * i] * (1 + i % 50) for i in range(150)]


def test_an_error_takes_its_launchs_place(mapped, cpu_server):
    deep = []
    for _ in range(100):
        deep = [deep]
    trap = {"source": "__global__ void k() { __trap(); }", "threads": 1}
    bad = [{"source": "?", "threads": 1}, trap, add(threads=object()), "text", add(args=[deep])]
    outcomes = mapped(cpu_server.url, [each for launch in bad for each in (launch, add())])
    assert [type(each) for each in outcomes[::2]] == [CompileError, KernelFault, *[InvalidRequest] * 3]
    assert [each["c"].tolist() for each in outcomes[1::2]] == [[5, 7, 9]] * 5
    assert list(map(bool, outcomes)) == [False, True] * 5


@pytest.mark.parametrize(
    "executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=get_context("spawn"))]
)
def test_a_yielded_error_is_lost_neither_when_a_pool_returns_it_nor_when_it_raises_it(executor, mapped, cpu_server):
    outcomes = mapped(cpu_server.url, [{"source": "?", "threads": 1}])
    with executor(1) as pool:
        assert not all(pool.submit(list, outcomes).result())
        with pytest.raises(CompileError):
            pool.submit(exec, "raise error", {"error": outcomes[0]}).result()


def test_an_endless_iterable_is_read_only_a_little_ahead(mapped, cpu_server):
    taken = itertools.count()
    assert len(mapped(cpu_server.url, (add() for _ in taken), most=20)) == 20
    assert next(taken) < 500


def test_an_iterable_that_fails_loses_no_result(mapped, cpu_server):
    outcomes = []
    with pytest.raises(ZeroDivisionError):
        mapped(cpu_server.url, (add(threads=3 + 0 // (10 - i)) for i in range(20)), outcomes)
    assert [each["c"].tolist() for each in outcomes] == [[5, 7, 9]] * 10


def test_a_dropped_module_is_sent_again_and_a_large_launch_goes_too(cpu_server):
    with Client(cpu_server.url) as gpu:
        module = gpu.compile(source=ADD + "// for map")
        gpu.delete(module)
        arrays = [np.full(n, n, "float32") for n in (3, 1 << 20, 5)]
        results = gpu.map({"kernel": module["add"], "threads": 2, "args": [x, x, zeros(2), 2]} for x in arrays)
        assert [result["c"][1] for result in results] == [6, 2 << 20, 10]


def test_a_lost_server_is_raised(mapped, cpu_server):
    with pytest.raises(ConnectionFailed):
        mapped(cpu_server.url.replace("http:", "https:"), [add()])


@pytest.fixture
def holding(cpu_server):
    """A proxy that answers a short batch once a long one has come, and sets `left` if that one's client leaves."""
    held, left = threading.Event(), threading.Event()

    def hold_the_long_one(visit):
        body = read_body(visit.head, visit.stream)
        if len(body) < 10_000:
            held.wait(20)
            reply = httpx.post(f"{cpu_server.url}/launches", content=body, headers={"Accept": MEDIA_TYPE}).content
            return visit.sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))
        held.set()
        visit.sock.settimeout(20)
        if not visit.sock.recv(1):
            left.set()

    with Proxy(cpu_server.url, hold_the_long_one, hold_the_long_one) as proxy:
        proxy.left = left
        yield proxy


SHORT_THEN_LONG = [add()] * 4 + [add(source=ADD + " " * 10_000)]


def test_leaving_the_loop_cancels_what_was_read_ahead(mapped, holding):
    assert len(mapped(holding.url, SHORT_THEN_LONG, most=1)) == 1
    assert holding.left.wait(20) and len(holding.heads) == 2


def test_a_program_ends_though_it_holds_an_unfinished_map(holding):
    program = f"import launchbay; held = launchbay.Client({holding.url!r}).map({SHORT_THEN_LONG}); next(held)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert holding.left.wait(20)


def test_a_tensor_without_dense_values_costs_only_its_launch(cpu_server):
    torch = pytest.importorskip("torch", reason="needs program: torch")
    tensors = [torch.ones(3).to_sparse(), torch.ones(3, device="meta"), torch.ones(3)]
    with Client(cpu_server.url) as gpu:
        *refused, result = gpu.map(add(args=[x, x, zeros(3), 3]) for x in tensors)
    assert [type(each) for each in refused] == [InvalidRequest] * 2 and result["c"].tolist() == [2, 2, 2]


def test_an_asynchronous_iterable_may_wait_for_its_own_results(cpu_server):
    async def main():
        values = asyncio.Queue()

        async def launches():
            while (value := await values.get()) < 20:
                yield add(threads=1, args=[[value], [value], zeros(1), 1])

        values.put_nowait(1)
        seen = []
        async with AsyncClient(cpu_server.url) as gpu, asyncio.timeout(60):
            async for result in gpu.map(launches()):
                seen.append(int(result["c"][0]))
                values.put_nowait(seen[-1])
        return seen

    assert asyncio.run(main()) == [2, 4, 8, 16, 32]
