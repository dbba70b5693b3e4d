"""What a recording cannot know or do is refused, with its cause and its line."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from launchbay import InvalidRequest, Unsupported, random
from launchbay.protocol import requests
from launchbay.recording import recorder
from launchbay.recording.functions import record_prepared


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * x.max().item(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: (x + 1).tolist(),
        lambda x: x.cpu().numpy(),
        lambda x: torch.equal(x, x),
        lambda x: x.unique(),
        lambda x: torch.tensor([x.sum(), x.max()]),
        lambda x: x.apply_(abs),
    ],
)
def test_a_need_for_values_names_its_line(cpu, function):
    with pytest.raises(Unsupported, match=r"test_refusals\.py line \d+: .* needs a tensor's values") as refusal:
        cpu.call(function, random(4))
    assert refusal.value.line == function.__code__.co_firstlineno


def test_an_uploaded_value_can_be_read_until_it_is_written(cpu):
    assert cpu.call(lambda x, n: x[: n[1].item()] * 2, torch.ones(5), torch.tensor([0, 2])).value.tolist() == [2, 2]
    with pytest.raises(Unsupported, match="values"):
        cpu.call(lambda n: n.add_(1)[0].item(), torch.tensor([0, 2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: (n + 1).mul_(2),
        lambda n: torch.add(n, 1, out=n * 2),
        lambda n: (n / 3).sum() > 0,
        lambda n: n.argsort(),
        lambda n: n + torch.randint_like(n, 9),
    ],
)
def test_what_is_written_rounded_or_drawn_cannot_be_read(cpu, function):
    with pytest.raises(Unsupported, match="needs a tensor's values"):
        cpu.call(lambda n: function(n).tolist(), torch.tensor([1, 1]))


def autocast(x):
    with torch.autocast("cuda"):
        return x @ x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (autocast, "autocast"),
        (lambda x: torch.cuda.Event().elapsed_time(torch.cuda.Event()), "benchmark=True"),
        (lambda x: (x + 1, SimpleNamespace(y=x + 2)), "SimpleNamespace cannot bring tensors back"),
        (lambda x: [z := torch.complex(x, x), z.conj().mul_(2)], "conjugate"),
        (lambda x: torch.autograd.grad(x.sum(), x), "autograd"),
        (lambda x: torch.autograd.functional.jacobian(torch.sin, x), "autograd"),
        (lambda x: torch.autograd.forward_ad.make_dual(x, x), "autograd"),
        (lambda x: torch.cuda.CUDAGraph(), "CUDA graph"),
        (lambda x: torch.cuda.default_generators[0], "random state"),
        (lambda x: [x + step for step in range(1025)], "needs 1,025 steps"),
        (lambda x: [x + step for step in range(512)], "needs 513 arrays"),
        (lambda x: x.sum().backward(), "autograd"),
        (lambda x: torch.linalg.eig(x), "not among"),
        (lambda x: torch.tensor([x.data_ptr()], device="cuda"), "addresses"),
    ],
)
def test_what_cannot_be_recorded_is_refused(cpu, function, cause):
    with pytest.raises(Unsupported, match=cause):
        cpu.call(function, torch.ones(2, 2))
    assert torch.ones(1).device.type == "cpu" and not torch.is_inference_mode_enabled()


def compiled_module(x):
    model = torch.compile(nn.Dropout(), mode="max-autotune")
    assert not model.eval().training and model.train().training
    model.p = 0.0
    return -model(x) * (1 + model.p)


@pytest.mark.parametrize("when", ["earlier", "on import", "in the function", "a module"])
def test_what_is_compiled_runs_eagerly_and_is_not_timed(cpu, tmp_path, when):
    path = tmp_path / "library.py"
    path.write_text("import torch\n@torch.compile(fullgraph=True)\ndef negate(x):\n    return -x\n")
    function = {
        "earlier": lambda: torch.compile(lambda x: -x, backend="eager"),
        "on import": lambda: cpu.import_file(path).negate,
        "in the function": lambda: lambda x: torch.compile(torch.neg)(x),
        "a module": lambda: compiled_module,
    }[when]()
    x, kernel = torch.ones(2), {"source": "__global__ void k(float* x) {}", "threads": 1}
    assert cpu.call(function, x).value.tolist() == [-1, -1]
    assert cpu.call(lambda x: 0 - x, x, reference=function)
    for timed in (
        lambda: cpu.call(function, x, benchmark=True),
        lambda: cpu.call(torch.neg, x, reference=function, benchmark=True),
        lambda: cpu.launch(**kernel, args=[x], reference=function),
        lambda: record_prepared(lambda: (function, [x]), cpu.devices()[0]),
    ):
        with pytest.raises(Unsupported, match=r"line \d+: torch\.compile"):
            timed()


def test_mistakes_in_a_call(cpu):
    with pytest.raises(InvalidRequest, match="returns 1 tensors, and the reference 2"):
        cpu.call(torch.sin, torch.ones(2), reference=lambda x: (x, x))
    with pytest.raises(InvalidRequest, match="neither returns"):
        cpu.call(torch.sin, torch.ones(2), reference=lambda x: None)
    with pytest.raises(InvalidRequest, match="launches no kernel"):
        cpu.call(lambda x: None, torch.ones(2))
    with pytest.raises(ZeroDivisionError):
        cpu.call(lambda x: 1 / 0, torch.ones(2))


def test_a_recording_has_the_limits_of_a_launch():
    assert (recorder.MAX_ARRAYS, recorder.MAX_STEPS) == (requests.MAX_ARRAYS, requests.MAX_STEPS)
