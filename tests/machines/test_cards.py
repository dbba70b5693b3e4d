"""Cards and drivers that the tests do not have, played by a stand-in driver under the real bindings."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from harness import Server, problem, wait_for
from launchbay.compiler import toolkit
from machines.machine_kit import refusal, stand_in
from safety.safety_kit import TENSORS, tensors
from samples import UNTOUCHED, npy

CRASH = {"source": "__global__ void crash() {}", "threads": 1}
CUDA_12 = toolkit.nvrtc_version().startswith("12.")
VERSION = 12000 if CUDA_12 else 13000


def card(folder, **macros):
    return stand_in(folder, **{"VERSION": VERSION} | macros)


def works(caller):
    return caller.output("x", source=UNTOUCHED, threads=1, args=[{"dtype": "int32", "data": [1, 2]}]) == [1, 2]


@pytest.mark.parametrize("when_full", ["DEVICE_UNAVAILABLE", "OUT_OF_MEMORY"])
def test_a_card_with_room_for_one_context_serves_every_key_through_faults_and_idle_times(tmp_path, when_full):
    settings = {"LAUNCHBAY_KEYS": "ann,bob", "LAUNCHBAY_IDLE_SECONDS": "1"}
    with Server(env=card(tmp_path, CONTEXTS=1, WHEN_FULL=when_full) | settings, key="ann") as server:
        assert works(server)
        wait_for(lambda: "no_room_for_a_spare" in server.log)
        server.refused("kernel_fault", **CRASH)
        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(works, [server.caller(key) for key in ("ann", "bob") * 3]))
        wait_for(lambda: server.metric("launchbay_device_spares"))  # the idle worker has made room for it
        assert works(server)
        assert server.http.get("/readyz").status_code == 200


def test_a_card_that_another_process_holds_names_the_causes(tmp_path):
    assert "exclusive mode. If that is MPS, stop it" in refusal(card(tmp_path, CONTEXTS=0))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Freshly booted, with little memory to pin and no virtual memory, and as old as the stack allows."""
    folder = tmp_path_factory.mktemp("driver")
    macros = {"DEVICE_FILE": f'"{folder}/nvidia-uvm"', "MOST_PINNED": 8 << 20, "VIRTUAL_MEMORY": 0}
    env = card(folder, CAPABILITY=60 if CUDA_12 else 75, **macros) | {"LAUNCHBAY_STAGING_BYTES": "32MiB"}
    with Server(env=env) as server:
        yield server


def test_the_driver_may_make_its_device_files_after_a_reboot(awkward):
    assert works(awkward)


def test_arrays_that_cannot_be_pinned_are_copied_all_the_same(awkward):
    for count in (1_500_000, 1_800_000, 2_100_000):  # each makes the server drop the memory of an earlier one
        values = np.arange(count, dtype="int32")
        reply = awkward.http.post(
            "/launch", content=tensors({"source": UNTOUCHED, "threads": 1}, x=values), headers=TENSORS
        )
        assert reply.content.endswith(values.tobytes())


def test_without_virtual_memory_no_kernel_can_change_a_stored_array(awkward):
    buffer = awkward.http.post("/buffers", content=npy(np.full(4 << 20, 7, "int8"))).json()["id"]
    source = "__global__ void scribble(const signed char* x, signed char* y) {}"
    for _ in range(2):
        assert awkward.output("y", source=source, threads=1, args=[{"buffer": buffer}, [0]]) == [7]


def test_without_virtual_memory_repeated_runs_carry_a_warning(awkward):
    source = "__global__ void scribble(const signed char* x, signed char* y) {}"
    args = [{"shape": 1, "random": {"low": 1, "high": 9}}, [0]]
    fields = {"source": source, "threads": 1, "args": args}
    assert "unprotected" in [each["code"] for each in awkward.launch(**fields, benchmark={"seconds": 0.01})["warnings"]]


def test_the_peak_of_a_card_with_64_lanes(awkward):
    (device,) = awkward.http.get("/devices").json()["devices"]
    assert device["peak_float32_flops"] == pytest.approx(10.6e12, rel=0.01)  # NVIDIA's figure for the P100


def test_an_old_card_compiles_without_warnings(awkward):
    module = awkward.compile(source=UNTOUCHED)
    ptx = awkward.http.get(f"/kernels/{module['module']}/ptx").text
    for built in (module, awkward.compile(ptx=ptx)):
        assert not built.get("diagnostics") and not built.get("log")


@pytest.mark.parametrize(
    ("macros", "advice"),
    [
        ({"CAPABILITY": 130}, "cuda13 extra" if CUDA_12 else "Upgrade the package cuda-toolkit"),
        ({"CAPABILITY": 37 if CUDA_12 else 70}, "too old" if CUDA_12 else "cuda12 extra"),
        ({"VERSION": VERSION - 920}, "Update the driver"),
    ],
)
def test_a_card_or_driver_outside_the_stack_is_told_what_to_change(tmp_path, macros, advice):
    assert advice in refusal(card(tmp_path, **macros))


@pytest.mark.skipif(not CUDA_12, reason="CUDA 13 builds nothing before sm_75")
def test_sass_before_sm_75_comes_from_a_cuda_12_toolkit(tmp_path):
    if not (triton := importlib.util.find_spec("triton")):
        pytest.skip("needs program: Triton, for its nvdisasm")
    program = Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm"
    (tmp_path / "bin").mkdir()
    with Server(env={"CUDA_HOME": str(tmp_path)}) as server:
        old, new = (server.compile(source=UNTOUCHED, arch=arch)["module"] for arch in ("sm_60", "sm_80"))
        assert "CUDA 12 toolkit" in problem(server.http.get(f"/kernels/{old}/sass"), "unsupported")["detail"]
        (tmp_path / "bin/nvdisasm").symlink_to(program)
        assert all("EXIT" in server.http.get(f"/kernels/{module}/sass").text for module in (old, new))
