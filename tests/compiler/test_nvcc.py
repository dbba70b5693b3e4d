"""With nvcc as its compiler, a file is built as it is, as confined as with NVRTC, and described in the same way."""

import json
import shutil
import tempfile

import pytest
from msgspec.structs import replace

from compiler.compiler_kit import Node, endless, until
from launchbay.compiler import nvcc, programs
from launchbay.protocol.code import Code
from launchbay.protocol.errors import CompileError, InvalidRequest, UnknownKernel, Unsupported

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs program: nvcc")

DESCRIBED = {
    "source": """#include "deep/lib/view.h"
    __constant__ View views[2];
    static __device__ float gain = 2;
    #ifdef NEVER
    __device__ int absent;
    #endif
    extern "C" __global__ void plain(const float* in, size_t n) { extern __shared__ int s[]; s[n] = *in * gain; }
    namespace ops { template <class T> __global__ void typed(T* out, View view) {
        int unused;
        *out = view.scale * TWICE(N) + views[1].tag;
    } }
    int main() { plain<<<1, 1>>>(nullptr, 0); }""",
    "headers": {
        "lib/view.h": '#pragma once\n#include "../../up.h"\nstruct View { char tag; real scale; };',
        "../up.h": "typedef double real;",
    },
    "defines": {"N": "3", "TWICE(n)": "(2 * n)"},
    "kernels": ("typed<short>",),
}


def description(artifact):
    kernels = [
        (one.symbol, one.signature, one.params, one.dynamic_shared, one.blank_constants) for one in artifact.kernels
    ]
    return (
        kernels,
        set(artifact.variables),
        artifact.templates,
        artifact.instances,
        artifact.diagnostics,
        artifact.stateful,
    )


@needs_nvcc
def test_signatures_and_warnings_are_the_default_compilers(node):
    built = node.artifact(compiler="nvcc", **DESCRIBED)
    assert description(built) == description(node.artifact(**DESCRIBED))
    assert [one.name for one in built.kernels] == ["plain", "ops::typed<short>"] and "launchbay" not in built.ptx


@needs_nvcc
def test_gnu_extensions_and_thrust_run(server):
    source = """#include <thrust/complex.h>
    #define LEAST(a, b) ({ __typeof__(a) p = (a), q = (b); p < q ? p : q; })
    template <class T> __global__ void k(T* x) { x[0] = (thrust::complex<T>(x[0], x[1]) * LEAST(x[1], x[2])).imag(); }"""
    request = {"source": source, "kernel": "k<float>", "threads": 1, "args": {"x": [1, 2, 3]}}
    assert server.output("x", compiler="nvcc", **request) == [4, 2, 3]
    without_macro = request | {"source": source.replace("LEAST(x[1], x[2])", "2")}
    assert "Thrust" in server.refused("compile_error", **without_macro)["detail"]


@needs_nvcc
@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("\n__global__ void k() { typo(); }", 2, '"typo" is undefined'),
        ('\n\n#include "missing.h"', 3, 'Send it in "headers"'),
        ('__global__ void k() {\nasm("wgmma.fence.sync.aligned;"); }', 2, '"sm_90a"'),
    ],
)
def test_errors_have_their_lines_and_advice(node, source, line, words):
    with pytest.raises(CompileError) as refusal:
        node.artifact(source=source, compiler="nvcc")
    first = refusal.value.diagnostics[0]
    assert (first["file"], first["line"]) == ("kernel.cu", line) and words in first["message"]
    assert '"nvcc"' not in refusal.value.detail and tempfile.gettempdir() not in refusal.value.log


@needs_nvcc
def test_an_instance_that_is_no_kernel(node):
    with pytest.raises(UnknownKernel, match="flaot"):
        node.artifact(source="template <class T> __global__ void k() {}", kernels=("k<flaot>",), compiler="nvcc")


@needs_nvcc
def test_a_build_is_the_same_in_any_folder(node):
    code = Code(source="namespace { __global__ void k(int* x) { *x = 1; } }", compiler="nvcc")
    assert node.build(code, owner="1" * 32)[0].image == node.build(code, owner="2" * 32)[0].image


@needs_nvcc
def test_it_reads_writes_and_runs_nothing_else(node, tmp_path):
    (tmp_path / "secret.h").write_text("#error confidential\n")
    escape = f"../../../../../../../..{tmp_path}/written.h"
    with pytest.raises(CompileError) as refusal:
        node.artifact(
            source=f'#define NAME "{tmp_path}/secret.h"\n#include "{escape}"\n#include NAME',
            headers={escape: "", f"{tmp_path}/absolute.h": "", "a": "", "a.h": "", "a.h/b.h": "", "kernel.cu": ""},
            defines={"A": f"$(touch {tmp_path}/ran)", "B": f"`touch {tmp_path}/ran`"},
            compiler="nvcc",
        )
    assert "cannot open source file" in refusal.value.detail and "confidential" not in json.dumps(
        refusal.value.problem()
    )
    assert [path.name for path in tmp_path.iterdir()] == ["secret.h"]


@needs_nvcc
def test_the_time_limit_ends_every_program(tmp_path):
    with Node(tmp_path, compile_seconds=2) as node:
        with pytest.raises(CompileError, match="limit of 2 seconds"):
            node.build(replace(endless(), compiler="nvcc"))
        node.run(until(lambda: not node.fork_server.children(recursive=True)))


def test_a_server_without_it_says_how_to_install_it(node, monkeypatch):
    monkeypatch.setattr(nvcc, "installation", nvcc.installation.__wrapped__)
    monkeypatch.setattr(programs.shutil, "which", lambda *_, **__: None)
    with pytest.raises(Unsupported, match="Install the CUDA toolkit's nvcc"):
        node.artifact(source="__global__ void k() {}", compiler="nvcc")


def test_it_is_only_for_source(node):
    with pytest.raises(InvalidRequest, match='"source"'):
        node.artifact(ptx=".version 7.8", compiler="nvcc")


def test_only_nvcc_changes_a_modules_id():
    ids = [Code(source="s", **field).id for field in ({}, {"compiler": "nvrtc"}, {"compiler": "nvcc"})]
    assert ids[0] == ids[1] != ids[2]


@needs_nvcc
@pytest.mark.parametrize("annotation", ["__device__", "\\\n BOTH"])
def test_a_host_function_may_define_a_device_lambda(cpu_server, annotation):
    source = f"""#define BOTH __host__ __device__
    template <class F> __global__ void each(F f) {{ f(); }}
    __global__ void k(int* x) {{ *x = 7; }}
    void host(int* x) {{ each<<<1, 1>>>([=] {annotation} {{ *x = 1; }}); }}"""
    assert cpu_server.output("x", source=source, compiler="nvcc", kernel="k", threads=1, args=[[0]]) == [7]
