"""A launch that is bound from an earlier one of its structure is the launch that binding in full gives."""

import asyncio
import copy
import random

import msgspec
import numpy as np
import pytest

from launchbay.binding.inputs import Part, Uploads
from launchbay.binding.template import LaunchTemplate
from launchbay.engine.engine import Engine
from launchbay.protocol.errors import LaunchbayError, UnknownModule
from launchbay.protocol.model import validate
from launchbay.protocol.requests import LAUNCH_REQUEST
from launchbay.settings import Settings
from launchbay.store import Store

OWNER = "a" * 32
SOURCE = """
__global__ void __launch_bounds__(512) scale(const float* x, float* y, unsigned char k, float f, int n, const int* z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = k * f * x[i];
}
__global__ void tables(void** rows, void* any) {}
int main() { scale<<<1, 64>>>(0, 0, 0, 0, 0, 0); }
"""
PTX = """.version 7.0
.target sm_70
.address_size 64
.visible .entry k(.param .u64 p, .param .u32 n, .param .b64 q) { ret; }
"""


class Draw:
    """Mostly right values, and now and then one that must be refused, or that changes what binding decides."""

    def __init__(self, seed, buffers):
        self.chance, self.buffers, self.parts = random.Random(seed), buffers, {}
        self.n = self.chance.randint(1, 40)

    def often(self, usual, *others):
        return usual if self.chance.random() < 0.93 else self.chance.choice(others)

    def size(self):
        return self.often(self.n, 0, self.n + 1, 300_000, 1 << 47)

    def part(self, name):
        self.parts[name] = Part(self.often("float32", "float64", "int32"), (self.size(),))
        return name

    def array(self, kind):
        chance = self.chance
        values = [self.often(chance.random(), 1e300, "nan") for _ in range(min(self.size(), 50))]
        return {
            "list": lambda: self.often(values, [[1], [2, 3]], [{"fields": {}}]),
            "data": lambda: {"data": values, "shape": self.often([len(values)], [1, len(values)], [99])},
            "base64": lambda: {"base64": self.often("AACAPw==", "?", "AAAA")},
            "zeros": lambda: {"shape": self.often(self.size(), [self.n, 2], -1, 1.5)},
            "empty": lambda: {"shape": self.size(), "empty": self.often(True, False)},
            "fill": lambda: {"shape": self.size(), "fill": self.often(chance.random(), 1e300)},
            "range": lambda: {"shape": self.size(), "range": {"step": self.often(self.n, 1e38)}},
            "random": lambda: {"shape": self.size(), "random": {"seed": chance.randrange(6)}},
            "buffer": lambda: {"buffer": self.often(self.buffers[0], *self.buffers, "0" * 32)},
            "part": lambda: {"part": self.often(self.part(f"#{chance.random()}"), "absent")},
        }[kind]()

    def numbers(self):
        k = self.often(self.chance.randrange(256), 256, -1, 1.5, True, None, 1 << 70)
        return [k, self.often(self.chance.random(), 3, 1e300, "inf", "x"), self.often(self.n, 1 << 31)]

    def geometry(self):
        usual = self.chance.choice([{"threads": self.n}, {"grid": 1, "block": 64}, {"grid": [2, self.n], "block": 32}])
        return self.often(usual, {"block": 64}, {"threads": 9, "block": 1024}, {"threads": 0}, {"threads": None})

    def request(self, form, x, y, wanted):
        scale = {"source": SOURCE, "kernel": "scale"} | self.geometry()
        k, f, n = self.numbers()
        named = {"k": k, "f": f, "n": n, "z": None}
        match form:
            case "by position":
                return scale | {"args": [self.array(x), self.array(y), k, f, n, None]}
            case "verified":
                return scale | {
                    "args": {"y": self.array(y), "x": self.array(x)} | named,
                    "expect": {"y": self.array(wanted)},
                }
            case "shared":
                arrays = {"a": self.array(x), "b": self.array(y), "want": self.array(wanted)}
                args = [{"array": self.often("a", "b")}, {"array": "a"}, k, f, {"value": n, "dtype": "int32"}, None]
                return scale | {"arrays": arrays, "args": args, "expect": {"a": {"array": "want"}}, "keep": ["a"]}
            case "uploaded by name":
                self.part(self.often("x", "y", "other"))
                return scale | {"args": {"y": self.array(y)} | named, "outputs": ["x", "y"], "repeat": 2}
            case "ptx":
                first = {"shape": self.size(), "dtype": self.often("int8", "float16")}
                return {
                    "ptx": PTX,
                    "args": [first, self.often(n, -n), {"dtype": "float64", "value": f}],
                } | self.geometry()
        rows = [{"shape": self.size(), "dtype": "int32"}] * self.chance.randint(1, 3)
        return scale | {"kernel": "tables", "args": [self.often(rows, [[1, 2]]), rows[0]]}


async def described(preparing):
    try:
        launch = await preparing
    except LaunchbayError as error:
        return error.problem()
    fields = msgspec.structs.asdict(launch) | {"seeds": launch.inputs.seeds_of(0), "compile_seconds": 0}
    fields["areas"] = [(a.sealed, a.size, [(at, bytes(data)) for at, data in a.contents]) for a in launch.areas]
    return fields | {"inputs": None}


@pytest.fixture
def with_engine(tmp_path):
    async def main(scenario):
        settings = Settings(devices=["cpu"], data_dir=tmp_path)
        async with Engine(settings, Store(settings)) as engine:
            await scenario(engine)

    return lambda scenario: asyncio.run(main(scenario))


def test_templates_agree_with_binding_in_full(with_engine, monkeypatch):
    bound, bind = [], LaunchTemplate.bind
    monkeypatch.setattr(LaunchTemplate, "bind", lambda *given: bound.append(bind(*given)) or bound[-1])
    kinds = ["list", "data", "base64", "zeros", "empty", "fill", "range", "random", "buffer", "part"]
    forms = ["by position", "verified", "shared", "uploaded by name", "ptx", "tables"]

    async def in_full(engine, fields, uploads):
        return await engine.prepare(OWNER, validate(LAUNCH_REQUEST, fields), uploads)

    async def scenario(engine):
        stored = [np.ones(5, "float32"), np.ones(5, "int32"), np.ones((2, 3), "float32")]
        buffers = [engine.store.buffers.put(OWNER, a.dtype.name, a.shape, a.data.cast("B")).id for a in stored]
        chance = random.Random(0)
        for number in range(90):
            choices = forms[number % len(forms)], *chance.choices(kinds, k=3)
            for _ in range(30):
                draw = Draw(chance.random(), buffers)
                fields = draw.request(*choices)
                uploads = Uploads(draw.parts)
                expected = await described(in_full(engine, copy.deepcopy(fields), uploads))
                assert await described(engine.prepare_fields(OWNER, fields, uploads)) == expected, fields

    with_engine(scenario)
    assert sum(launch is not None for launch in bound) > 400 and bound.count(None) > 200


def test_a_template_serves_only_its_owner_and_only_while_its_module_exists(with_engine):
    async def scenario(engine):
        fields = {"ptx": PTX, "threads": 1, "args": [None, 1, None]}
        module = (await engine.prepare_fields(OWNER, fields)).first_kernel.module
        fields = {"module": module, "threads": 1, "args": [None, 1, None]}
        for _ in range(3):
            await engine.prepare_fields(OWNER, fields)
        with pytest.raises(UnknownModule):
            await engine.prepare_fields("b" * 32, fields)
        await engine.compiler.delete(OWNER, module)
        with pytest.raises(UnknownModule):
            await engine.prepare_fields(OWNER, fields)

    with_engine(scenario)


def test_zeros_do_not_take_the_dtype_of_an_earlier_upload_of_their_name(with_engine):
    async def scenario(engine):
        fields = {"source": "__global__ void k(float* x) {}", "threads": 1, "arrays": {"x": {"shape": [2]}}}
        for _ in range(3):
            await engine.prepare_fields(OWNER, fields, Uploads({"x": Part("complex64", (2,))}))
        assert (await engine.prepare_fields(OWNER, fields)).plan.run.arrays[0].dtype == "float32"

    with_engine(scenario)
