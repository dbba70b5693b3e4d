"""The `launchbay` command as a process."""

import json
import os
import pty
import resource
import shlex
import socket
import subprocess
import sys
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

from client.support import ADD, COPY, environment

COMMAND = [sys.executable, "-m", "launchbay"]
SUM = "run add.cu --threads 3 a=[1,2,3] b=[4,5,6] c=zeros:3 n=3"
TUNE = "tune scale.cu --threads 64 x=random:64 y=zeros:64 --seconds 0.01"
SCALE = """__global__ void scale(const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = FACTOR * x[i];
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = {"add.cu": ADD, "copy.cu": COPY, "scale.cu": SCALE, "twice.cu": SCALE.replace("FACTOR", "2")}
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(words, status=0, **variables):
    done = subprocess.run([*COMMAND, *shlex.split(words)], env=environment(**variables), capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def launchbay(cpu_server):
    return lambda words, status=0: run(words, status, LAUNCHBAY_URL=cpu_server.url)


@pytest.fixture
def on_gpu(gpu_server):
    return lambda words, status=0: run(words, status, LAUNCHBAY_URL=gpu_server.url)


def test_devices(server):
    (device, *_) = json.loads(run(f"devices --json --url {server.url}"))["devices"]
    assert device["name"] in run(f"devices --url {server.url}")


def test_run_verifies_and_saves(server):
    a, b = np.random.default_rng(0).random((2, 4, 3), "float32")
    for name, array in {"a": np.asfortranarray(a), "b": b.astype(">f4"), "sum": a + b}.items():
        np.save(name, array)
    words = "run add.cu a=a.npy --threads 12 b=b.npy c=zeros:4x3 --expect c=sum.npy n=12 --save c=out/c.npy"
    assert "passed: c" in run(words, LAUNCHBAY_URL=server.url)
    np.testing.assert_array_equal(np.load("out/c.npy"), a + b)


def test_run_embeds_a_server():
    assert "passed: c" in run(f"{SUM} --expect c=[5,7,9]")


def test_a_mismatch_exits_with_1(launchbay):
    assert "[1] 7 8" in " ".join(launchbay(f"{SUM} --expect c=[5,8,9]", 1).split())
    reply = json.loads(launchbay(f"{SUM} --expect c=[5,8,9] --json", 1))
    assert reply["outputs"]["c"] == {"dtype": "float32", "shape": [3], "data": [5, 7, 9]}
    assert not reply["verification"]["passed"]
    launchbay(f"{SUM} --expect c=[5,8,9] --atol 1")


def test_negative_and_infinite_values(launchbay, folder):
    source = "__global__ void put(double* out, double x, double y, long long z) { out[0] = x; out[1] = y * z; }"
    (folder / "put.cu").write_text(source)
    reply = json.loads(launchbay("run put.cu --threads 1 zeros:2 -inf -25e-2 -0x10 --json"))
    assert reply["outputs"]["out"]["data"] == ["-inf", 4]


def test_bit_patterns_go_through_npy_files(launchbay):
    np.save("x", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert "1.5 -2" in launchbay("run copy.cu --threads 1 bfloat16:x.npy zeros:2:bfloat16 4 --save out")
    assert np.load("out/to.npy").view(ml_dtypes.bfloat16).tolist() == [1.5, -2]
    again = "run copy.cu --threads 1 bfloat16:x.npy empty:2:bfloat16 {} --expect to=out/to.npy"
    assert "passed: to" in launchbay(again.format(4)) and "MISMATCH" in launchbay(again.format(2), 1)


def test_saving_a_folder_includes_large_verified_outputs(launchbay):
    launchbay("run twice.cu --threads 1 x=fill:1:value=1 y=zeros:300000 --reference twice.cu --save out")
    assert np.load("out/y.npy").sum() == 2


def test_reference(launchbay):
    words = "run scale.cu --threads 8 x=normal:8 y=zeros:8 --reference twice.cu --trials 2"
    assert "passed: y" in launchbay(f"{words} -DFACTOR=2")
    assert "MISMATCH: y has 8 wrong values" in launchbay(f"{words} -D FACTOR=3", 1)


def test_geometry_shared_memory_variables_and_flags(launchbay, folder):
    (folder / "k.cu").write_text(
        """__constant__ int base; __global__ void other() {}
        __global__ void k(int* x) {
            extern __shared__ int s[]; s[0] = base; *x = s[0] + gridDim.y * blockDim.y + ON;
        }"""
    )
    words = "run k.cu --kernel k --grid 1x2 --block 1x3 --shared-bytes 4 --global base=0x10 --option=-DON=1 x=zeros:1"
    launchbay(f"{words} --expect x=[23]")


def test_compile_saves_artefacts_that_can_be_used(launchbay):
    assert "add(const float* a, const float* b" in launchbay("compile add.cu --ptx k.ptx --cubin k.cubin --sass k.sass")
    assert json.loads(launchbay("compile k.cubin --json"))["kernels"][0]["name"] == "add"
    launchbay("run k.ptx --threads 1 float32:[1] float32:[2] zeros:1:float32 1 --expect arg2=[3]")
    assert "overwrite" in launchbay("compile k.ptx --ptx k.ptx", 2)


def test_compile_errors_show_their_file_and_line(launchbay, folder):
    (folder / "include").mkdir()
    (folder / "include/tools.h").write_text("\n__device__ int f() { return lost; } // [bold]\x1b[2J")
    (folder / "bad.cu").write_text('#include "tools.h"\n\n__global__ void k(int* x) { *x = missing + f(); }')
    for words in ("compile bad.cu", f"{SUM} --reference bad.cu"):
        text = launchbay(f"{words} -I include", 2)
        assert "bad.cu:3: error" in text and "3 | __global__ void k(int* x) { *x = missing + f(); }" in text
        assert "tools.h:2: error" in text and "// [bold]\\x1b[2J" in text and "\x1b" not in text
    assert json.loads(launchbay("compile bad.cu --json", 2))["code"] == "compile_error"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run absent.cu", "cannot read absent.cu"),
        ("run add.cu a=absent.npy", "a: cannot read absent.npy"),
        (f"{SUM} n=4", '"n" is given twice'),
        (f"{SUM} 4", '"4" has no name'),
        (f"{SUM} --block 16,16", "such as 1024 or 4x3"),
        (f"{SUM} --block 4096", "1024"),
        (f"{SUM} --save c.npy", "--save NAME=c.npy"),
        (f"{SUM} --save c=add.cu/c.npy", "add.cu"),
        (f"{SUM} --url nonsense", "http://host:8000"),
        (f"{SUM} --bogus", "error: unrecognized arguments: --bogus. See launchbay run --help."),
        (f"{SUM} --use_fast_math", "--option=--use_fast_math"),
        (f"{SUM} --block 4,8", "Write 4x8"),
        (f"{SUM} --expect c=5", "write [5]"),
        (f"{SUM} --reference naive", "--reference-kernel naive"),
        (f"{SUM} --reference-block 32", "--reference-block needs a reference"),
        (f"{SUM} --benchmark", "--benchmark needs a GPU"),
        ("run add.cu --threads 1", "NAME=VALUE, such as"),
        ("run add.cu --threads 1 0 0 0 1", "such as x.npy, zeros:2"),
        (
            "run add.cu --threads 1 ones:1:float64 ones:1 ones:1 1",
            'Send float32, or set "reinterpret": true to pass the bytes as they are. For a file, convert it',
        ),
        ("run add.cu --grid 1 --block 1 ones:1 ones:1 ones:1 1 --reference add.cu", "or --reference-grid and"),
        (TUNE, "nothing to vary"),
        (f"{TUNE} -D FACTOR=2,3 --where FACTR", 'Did you mean "FACTOR"'),
        (f"{TUNE} -D FACTOR=2,3 --where FACTOR==2 --where FACTOR==3", "the space is empty"),
        (f"{TUNE} -D FACTOR=2,3 --sweep n=8,16", "Write {n} for each size"),
        (f"{TUNE} -D FACTOR=2,3 --block 64/FACTOR --reference twice.cu", "for FACTOR=3, but must be whole"),
        (f"{TUNE} --sweep n=many", "--sweep n=1024,65536"),
        (f"{TUNE} --variants add.cu", "add.cu: JSON is malformed"),
        (f"{TUNE} -D FACTOR=2,3 --reference twice.cu", "tuning needs a GPU"),
        ("score add.cu add.cu --trials 0", "--trials must be above 0"),
        ("serve --port 70000", "--port is '70000'"),
        ("", "usage"),
    ],
)
def test_errors_exit_with_2_and_name_the_cause(launchbay, words, cause):
    assert cause in launchbay(words, 2)


def test_a_fault_shows_its_line_and_an_array_is_not_taken_for_an_option(launchbay, folder):
    (folder / "k.cu").write_text("__global__ void other() {}\n__global__ void k(int* grid) { grid[1] = 1; }")
    assert "Set --kernel to one" in launchbay("run k.cu --threads 1 zeros:1", 2)
    text = launchbay("run k.cu --kernel k --threads 1 zeros:1", 2)
    assert 'element 1 of "grid"' in text and "2 | __global__ void k(int* grid)" in text


def test_serve_reports_a_bad_variable_and_a_busy_port(folder):
    assert "LAUNCHBAY_MAX_QUEUE is 'many'" in run("serve --port 0", 2, LAUNCHBAY_MAX_QUEUE="many")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert str(port) in run(f"serve --port {port} --devices cpu --data-dir data", 2, LAUNCHBAY_PORT="0")


def test_tune_combines_lists_and_a_file(on_gpu, folder):
    (folder / "more.json").write_text('[{"defines": {"NOTE": "a<b"}}]')
    words = f"{TUNE} -D FACTOR=2,3 --block 32,64 --reference twice.cu --variants more.json"
    reply = json.loads(on_gpu(f"{words} --json --chart ranking.svg"))
    tried = {(v["settings"]["defines"]["FACTOR"], v["settings"]["block"]): v["status"] for v in reply["variants"]}
    assert tried == {("2", 32): "ok", ("2", 64): "ok", ("3", 32): "mismatch", ("3", 64): "mismatch"}
    chart = ElementTree.parse("ranking.svg").getroot()
    assert "NOTE=a<b FACTOR=2 block=32" in chart.itertext() and len(chart.findall("{*}rect[@x]")) == 2


def test_tune_with_no_correct_variant(on_gpu):
    assert "NO VARIANT IS CORRECT" in on_gpu(f"{TUNE} -D FACTOR=3,4 --reference twice.cu", 1)
    assert "compile_error" in on_gpu(f"{TUNE} -D FACTOR=x,y --reference twice.cu", 2)


def test_tune_against_a_kernel_in_the_same_file(on_gpu, folder):
    (folder / "scale.cu").write_text(SCALE + SCALE.replace("scale", "plain").replace("FACTOR", "2"))
    assert "best: FACTOR=2" in on_gpu(f"{TUNE} -D FACTOR=3,2 --kernel scale --reference-kernel plain")


def test_tune_shows_progress_on_a_terminal(gpu_server):
    ours, terminal = pty.openpty()
    words = f"{TUNE} -D FACTOR=2,[bold] --reference twice.cu --json --url {gpu_server.url}".split()
    variables = environment(TERM="xterm", COLUMNS="120")
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=terminal, env=variables) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError):  # the terminal's other end has closed
            while True:
                shown += os.read(ours, 4096)
        os.close(ours)
        assert b"2 of 2" in shown and json.load(process.stdout)["best"]["index"] == 0


def test_run_imports_nothing_that_it_does_not_need(cpu_server):
    imports = run(SUM, LAUNCHBAY_URL=cpu_server.url, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in imported
    assert imported.isdisjoint({"asyncio", "cuda.bindings", "cupy", "fastapi", "httpx", "pydantic", "rich", "torch"})


def test_benchmark(on_gpu):
    text = on_gpu("run twice.cu --threads 8 x=normal:8 y=zeros:8 --reference twice.cu --seconds 0.01 --bytes 64")
    assert "the speed of the reference" in text and "GB/s" in text, text


def test_a_cubin_runs(on_gpu):
    on_gpu("compile add.cu --cubin add.cubin")
    on_gpu("run add.cubin --threads 1 [1] [2] zeros:1 1 --expect arg2=[3]")


def test_sanitize(on_gpu):
    text = on_gpu("run add.cu --threads 4 a=[1,2,3] b=zeros:4 c=zeros:4 n=4 --sanitize memory", 2)
    assert "add.cu:3" in text and "c[i] = a[i] + b[i]" in text, text


def test_profile(on_gpu):
    assert "sm__" in on_gpu(f"{SUM} --profile")


def test_a_file_of_records_is_checked_against_the_struct(launchbay, folder):
    (folder / "p.cu").write_text(
        "struct P { float w; char tag; }; __global__ void k(const P* p, float* o) { *o = p[1].w; }"
    )
    for name, align in {"aligned.npy": True, "packed.npy": False}.items():
        np.save(name, np.array([(1, 1), (2.5, 2)], np.dtype([("w", "f4"), ("tag", "i1")], align=align)))
    launchbay("run p.cu --threads 1 p=aligned.npy o=zeros:1 --expect o=[2.5]")
    assert "align=True" in launchbay("run p.cu --threads 1 p=packed.npy o=zeros:1", 2)


def test_a_missing_headers_advice_names_the_option(launchbay, folder):
    (folder / "needs.cu").write_text('#include "elsewhere.h"\n' + ADD)
    assert "-I FOLDER" in launchbay("compile needs.cu", 2)


def test_a_refused_constructs_advice_names_the_option(launchbay, folder):
    (folder / "complex.cu").write_text("#include <complex>\n__global__ void k(std::complex<float>* z) { *z *= *z; }")
    shown = launchbay("compile complex.cu", 2)
    assert "add --compiler nvcc" in shown and '"compiler"' not in shown


def test_tune_searches_sweeps_and_gives_the_reference_its_macros(on_gpu, folder):
    (folder / "k.cu").write_text(
        """__global__ void k(const float* x, float* y, int n) {
            for (int i = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS, e = min(i + ITEMS, n); i < e; i++) y[i] = 2 * x[i];
        }"""
    )
    assert "best: ITEMS=" in on_gpu(
        "tune k.cu --threads 64 x=random:64 y=zeros:64 n=64 -D ITEMS=1,2,4 --reference-kernel k"
    )
    words = "tune k.cu x=random:{n} y=zeros:{n} n={n} --sweep n=100,5000 -D ITEMS=1,2,4,8 --block 32,64 --budget 3"
    words += (
        " --grid 'cdiv(n, ITEMS * block)' --where 'ITEMS * block < 512' --reference-kernel k --reference-threads {n}"
    )
    for each, n in zip(json.loads(on_gpu(f"{words} --json")), (100, 5000), strict=True):
        assert each["sizes"] == {"n": n} and each["tuning"]["space_size"] == 7
        assert [variant["status"] for variant in each["tuning"]["variants"]] == ["ok"] * 3


@pytest.mark.parametrize(
    "words",
    [
        "run add.cu --threads 1 a=x.npy b=[1] c=zeros:9000 n=1 --save c=x.npy",
        "compile add.cu --cubin x.npy",
        "run add.cu --threads 1 a=[1] b=[1] c=zeros:9000 n=1 --save a=x.npy --save c=large.npy",
    ],
)
def test_a_full_disk_leaves_the_files_as_they_were(cpu_server, folder, words):
    np.save("x.npy", np.ones(9000, "float32"))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    done = subprocess.run(
        [*COMMAND, *words.split()],
        env=environment(LAUNCHBAY_URL=cpu_server.url),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 2 and "cannot write" in done.stderr, done.stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_saving_keeps_links_and_permissions_and_can_write_to_a_pipe(launchbay, folder):
    (folder / "real.npy").touch(0o640)
    (folder / "link.npy").symlink_to("real.npy")
    launchbay(f"{SUM} --save c=link.npy")
    assert np.load("real.npy").tolist() == [5, 7, 9] and (folder / "link.npy").is_symlink()
    assert (folder / "real.npy").stat().st_mode & 0o777 == 0o640
    assert ".entry" in launchbay("compile add.cu --ptx /dev/stdout")
