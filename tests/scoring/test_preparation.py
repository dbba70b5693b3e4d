"""What a candidate does as it is imported and constructed."""

import msgspec
import pytest

from scoring.scoring_kit import needs_torch, scores, statuses, write

pytestmark = needs_torch

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.init.trunc_normal_(torch.empty(8))

    def forward(self, x):
        return 3 * x + self.bias

def get_inputs():
    return [torch.rand(8)]

def get_init_inputs():
    return []
"""
EXTENSION = '''
from torch.utils.cpp_extension import load_inline
k = load_inline("k", "void set(double); torch::Tensor scaled(torch::Tensor);", """
%s
__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = %s * x[threadIdx.x]; }
void set(double value) { float given = value; %s; }
torch::Tensor scaled(torch::Tensor x) {
    auto y = torch::empty_like(x);
    scale<<<1, 8>>>(x.data_ptr<float>(), y.data_ptr<float>(), host);
    return y;
}""", functions=["set", "scaled"])
'''
ON_HOST = EXTENSION % ("float host = 1;", "by", "host = given")
ON_DEVICE = EXTENSION % ("float host; __constant__ float c = 1;", "c", "cudaMemcpyToSymbol(c, &given, 4)")
FIXED = EXTENSION % ("const float host = 3;", "by", "")
TRIAL = "ModelNew().forward(torch.randn(8).cuda())"


def candidate(top, made="pass", returned="k.scaled(x)", end=""):
    return f"""{top}
class ModelNew(Model):
    def __init__(self):
        super().__init__()
        {made}

    def forward(self, x):
        return {returned} + self.bias
{end}
"""


def test_what_the_call_depends_on_is_kept(server, tmp_path):
    right = {
        "host.py": candidate(ON_HOST + "k.set(3)"),
        "device.py": candidate(ON_DEVICE + "k.set(3)"),
        "constructor.py": candidate(ON_HOST, "k.set(3)"),
        "table.py": candidate(FIXED + "table = k.scaled(torch.ones(8).cuda()) + 0", returned="table * x"),
    }
    others = {
        "spoiled.py": candidate(ON_HOST.replace("host = 1", "host = 3") + "k.set(2)"),
        "trial.py": candidate(FIXED, end=TRIAL),
        "warm_up.py": candidate(FIXED, "k.scaled(self.bias)"),
    }
    write(tmp_path, {"problem.py": PROBLEM} | {f"attempts/{name}": text for name, text in (right | others).items()})
    found = scores(server, tmp_path / "problem.py", tmp_path / "attempts")
    assert statuses(found) == dict.fromkeys(found, "ok") | {"spoiled.py": "mismatch"}, found
    assert {name for name, line in found.items() if "count in its time" in (line["feedback"] or "")} == right.keys()


@pytest.mark.parametrize(
    ("text", "timed"),
    [
        (candidate(FIXED, end=TRIAL), ["scaled", "aten.add.Tensor"]),
        (candidate(ON_HOST + "k.set(3)", "self.bias = self.bias.flip(0)"), ["set", "scaled", "aten.add.Tensor"]),
    ],
    ids=["a trial", "operators after a setting"],
)
def test_no_more_is_timed_than_must_be(cpu, tmp_path, monkeypatch, text, timed):
    from launchbay.scoring.candidate_calls import record_candidate
    from launchbay.scoring.messages import Call, Record

    monkeypatch.chdir(tmp_path)
    x = {"array": "input.x", "dtype": "float32", "shape": [8], "strides": [1], "offset": 0}
    job = Record(text, True, PROBLEM, [Call({"input.x": ("float32", [8])}, [x])], cpu.devices()[0])
    (program,) = record_candidate(job, lambda _, kind, fields: msgspec.to_builtins(cpu.record(**fields)))
    assert [step.get("op") or step["entry"] for step in program.steps if step.get("timed", True)] == timed
