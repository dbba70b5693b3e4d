import itertools

import numpy as np
import pytest

from cpu.cpu_kit import Call, compile_source
from cpu.reference_gpu import REPLAY, ReferenceGpu
from launchbay import Client


@pytest.fixture(scope="session")
def reference_gpu():
    gpu = ReferenceGpu()
    yield gpu
    gpu.save()


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture
def served(cpu_server):
    """Launches a source's only kernel through a server, by default in one block."""
    with Client(cpu_server.url) as client:
        yield lambda source, *args, **fields: client.launch(source=source, args=args, **{"grid": 1} | fields)


@pytest.fixture(params=["cpu", pytest.param("against-gpu", marks=() if REPLAY else pytest.mark.gpu)])
def launch(request):
    """Runs the kernel `k` on the CPU device, and returns its arguments. Against a GPU, both must leave the same arrays.

    `ulps` is for kernels with approximate instructions or an open order. It counts in the last place of the largest of
    each element and `scale`.
    """
    gpu = None if request.param == "cpu" else request.getfixturevalue("reference_gpu")
    counter = itertools.count()

    def run(source, *args, options=(), ulps=0, scale=0, **geometry):
        call, ptx = Call(list(args), **geometry), source if ".entry" in source else compile_source(source, *options)
        if gpu is None:
            return call.on_cpu(ptx)
        positions = [position for position, arg in enumerate(args) if isinstance(arg, np.ndarray)]
        prefix = f"{request.node.name} {next(counter)}"

        def on_gpu():
            after = gpu.launch(ptx, call)
            # Only what changed is kept, which makes a record much smaller.
            return [np.frombuffer(ptx.encode(), "u1"), *(_bytes(after[at]) ^ _bytes(args[at]) for at in positions)]

        text, *changes = gpu.ask([f"{prefix} ptx", *(f"{prefix} {position}" for position in positions)], on_gpu)
        if text is None:
            pytest.skip("the record does not have this launch")
        results = call.on_cpu(text.tobytes().decode())
        for position, change in zip(positions, changes, strict=True):
            got = results[position]
            _compare(position, got, (change ^ _bytes(args[position])).view(got.dtype).reshape(got.shape), ulps, scale)
        return results

    return run


def _bytes(array):
    return np.frombuffer(array.tobytes(), "u1")


def _compare(position, got, expected, ulps, scale):
    same = (_bytes(got) == _bytes(expected)).reshape(*got.shape, -1).all(axis=-1)
    if ulps and got.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            same |= np.abs(got - expected) <= ulps * np.spacing(np.maximum(np.abs(expected), scale))
        same |= np.isnan(got) & np.isnan(expected)
    wrong = np.argwhere(~same)
    examples = [
        f"{index.tolist()} cpu {got[*index]!r} gpu {expected[*index]!r}" for index in wrong[:: len(wrong) // 8 + 1]
    ]
    assert same.all(), f"argument {position}: {len(wrong)} of {got.size} differ: {'; '.join(examples)}"
