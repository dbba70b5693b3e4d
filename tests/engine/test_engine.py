"""The engine works with no server and no socket."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

from launchbay.binding.inputs import Part, Uploads
from launchbay.engine.engine import Engine
from launchbay.protocol.errors import InvalidRequest, Unsupported
from launchbay.protocol.model import validate
from launchbay.protocol.requests import COMPILE_REQUEST, LAUNCH_REQUEST, TUNE_REQUEST
from launchbay.settings import Settings
from launchbay.store import Store

OWNER = "a" * 32
SCALE = "__global__ void scale(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }"
X = np.float32([1, 2, 3])
DOUBLE = {"source": SCALE, "defines": {"FACTOR": 2}, "threads": 3, "args": {"y": {"shape": [3]}}}
VARIANTS = [{"defines": {"FACTOR": 3}}, {"defines": {"FACTOR": 2}}, {"defines": {"FACTOR": "?"}}]
UPLOADS = Uploads({"x": Part("float32", X.shape, X)})


@pytest.fixture
def with_engine(tmp_path):
    def run(device, scenario):
        async def main():
            settings = Settings(devices=[device], data_dir=tmp_path)
            async with Engine(settings, Store(settings)) as engine:
                await scenario(engine)
                assert engine.scheduler.staging.budget.used == 0

        asyncio.run(main())

    return run


class Bytes:
    def __init__(self, data):
        self.data = data

    async def read_into(self, view):
        view[:], self.data = self.data[: len(view)], self.data[len(view) :]

    async def require_end(self):
        assert not self.data


def doubled(outcome):
    values = np.frombuffer(outcome.contents["y"], np.float32).tolist()
    outcome.close()
    return values


def test_compile_and_launch(with_engine, device):
    async def scenario(engine):
        module = await engine.compile(OWNER, validate(COMPILE_REQUEST, {"source": SCALE, "defines": {"FACTOR": 2}}))
        assert [param.name for param in module.kernels[0].params] == ["x", "y"]
        outcome = await engine.launch(OWNER, validate(LAUNCH_REQUEST, DOUBLE | {"expect": {"y": [2, 4, 6]}}), UPLOADS)
        assert outcome.result.module == module.module and outcome.result.verification.passed
        assert doubled(outcome) == [2, 4, 6]

        prepared = await engine.prepare(OWNER, validate(LAUNCH_REQUEST, DOUBLE), Uploads({"x": Part("float32", (3,))}))
        for x in (X, -X):
            assert doubled(await engine.run(OWNER, prepared, Bytes(x.tobytes()))) == (2 * x).tolist()

    with_engine(device, scenario)


def test_tune(with_engine, device):
    async def scenario(engine):
        request, seen = validate(TUNE_REQUEST, DOUBLE | {"expect": {"y": [2, 4, 6]}, "variants": VARIANTS}), []
        if device == "cpu":
            with pytest.raises(Unsupported, match="needs a GPU"):
                await engine.tune(OWNER, request, UPLOADS)
            return
        ranking = await engine.tune(OWNER, request, UPLOADS, on_variant=seen.append)
        assert [variant.status for variant in ranking.variants] == ["ok", "mismatch", "compile_error"]
        assert ranking.best.settings == VARIANTS[1] and sorted(variant.index for variant in seen) == [0, 1, 2]

    with_engine(device, scenario)


def test_tuning_needs_something_to_compare_with():
    with pytest.raises(InvalidRequest, match='"expect" or "reference"'):
        validate(TUNE_REQUEST, DOUBLE | {"variants": VARIANTS})


def test_importing_the_engine_loads_no_http_library():
    program = "import sys, launchbay.engine.engine; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "launchbay.engine.engine" in loaded
    assert not {"fastapi", "starlette", "uvicorn", "httpx", "httptools"} & set(loaded)
