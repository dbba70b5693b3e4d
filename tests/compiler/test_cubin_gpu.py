"""What is read from a cubin, against what the driver says of the loaded module."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from compiler.compiler_kit import HEADER, VARIED, nvcc
from compiler.driver_view import device_arch, loaded_figures

pytestmark = pytest.mark.gpu

HAND_WRITTEN = f"""{HEADER}
.visible .global .u32 counter;
.entry private_linkage(.param .u16 n) .maxntid 8, 4 {{ ret; }}
.weak .entry weak_linkage(.param .u64 p) {{
    .shared .align 4 .b8 words[16];
    .reg .b32 %r;
    .reg .b64 %p;
    ld.param.u64 %p, [p];
    ld.volatile.shared.b32 %r, [words];
    st.b32 [%p], %r;
    ret;
}}
"""


@pytest.fixture(scope="module")
def driver():
    """Calls a function in a process of its own, so that the tests' process never holds a context."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda *call: process.submit(*call).result()


@pytest.mark.parametrize("kind", ["source", "hand-written", "ptx", "cubin", "fatbin", "relocatable"])
def test_figures_are_the_drivers(driver, node, tmp_path, kind):
    arch = driver(device_arch)
    if kind == "source":
        artifact = node.artifact(arch, source=VARIED)
    elif kind == "hand-written":
        artifact = node.artifact(arch, ptx=HAND_WRITTEN)
    elif kind == "ptx":
        artifact = node.artifact(arch, ptx=nvcc(tmp_path, VARIED, "-ptx", f"-arch={arch}").decode())
    else:
        options = {
            "cubin": ["-cubin"],
            "fatbin": ["-fatbin", "-Xfatbin=-compress-all"],
            "relocatable": ["-cubin", "-rdc=true"],
        }
        artifact = node.artifact(arch, binary=nvcc(tmp_path, VARIED, *options[kind], f"-arch={arch}"))
    kernels = {
        kernel.symbol: {
            "registers": kernel.registers,
            "shared_bytes": kernel.shared_bytes,
            "local_bytes": kernel.local_bytes,
            "cluster": kernel.required_cluster or (0, 0, 0),
            "params": [param.type.size for param in kernel.params],
        }
        for kernel in artifact.kernels
    }
    variables = {variable.symbol: variable.type.size for variable in artifact.variables}
    their_kernels, their_variables, thread_limits = driver(
        loaded_figures, artifact.image, list(kernels), list(variables)
    )
    differences = {name: (ours, their_kernels[name]) for name, ours in kernels.items() if ours != their_kernels[name]}
    assert not differences, f"ours, then the driver's: {differences}"
    assert len(kernels) >= 2 and variables and variables == their_variables
    (bounded,) = (kernel for kernel in artifact.kernels if kernel.max_threads)
    assert bounded.max_threads == thread_limits[bounded.symbol]
