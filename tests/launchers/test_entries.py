"""Where `entry` may stand, how it is found, and what replies say of it."""

import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest

from client.support import environment
from launchbay import LaunchbayWarning, empty, random, zeros
from launchers.kit import ARGS, RELU, failure, forward, solve

WHOLE = "relu<<<(n + 127) / 128, 128>>>(x, y, n);"
HELLO = '#include <cstdio>\n__global__ void hello() { printf("hi\\n"); }\nint main() { const int two = 2; dim3 block(two, 3); hello<<<two, block>>>(); }\n'


def test_a_reply_lists_the_launches(gpu):
    result = gpu.launch(source=solve(f'printf("n is %d\\n", n); for (int i = 0; i < 70; i++) {WHOLE}'), args=ARGS)
    assert result["y"].tolist() == [0, 2, 0, 4] and result.stdout == "n is 4\n"
    assert (result.entry, result.kernel, result.grid, result.block) == ("solve", "relu", (1, 1, 1), (128, 1, 1))
    assert len(result.launches) == 64 and "launch" in repr(result)


def test_a_launcher_that_covers_too_little_fails(gpu):
    launch = {"args": [random(1000), empty(1000), 1000], "reference": {"source": solve(WHOLE)}}
    assert gpu.launch(source=solve("relu<<<4, 256>>>(x, y, n);"), **launch).verification.passed
    assert not gpu.launch(source=solve("relu<<<1, 256>>>(x, y, n);"), **launch).verification.passed


def test_the_default_is_the_only_outermost_launcher(cpu):
    source = (
        RELU
        + "#define GO(n) relu<<<1, n>>>(x, y, n)\nnamespace ops { void inner(const float* x, float* y, int n) { GO(n); } }\n"
    )
    source += (
        "void outer(const float* x, float* y, int n) { ops::inner(x, y, n - 1); }\nint main() { outer(0, 0, 0); }\n"
    )
    assert cpu.launch(source=source, args=ARGS)["y"].tolist() == [0, 2, 0, 0]
    assert cpu.launch(source=source, entry="inner", args=ARGS)["y"].tolist() == [0, 2, 0, 4]
    two = source + "void other(float* y) { relu<<<1, 1>>>(y, y, 1); }"
    assert failure(cpu, "unknown_kernel", source=two, args=ARGS).entries == ["outer", "other"]
    assert "Did you mean" in failure(cpu, "unknown_kernel", source=two, entry="outre", args=ARGS).detail
    assert '"kernel"' in failure(cpu, "unknown_kernel", source=two, entry="relu", args=ARGS).detail
    assert "main is not run" in failure(cpu, "unsupported", source=two, entry="main").detail


def test_templates_macros_and_methods_as_launchers(cpu):
    source = """namespace { template <class T, int N> __global__ void put(T* y) { y[threadIdx.x] = N; } }
    struct Plan { int threads; void run(int* y) const { put<int, 5><<<1, threads>>>(y); } };
    template <int N> void with(int* y) { put<int, N><<<1, 2>>>(y); }
    #define MAKE(name, n) void launch_##name(int* y) { Plan{n}.run(y); }
    MAKE(one, 1)
    """
    assert cpu.launch(source=source, entry="with<7>", args=[zeros(2)])["y"].tolist() == [7, 7]
    assert cpu.launch(source=source, entry="launch_one", args=[zeros(2)])["arg0"].tolist() == [5, 0]
    assert "template" in failure(cpu, "unknown_kernel", source=source, entry="with", args=[zeros(2)]).detail


@pytest.mark.parametrize("field", [{"threads": 4}, {"kernel": "relu"}, {"shared_bytes": 0}, {"cooperative": True}])
def test_an_entry_replaces_the_geometry(cpu, field):
    error = failure(cpu, "invalid_request", source=solve(WHOLE), entry="solve", args=ARGS, **field)
    assert error.fields == [*field, "entry"]


def test_arguments_are_checked_as_a_kernels_are(cpu):
    error = failure(cpu, "argument_mismatch", source=solve(WHOLE), args=[np.ones(4), zeros(4), 4])
    assert error.argument == "x" and "solve(const float* x, float* y, int n)" in error.detail
    failure(cpu, "argument_mismatch", source=solve(WHOLE), args={"x": [1], "y": [1], "n": 1.5})
    failure(cpu, "invalid_request", ptx=cpu.ptx(cpu.compile(source=RELU)), entry="solve", args=ARGS)


def test_a_module_describes_its_launchers_and_has_the_same_code(cpu):
    source = forward(
        "relu<<<1, 4>>>(x.data_ptr<float>(), x.data_ptr<float>(), 4); return x;",
        "torch::Tensor x, c10::optional<torch::Tensor> bias, std::vector<int64_t> axes, double by",
    )
    module = cpu.compile(source=source)
    (entry,) = module.entries
    kinds = [(param.name, param.kind, param.optional) for param in entry.params]
    assert kinds == [("x", "tensor", False), ("bias", "tensor", True), ("axes", "list", False), ("by", "scalar", False)]
    result = module["forward"]([-1, 1, -1, 1], None, [], 2)
    assert result["result"].tolist() == [0, 1, 0, 1] and result.module == module.id
    assert cpu.sass(module) == cpu.sass(cpu.compile(source="\n" + RELU))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs program: nvcc")
def test_nvcc_can_build_the_kernels(gpu):
    source = "template <int N> __global__ void put(int* y) { *y = N; }\nvoid solve(int* y) { put<4><<<1, 1>>>(y); }"
    assert gpu.launch(source=source, compiler="nvcc", args=[zeros(1)])["y"][0] == 4


def test_steps_mix_launchers_and_kernels(gpu):
    source = forward(
        "auto y = torch::empty_like(x); relu<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel()); return y.t();"
    )
    steps = [
        {"entry": "forward", "args": [{"array": "x"}], "results": ["t"]},
        {"entry": "forward", "args": [{"array": "t", "shape": [1, 4], "strides": [4, 1], "offset": 2}]},
        {"kernel": "relu", "grid": 1, "block": 32, "args": [{"array": "result"}, {"array": "y"}, 4]},
    ]
    x = np.array([[1, -2, 3], [4, 5, -6]], "float32")
    result = gpu.launch(source=source, arrays={"x": x, "y": zeros(4)}, steps=steps)
    assert result["t"].tolist() == [[1, 4], [0, 5], [3, 0]] and result["y"].tolist() == [0, 5, 3, 0]
    assert len(result.launches) == 2


def test_recording_needs_only_shapes(cpu):
    source = forward(
        "return {torch::zeros({x.size(0), 1 << 20}, x.options()), x.t(), y.fill_(1)};",
        "torch::Tensor x, torch::Tensor y",
        "std::vector<torch::Tensor>",
    )
    found = cpu.record(source=source, entry="forward", args=[zeros((2, 3), "float16"), zeros(5, "int32")])
    assert (found.returns, found.written, found.reads_back) == ("tensors", [1], False)
    assert [(each.dtype, each.shape, each.strides, each.argument) for each in found.results] == [
        ("float16", (2, 1 << 20), (1 << 20, 1), None),
        ("float16", (3, 2), (1, 3), 0),
        ("int32", (5,), (1,), 1),
    ]


@pytest.mark.parametrize(
    ("body", "geometry", "warns"),
    [
        ("relu<<<1, 256>>>(x, y, n);", {"threads": 1000}, True),
        (
            "int threads = 256, blocks = (n + threads - 1) / threads; relu<<<blocks, threads>>>(x, y, n);",
            {"threads": 1000},
            False,
        ),
        (
            "dim3 block(SIDE); dim3 grid((n + block.x - 1) / block.x); relu<<<grid, block>>>(x, y, n);",
            {"grid": 7, "block": 128},
            True,
        ),
        (
            "dim3 block(SIDE); dim3 grid((n + block.x - 1) / block.x); relu<<<grid, block>>>(x, y, n);",
            {"grid": 8, "block": 128},
            False,
        ),
        ("int blocks = 1; blocks *= 4; relu<<<blocks, 256>>>(x, y, n);", {"threads": 1000}, False),
        ("if (n < 9) relu<<<1, 8>>>(x, y, n); else relu<<<4, 256>>>(x, y, n);", {"threads": 1000}, False),
    ],
)
def test_a_geometry_that_is_not_the_sources_is_pointed_out(cpu, body, geometry, warns):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LaunchbayWarning)
        result = cpu.launch(source=solve(body, "#define SIDE 128\n"), args=[zeros(1000), zeros(1000), 1000], **geometry)
    assert [notice.code for notice in result.warnings] == ["geometry_differs"] * warns


def test_the_command_line_runs_an_entry_and_explains_main(cpu_server, cpu, tmp_path):
    def run(source, *words):
        (tmp_path / "k.cu").write_text(source)
        command = [sys.executable, "-m", "launchbay", "run", str(tmp_path / "k.cu"), *words]
        done = subprocess.run(command, env=environment(LAUNCHBAY_URL=cpu_server.url), capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, text = run(solve(WHOLE), "--entry", "solve", "x=[-1,2]", "y=empty:2", "n=2", "--expect", "y=[0,2]")
    assert status == 0 and "solve on cpu" in text
    status, text = run(HELLO)
    assert status == 2 and "main is not run" in text and "--grid 2 and --block 2x3" in text
    (launch,) = cpu.compile(source=HELLO).info.main_launches
    assert (launch.kernel, launch.line, launch.grid, launch.block) == ("hello", 3, (2, 1, 1), (2, 3, 1))


def test_tuning_follows_the_launchers_geometry(card):
    source = solve("relu<<<(n + 255) / 256, BLOCK>>>(x, y, n);")
    variants = [{"defines": {"BLOCK": block}} for block in (128, 256, 2048)]
    launch = {"args": [random(4096), empty(4096), 4096], "reference": {"source": solve(WHOLE)}}
    tuning = card.tune(source=source, entry="solve", variants=variants, benchmark={"seconds": 0.02}, **launch)
    assert {each.index: each.status for each in tuning.variants} == {0: "mismatch", 1: "ok", 2: "invalid_launch"}


def test_a_benchmark_times_memsets_and_copies(card):
    def median(body):
        launch = {"source": solve(body), "args": [random(1 << 24), zeros(1 << 24), 1 << 24], "outputs": []}
        return card.launch(**launch, benchmark={"seconds": 0.02}).benchmark.median_us

    one = "relu<<<1, 32>>>(x, y, n);"
    assert (
        median(f"cudaMemset(y, 0, 4L * n); cudaMemcpy(y, x, 4L * n, cudaMemcpyDeviceToDevice); {one}")
        > median(one) + 20
    )


def test_a_launcher_that_reads_back_is_verified_but_not_timed(card):
    source = solve(f"float first; cudaMemcpy(&first, x, 4, cudaMemcpyDeviceToHost); {WHOLE}")
    with pytest.warns(LaunchbayWarning, match="not_timed"):
        result = card.launch(source=source, args=ARGS, expect={"y": [0, 2, 0, 4]}, benchmark=True)
    assert result.verification.passed and result.benchmark is None
