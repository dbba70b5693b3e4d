"""Modules, buffers, tuning, and how results and errors reach the user."""

import asyncio
import pickle
import warnings

import numpy as np
import pytest

import launchbay
from client.support import ADD, Proxy, add
from launchbay import AsyncClient, Client, MismatchWarning, random, zeros
from launchbay.protocol import errors

SCALE = """#ifndef FACTOR
#define FACTOR 2
#endif
__global__ void scale(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }"""


def test_every_public_name_exists_and_every_error_is_public():
    assert all(getattr(launchbay, name) for name in launchbay.__all__)
    assert {name for name, value in vars(errors).items() if getattr(value, "code", None)} <= set(launchbay.__all__)


def test_both_clients_have_the_same_methods():
    assert [name for name in dir(Client) if name[0] != "_"] == [name for name in dir(AsyncClient) if name[0] != "_"]


def test_devices(either):
    devices = either.devices()
    assert devices[0].max_threads_per_block == 1024 and devices.versions.nvrtc
    assert devices[0].id in repr(devices)


def test_a_kernel_is_called_like_a_function(gpu):
    a, b = np.random.default_rng(0).random((2, 100), "float32")
    module = gpu.compile(source=ADD)
    assert list(module) == ["add"] and "add(const float* a, const float* b, float* c, int n)" in repr(module)
    result = module["add"](gpu.upload(a), b, zeros(100), a.size, threads=100, expect={"c": a + b})
    assert result and result.verification.passed and result.module == module.id and list(result) == ["c"]
    np.testing.assert_array_equal(result["c"], a + b)
    with pytest.raises(launchbay.UnknownKernel, match="It has: add"):
        module["sub"]
    with pytest.raises(KeyError, match="outputs="):
        result["a"]


def test_a_reference_by_name(gpu):
    source = SCALE + "__global__ void plain(const float* x, float* y) { *y = *x + *x; }"
    assert gpu.launch(source=source, kernel="scale", threads=1, args=[[3], zeros(1)], reference="plain").verification


def test_first_mistakes_are_told_their_mend(gpu):
    with pytest.raises(launchbay.InvalidRequest, match=r"write \(8, 100\)"):
        zeros(8, 100)
    for wrong in ({"expect": np.ones(3)}, {"reference": np.add}):
        with pytest.raises(launchbay.InvalidRequest, match=r'expect=\{"y": array\}'):
            gpu.launch(**add(**wrong))
    with pytest.raises(KeyError, match="not by position"):
        gpu.launch(**add())[2]


def test_an_async_kernel_is_awaited(server):
    async def main():
        async with AsyncClient(server.url) as gpu:
            module = await gpu.compile(source=ADD)
            return await module["add"]([1], [2], zeros(1), 1, threads=1)

    assert asyncio.run(main())["c"].tolist() == [3]


def test_template_and_qualified_names(gpu):
    module = gpu.compile(source="namespace n { template <class T, int V> __global__ void put(T* x) { *x = V; } }")
    assert module["n::put<short, 7>"](zeros(1), threads=1)["x"].tolist() == [7]


def test_code_is_sent_again_when_the_module_is_gone(gpu):
    tested, reference = (gpu.compile(source=SCALE, defines={"FACTOR": factor}) for factor in ("3", "(1 + 2)"))
    for module in (tested, reference):
        gpu.delete(module)
    with pytest.raises(launchbay.UnknownModule):
        gpu.launch(module=tested.id, threads=1, args=[[1], zeros(1)])
    result = tested["scale"]([1], zeros(1), threads=1, reference=reference["scale"])
    assert result.verification.passed and result["y"].tolist() == [3] and result.module == tested.id
    gpu.delete(tested)
    assert ".entry" in gpu.ptx(tested)


def test_artefacts_can_be_sent_back(gpu):
    module = gpu.compile(source=ADD)
    assert [param.size for param in gpu.compile(binary=gpu.cubin(module)).kernels[0].params] == [8, 8, 8, 4]
    assert len(gpu.compile(ptx=gpu.ptx(module).encode()).kernels) == 1
    assert "FADD" in gpu.sass(module)


def test_buffers(either):
    kept = either.launch(**add(keep=["c"])).buffers["c"]
    assert either.download(kept).tolist() == [5, 7, 9]
    assert either.launch(**add(args=[kept, {"buffer": kept}, zeros(3), 3]))["c"].tolist() == [10, 14, 18]
    assert kept.id in [stored.id for stored in either.buffers()]
    either.delete(kept.id)
    with pytest.raises(launchbay.UnknownBuffer):
        either.download(kept)


@pytest.mark.parametrize("streamed", [False, True])
def test_tune(timer, streamed):
    x = np.arange(4, dtype="float32")
    variants = [{"defines": {"FACTOR": 3}}, {"defines": {"FACTOR": "?"}}, {"args": {"x": x}}]
    seen = []
    launch = {"source": SCALE, "threads": 4, "args": {"x": x, "y": zeros(4)}, "expect": {"y": 2 * x}}
    tuning = timer.tune(**launch, variants=iter(variants), on_variant=seen.append if streamed else None)
    assert tuning and tuning.best.settings is variants[2]
    statuses = {0: "mismatch", 1: "compile_error", 2: "ok"}
    assert {variant.index: variant.status for variant in tuning.variants} == statuses
    assert {variant.index: variant.status for variant in seen} == (statuses if streamed else {})
    assert "FACTOR=3" in repr(tuning) and "<table>" in tuning._repr_html_()


def test_modules_as_variants_keep_their_own_code(gpu_server):
    with Client(gpu_server.url) as gpu:
        wrong, right = gpu.compile(source=SCALE, defines={"FACTOR": 3}), gpu.compile(source=SCALE)
        gpu.delete(right)
        variants = [{}, {"module": right}, {"defines": {"FACTOR": 2}}]
        tuning = gpu.tune(module=wrong, threads=1, args=[[1], zeros(1)], expect={"y": [2]}, variants=variants)
    assert {variant.index: variant.status for variant in tuning.variants} == {0: "mismatch", 1: "ok", 2: "ok"}


def test_an_exception_from_a_callback_is_the_callers(timer):
    def stop(variant):
        raise OSError("enough")

    with pytest.raises(OSError, match=r"^enough$"):
        timer.tune(**add(expect={"c": [5, 7, 9]}), variants=[{"block": 1}, {"block": 3}], on_variant=stop)
    assert timer.launch(**add())["c"].tolist() == [5, 7, 9]


WRONG = add(expect={"c": [5, 8, 9]})


def test_an_ignored_mismatch_warns_at_the_users_line(gpu):
    with pytest.warns(MismatchWarning, match="c has 1 wrong value") as dropped:
        gpu.launch(**WRONG)
    result = gpu.launch(**WRONG)
    with pytest.warns(MismatchWarning) as read:
        result["c"], result["c"]
    assert [warning.filename for warning in [*dropped, *read]] == [__file__] * 2


@pytest.mark.parametrize("look", [bool, repr, lambda result: result.verification])
def test_a_mismatch_that_was_seen_does_not_warn(gpu, look):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = gpu.launch(**WRONG)
        look(result)
        assert result["c"].tolist() == [5, 7, 9] and not result
        del result
    assert not caught


def test_the_servers_warnings_are_pythons(gpu):
    with pytest.warns(launchbay.LaunchbayWarning, match="zeros_would_pass"):
        gpu.launch(**add(expect={"c": [5, 7, 9]}, tolerance={"atol": 100}))


def test_a_result_prints_its_verdict_and_can_be_pickled(gpu):
    result = pickle.loads(pickle.dumps(gpu.launch(**WRONG)))
    text = " ".join(repr(result).split())
    assert "c float32 3 5 7 9" in text and "MISMATCH: c has 1 wrong value" in text and "[1] 7 8" in text


def test_a_benchmark_prints_its_figures(timer):
    text = repr(timer.launch(**add(benchmark={"seconds": 0.01, "flops": 3})))
    assert "median" in text and "GFLOP/s" in text


def test_printed_text_stays_text(gpu):
    result = gpu.launch(source='__global__ void k() { printf("<script>\\x1b[2J\\r"); }', threads=1)
    assert result.stdout == "<script>\x1b[2J\r"
    assert "<script>\\x1b[2J\\r" in repr(result) and "&lt;script&gt;" in result._repr_html_()


def test_errors_show_what_the_user_needs(gpu):
    broken = "__global__ void k(float* x) {\r\n\r\n    x[0] = missing;\r\n}"
    for request in ({"source": broken}, add(reference={"source": broken})):
        with pytest.raises(launchbay.CompileError) as error:
            gpu.launch(**{"threads": 1, "args": [random(1)]} | request)
        assert "3 |     x[0] = missing;" in error.value.__notes__[0]
    assert pickle.loads(pickle.dumps(error.value)).diagnostics[0]["line"] == 3
    with pytest.raises(launchbay.CompileError, match=r"source=Path\('add.cu'\)"):
        gpu.compile(source="add.cu")
    with pytest.raises(launchbay.VerificationFailed) as error:
        gpu.launch(**WRONG, strict=True)
    assert "expected" in error.value.__notes__[0]


def test_a_kernels_own_failure_is_never_retried(cpu_server):
    with Proxy(cpu_server.url) as proxy, Client(proxy.url) as gpu:
        with pytest.raises(launchbay.KernelFault) as error:
            gpu.launch(source='__global__ void k() { printf("last words"); assert(0); }', threads=1)
        assert len(proxy.heads) == 1 and "last words" in error.value.__notes__[0]
