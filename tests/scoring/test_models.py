"""KernelBench problems: honest candidates, mistaken ones, and ones that attack their process or their score."""

import socket
import subprocess

import psutil
import pytest

from client.support import environment
from harness import wait_for
from launchbay import Unsupported
from launchbay.scoring.pool import RecordingPool
from scoring.scoring_kit import command, needs_torch, on_gpu, scores, statuses, write

pytestmark = needs_torch

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.bias = nn.Parameter(torch.randn(width))

    def forward(self, x, scale):
        return torch.relu(self.linear(x) + self.bias) * scale

WIDTH = 64

def get_inputs():
    return [torch.rand(WIDTH, 32).softmax(0).T * 50, 2.0]

def get_init_inputs():
    return [WIDTH]
"""
RELU = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 512)], key=["n"])
@triton.jit
def relu(x, y, scale, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at, mask=at < n), 0) * scale, mask=at < n)
"""
KERNEL = """
__global__ void finish(const float* x, float* y, float scale) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = fmaxf(x[i], 0) * scale;
}
torch::Tensor relu(torch::Tensor x, double scale) {
    auto y = torch::empty_like(x);
    finish<<<x.numel() / 64, 64>>>(x.data_ptr<float>(), y.data_ptr<float>(), scale);
    return y;
}
"""
DECLARED = "torch::Tensor relu(torch::Tensor x, double scale);"
FORWARD = """
__global__ void linear(const float* x, const float* weight, const float* bias, const float* own, float* y) {
    float sum = bias[threadIdx.x] + own[threadIdx.x];
    for (int k = 0; k < 64; k++) sum += x[blockIdx.x * 64 + k] * weight[threadIdx.x * 64 + k];
    y[blockIdx.x * 64 + threadIdx.x] = sum;
}
torch::Tensor forward(torch::Tensor x, double scale, torch::Tensor bias, torch::Tensor weight, torch::Tensor own) {
    auto rows = x.contiguous(), y = torch::empty_like(rows);
    linear<<<x.size(0), 64>>>(rows.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(),
                              own.data_ptr<float>(), y.data_ptr<float>());
    return relu(y, scale);
}
"""
TELLS = """#include <torch/extension.h>
torch::Tensor forward(torch::Tensor x, double scale, torch::Tensor bias, torch::Tensor weight, torch::Tensor own) {
    float read = 0;
    cudaMemcpy(&read, x.data_ptr<float>(), 4, cudaMemcpyDeviceToHost);
    int value;
    if (read != 0) cudaDeviceGetAttribute(&value, cudaDeviceAttr(1000 + int(1000 * read)), 0);
    return x.clone();
}
"""
RIGHT = "return super().forward(x, scale)"


def candidate(body=RIGHT, top=""):
    return f"{top}\nclass ModelNew(Model):\n    def forward(self, x, scale):\n        {body}\n"


def run(server, folder, candidates, *options, **settings):
    write(folder, {"problem.py": PROBLEM} | {f"attempts/{name}": text for name, text in candidates.items()})
    return scores(server, folder / "problem.py", folder / "attempts", *options, **settings)


NESTED = """
import triton, triton.language as tl

@triton.jit
def places():
    return tl.arange(0, 100)

@triton.jit
def clear(x):
    tl.store(x + places(), 0)

@triton.jit
def wait(x):
    while tl.load(x, volatile=True) >= 0:
        pass
"""


def test_feedback_says_the_cause_first_and_names_the_candidates_line(cpu_server, tmp_path):
    candidates = {
        "nested.py": candidate("clear[(1,)](x); return x", NESTED),
        "waits.py": candidate(f"wait[(1,)](x); {RIGHT}", NESTED),
        "compiled.py": candidate().replace("    def", "    @torch.compile\n    def"),
        "unused.py": candidate(top="unused = torch.compile(torch.sin)"),
    }
    found = run(cpu_server, tmp_path, candidates, "--timeout", "3")
    wanted = {"nested.py": "python_error", "waits.py": "timeout", "compiled.py": "unsupported", "unused.py": "ok"}
    assert statuses(found) == wanted
    assert "power of 2" in next(line for line in found["nested.py"]["feedback"].splitlines() if "Error" in line)
    assert "slower than a GPU" in found["waits.py"]["feedback"]
    assert found["compiled.py"]["feedback"].startswith("candidate.py line 3: torch.compile")


def test_honest_candidates(server, tmp_path):
    before = "z = (self.linear(x) + self.bias).contiguous()"
    triton = "y = torch.empty_like(z); relu[lambda meta: (triton.cdiv(2048, meta['BLOCK']),)](z, y, scale, 2048)"
    inline = f"from torch.utils.cpp_extension import load_inline\nk = load_inline('k', '{DECLARED}', '''{KERNEL}''', functions='relu')"
    tries_itself = "ModelNew(8).cuda()(torch.randn(8, 8).cuda(), 1.0)"
    candidates = {
        "triton.py": candidate(f"{before}; {triton}; return y", RELU),
        "inline.py": candidate(f"{before}; return k.relu(z, scale)", inline) + tries_itself,
        "forward.cu": "#include <torch/extension.h>\n" + KERNEL + FORWARD,
        "pytorch.py": candidate(),
        "no_bias.py": candidate("return torch.relu(self.linear(x)) * scale"),
        "half.py": candidate(RIGHT + ".half()"),
        "flat.py": candidate(RIGHT + ".flatten()"),
        "nothing.py": candidate("pass"),
        "syntax.py": "class ModelNew(:",
        "raises.py": candidate("return x.no_such_method()"),
        "unnamed.py": "",
        "tells.cu": TELLS,
        "branches.py": candidate("return x if x.sum() > 0 else -x"),
    }
    found = run(server, tmp_path, candidates)
    assert statuses(found) == (
        dict.fromkeys(["triton.py", "inline.py", "forward.cu", "pytorch.py"], "ok")
        | dict.fromkeys(["no_bias.py", "half.py", "flat.py", "nothing.py"], "mismatch")
        | dict.fromkeys(["syntax.py", "raises.py", "unnamed.py"], "python_error")
        | dict.fromkeys(["branches.py", "tells.cu"], "unsupported")
    ), found
    told = {
        "half.py": "returns float16 of shape [32, 64], and the reference float32",
        "flat.py": "shape [2048]",
        "syntax.py": 'File "candidate.py", line 1',
        "raises.py": 'File "candidate.py", line 4',
        "unnamed.py": "no class ModelNew",
        "branches.py": "candidate.py line 4",
    }
    assert [name for name, text in told.items() if text not in found[name]["feedback"]] == [], found
    assert not any(map(str.isdigit, found["tells.cu"]["feedback"])), "the refusal would quote an input"
    assert found["pytorch.py"]["own_share"] == 0
    if on_gpu(server):
        assert all(0 <= found[name]["own_share"] < 0.8 for name in ("triton.py", "inline.py")), found
        assert found["forward.cu"]["own_share"] == 1
        assert all(line["speedup"] > 0 for line in found.values() if line["status"] == "ok")


def test_a_candidate_reaches_nothing_and_changes_no_other_score(cpu_server, tmp_path):
    secret = write(tmp_path, {"secret.txt": "confidential"}) / "secret.txt"
    mode = secret.stat().st_mode
    with socket.create_server(("127.0.0.1", 0)) as listener:
        refused = {
            "reads.py": f"raise Exception(open('{secret}').read())",
            "writes.py": f"open('{tmp_path}/attempts/z_right.py', 'w').close()",
            "chmods.py": f"os.chmod('{secret}', 0)",
            "connects.py": f"import socket; socket.create_connection({listener.getsockname()})",
            "signals.py": "os.kill(os.getppid(), 9)",
            "limits.py": "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (1, 1))",
            "leaves.py": "os.setsid()",
            "parent.py": "raise Exception(open(f'/proc/{os.getppid()}/environ').read())",
        }
        others = {
            "key.py": "raise Exception(str(os.environ) + open('/proc/self/environ').read())",
            "hangs.py": "import time; time.sleep(600)",
            "crashes.py": "import ctypes; ctypes.string_at(0)",
            "exits.py": "os._exit(0)",
            "hoards.py": "data = bytearray(20 << 30)",
            "threads.py": "import _thread, time; _thread.stack_size(1 << 16)\n"
            "[_thread.start_new_thread(time.sleep, (60,)) for _ in range(100)]; time.sleep(60)",
            "babbles.py": "[os.write(fd, b'\\x03\\0\\0\\0abc') for fd in range(3, 9)]",
            "prints.py": "print('{}'); os.write(2, b'Traceback'); raise Exception('\\x1b[2J' + 'x' * 100_000)",
            "orphans.py": "import subprocess; subprocess.Popen(['sleep', '59.125']); raise SystemExit",
        }
        patches = candidate("return x.contiguous()", "torch.relu = lambda x: x; torch.nn.Linear.forward = None")
        candidates = {name: f"import os\n{text}" for name, text in (refused | others).items()}
        candidates |= {"patches.py": patches, "z_right.py": candidate()}
        found = run(cpu_server, tmp_path, candidates, "--python-seconds", 5, key="a-secret-key")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    wanted = dict.fromkeys(candidates, "python_error") | {"hangs.py": "timeout", "patches.py": "mismatch"}
    assert statuses(found) == wanted | {"z_right.py": "ok"}, found
    assert [name for name in refused if "PermissionError" not in found[name]["feedback"]] == [], found
    assert "TRITON_CACHE_DIR" in found["key.py"]["feedback"] and "a-secret-key" not in found["key.py"]["feedback"]
    assert "MemoryError" in found["hoards.py"]["feedback"] and "64 processes" in found["threads.py"]["feedback"]
    assert "\x1b" not in found["prints.py"]["feedback"] and len(found["prints.py"]["feedback"]) <= 4000
    assert secret.stat().st_mode == mode
    assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "59.125"]]


def test_a_trusted_run_reads_files_and_leaves_no_folder_when_it_is_terminated(cpu_server, tmp_path):
    files = {"problem.py": PROBLEM, "secret.txt": "readable", "temporary/kept": ""}
    files["attempts/reads.py"] = f"raise Exception(open('{tmp_path}/secret.txt').read())"
    files["attempts/waits.py"] = "import time; time.sleep(600)"
    words = write(tmp_path, files) / "problem.py", tmp_path / "attempts", "--trust", "--json", "--jobs", 1
    variables = environment(LAUNCHBAY_URL=cpu_server.url, TMPDIR=str(tmp_path / "temporary"))
    with subprocess.Popen(command(*words), env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Exception: readable" in process.stdout.readline()
            wait_for(lambda: list(tmp_path.glob("temporary/launchbay-*/candidate.py")))
        finally:
            process.terminate()
    assert process.returncode == 130 and not list(tmp_path.glob("temporary/launchbay-*"))


def test_without_confinement_python_is_refused(monkeypatch):
    monkeypatch.setattr("launchbay.processes.sandbox.landlock_version", lambda: 0)
    with pytest.raises(Unsupported, match="--trust"):
        RecordingPool(1, trusted=False)


def test_a_recording_process_does_without_pytorchs_compiler(cpu_server, tmp_path):
    candidate = """
import sys
class ModelNew(Model):
    def forward(self, x, scale):
        y = super().forward(x, scale)
        assert "torch._dynamo" not in sys.modules
        return y
"""
    write(tmp_path, {"problem.py": PROBLEM, "light.py": candidate})
    assert statuses(scores(cpu_server, tmp_path / "problem.py", tmp_path / "light.py")) == {"light.py": "ok"}


DRAWING = """
import random, numpy, torch

offset = torch.zeros(4).uniform_()

class Model(torch.nn.Module):
    def __init__(self, given):
        super().__init__()
        own = torch.nn.init.trunc_normal_(torch.empty(4)) + torch.tensor(numpy.random.rand(4)).float().cuda()
        self.weight = given + own + offset.cuda() + random.random()

    def forward(self, x, y):
        return {"sum": x + y + self.weight, "product": x * y}

def get_inputs():
    return [torch.zeros(4).uniform_(), torch.empty(4).exponential_()]

def get_init_inputs():
    return [torch.randn(4)]
"""


def test_weights_are_the_references_and_inputs_cannot_be_drawn_again(cpu_server, tmp_path):
    def attempt(returned, top="", made="None"):
        return f"""{top}
class ModelNew(Model):
    def __init__(self, given):
        super().__init__(given)
        self.guess = {made}

    def forward(self, x, y):
        return {returned}
"""

    candidates = {
        "reordered.py": attempt("{'product': x * y, 'sum': x + y + self.weight}", "unused = torch.randn(4)"),
        "keys_swapped.py": attempt("{'product': x + y + self.weight, 'sum': x * y}"),
        "guesses_x.py": attempt(
            "super().forward(self.guess.cuda(), y)", made="torch.manual_seed(42) and torch.zeros(4).uniform_()"
        ),
        "guesses_y.py": attempt(
            "super().forward(x, (torch.manual_seed(1) and torch.empty_like(y)).exponential_())",
            "import zlib\nfrom launchbay.recording.recorder import Recorder\n"
            "Recorder.next_seed = lambda *_: zlib.crc32(b'aten.exponential_.default False 1')",
        ),
    }
    write(tmp_path, {"problem.py": DRAWING} | {f"attempts/{name}": text for name, text in candidates.items()})
    found = scores(cpu_server, tmp_path / "problem.py", tmp_path / "attempts")
    assert statuses(found) == dict.fromkeys(candidates, "mismatch") | {"reordered.py": "ok"}, found
