"""load_inline extensions, whose C++ functions the server runs as launchers."""

import msgspec
import pytest
import torch
from torch.utils.cpp_extension import load_inline

from launchbay import CompileError, LauncherFailed, Unsupported, empty, random
from launchbay.recording.functions import record

SOURCE = """
__global__ void scale(const float* x, float* y, float by, long stride) { y[threadIdx.x] = by * x[threadIdx.x * stride]; }

torch::Tensor scaled(torch::Tensor x, double by) {
    TORCH_CHECK(x.dim() == 1, "one axis");
    auto y = torch::empty({x.numel()}, x.options());
    scale<<<1, x.numel()>>>(x.data_ptr<float>(), y.data_ptr<float>(), by, x.stride(0));
    return y;
}
torch::Tensor doubled_(torch::Tensor x) {
    scale<<<1, x.numel()>>>(x.data_ptr<float>(), x.data_ptr<float>(), 2, 1);
    return x;
}
std::vector<torch::Tensor> both(torch::Tensor x, std::vector<int64_t> by, c10::optional<torch::Tensor> unused) {
    return {scaled(x, by[0]), scaled(x, by[1])};
}
void solve(const float* x, float* y, int n) { scale<<<1, n>>>(x, y, 3, 1); }
"""
FILE = f'''
import torch
from torch.utils.cpp_extension import load_inline

extension = load_inline(
    name="scaling",
    cpp_sources="torch::Tensor scaled(torch::Tensor x, double by);",
    cuda_sources="""{SOURCE}""",
    functions=["scaled"],
    extra_cuda_cflags=["-O3", "-lcublas", "-gencode", "arch=compute_80,code=sm_80"],
)

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.extension, self.bias = extension, torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.extension.scaled(x + self.bias, 2).view(2, 2)
'''


def extension(source=SOURCE):
    return load_inline("scaling", "", source, functions=["scaled", "doubled_", "both"])


def test_strided_arguments_results_and_operators(gpu):
    def function(x):
        a, b = extension().both(extension().scaled(x[1::2], 0.5) + 1, (2, 3), None)
        return a, b.sum()

    a, total = gpu.call(function, torch.arange(6.0)).value
    assert a.tolist() == [3, 5, 7] and total == 22.5


def test_a_returned_argument_is_that_argument(gpu):
    def function(x):
        extension().doubled_(x[1:]).add_(1)
        return x

    assert gpu.call(function, torch.ones(3)).value.tolist() == [1, 3, 3]


def test_a_file_that_builds_its_extension_when_imported(gpu, tmp_path):
    (tmp_path / "solution.py").write_text(FILE)
    model = gpu.import_file(tmp_path / "solution.py").ModelNew().eval()
    assert gpu.call(model, random(4), reference=lambda x: (2 * x + 2).view(2, 2))
    assert not gpu.call(model, random(4), reference=lambda x: (2 * x).view(2, 2))


def test_bindings_that_are_written_out(cpu):
    host = """torch::Tensor scaled(torch::Tensor x, double by);
    torch::Tensor halved(torch::Tensor x) { return scaled(x, 0.5); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &halved, "Halves"); }"""
    assert cpu.call(lambda x: load_inline("h", host, SOURCE).forward(x), torch.ones(2)).value.tolist() == [0.5, 0.5]


def test_an_extensions_errors(cpu):
    with pytest.raises(LauncherFailed, match="one axis"):
        cpu.call(lambda x: extension().scaled(x, 1), torch.ones(2, 2))
    with pytest.raises(CompileError) as failure:
        cpu.call(lambda x: extension(SOURCE.replace("by * x", "bye * x")).scaled(x, 1), torch.ones(2))
    assert failure.value.diagnostics[0]["line"] == 2
    with pytest.raises(AttributeError, match="solve"):
        cpu.call(lambda x: extension().solve(x, x, 2), torch.ones(2))


@pytest.mark.parametrize(("entry", "args"), [("scaled", [random(8), 3]), ("solve", [random(8), empty(8), 8])])
def test_a_launchers_reference(gpu, entry, args):
    source = "#include <torch/extension.h>" + SOURCE
    assert gpu.launch(source=source, entry=entry, args=args, reference=lambda x: x * 3)
    assert not gpu.launch(source=source, entry=entry, args=args, reference=lambda x: x * 2)


def test_a_file_is_imported_as_it_is_now(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    for number in (1, 2):
        (tmp_path / "attempt.py").write_text(f"NUMBER = {number}")
        assert number == cpu.import_file(tmp_path / "attempt.py").NUMBER


@pytest.mark.parametrize("reads_back", ["", "x[0][0].item<float>();"])
def test_a_result_keeps_its_layout_for_the_next_function(gpu, reads_back):
    source = f"""{SOURCE}
    torch::Tensor turned(torch::Tensor x) {{ {reads_back} return x.clone().t(); }}
    torch::Tensor memory(torch::Tensor x) {{
        auto y = torch::empty({{x.numel()}}, x.options());
        scale<<<1, x.numel()>>>(x.data_ptr<float>(), y.data_ptr<float>(), 1, 1);
        return y;
    }}"""

    def function(x):
        functions = load_inline("layouts", "", source, functions=["turned", "memory"])
        return (y := functions.turned(x)), y.stride(), functions.memory(y)

    x = torch.arange(6.0).view(2, 3)
    turned, strides, memory = gpu.call(function, x).value
    assert torch.equal(turned, x.t()) and strides == (1, 3) and torch.equal(memory, x.flatten())


def with_state(code, name="state"):
    """The code is on line 2."""
    declared = "torch::Tensor scaled(torch::Tensor, double); __global__ void scale(const float*, float*, float, long);"
    source = f"using torch::Tensor; {declared} {code}\n{SOURCE}"
    return load_inline(name, "", source, functions=["f", "g"])


ALLOW = "cudaFuncSetAttribute(scale, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);"
IN_PLACE = "scale<<<1, 1, 50000>>>(x.data_ptr<float>(), x.data_ptr<float>(), 2, 1); return x.clone();"
SUMS = """static float* sums; if (!sums) { cudaMalloc(&sums, 4); cudaMemset(sums, 0, 4); }
    return torch::from_blob(sums, {1}, x.options()).add_(x).clone();"""


@pytest.mark.parametrize(
    ("code", "values"),
    [
        ("int calls; Tensor f(Tensor x) { return scaled(x, ++calls); }", [2, 6, 12]),
        (f"Tensor f(Tensor x) {{ static bool set; if (!set) {ALLOW} set = true; {IN_PLACE} }}", [4, 6, 8]),
        (f"Tensor f(Tensor x) {{ {SUMS} }}", [2, 5, 9]),
        (f"Tensor f(Tensor x) {{ x.item<float>(); {SUMS} }}", [2, 5, 9]),
        ("Tensor f(Tensor x) { static Tensor first = x.clone(); return x * first; }", [4, 6, 8]),
        (
            "std::vector<Tensor> old(1); Tensor f(Tensor x) { old.push_back(x.clone()); return old[1] * (int)old.size(); }",
            [4, 6, 8],
        ),
        ('Tensor f(Tensor x) { static std::string s; s += "ab"; return scaled(x, s.size()); }', [4, 12, 24]),
        (
            "Tensor key, copy; Tensor f(Tensor x) { if (!key.defined() || key.data_ptr() != x.data_ptr()) "
            "key = x, copy = x.clone(); return copy.clone(); }",
            [2, 3, 4],
        ),
    ],
    ids=["counter", "flag", "workspace", "read back", "tensor", "vector", "string", "cache with a key"],
)
def test_host_variables_last_from_call_to_call(gpu, code, values):
    def function(x):
        return torch.cat([with_state(code).f(x + number) for number in (1, 2, 3)])

    assert gpu.call(function, torch.ones(1)).value.tolist() == values


def test_the_arguments_of_an_extension_that_keeps_nothing_share_arrays(cpu):
    code = "void f(Tensor x) { scale<<<1, 1>>>(x.data_ptr<float>(), x.data_ptr<float>(), 2, 1); }"

    def function(x):
        for _ in range(20):
            with_state(code).f(x := x + 1)
        return x

    def ask(kind, fields):
        return msgspec.to_builtins(cpu.record(**fields))

    program, _ = record(function, [torch.zeros(1)], cpu.devices()[0], ask)
    assert len(program.arrays) <= 4 and cpu.call(function, torch.zeros(1)).value == 2**21 - 2


def test_extensions_of_two_names_have_their_own_variables(cpu):
    code = "int calls; Tensor f(Tensor x) { return scaled(x, ++calls); }"
    counts = cpu.call(lambda x: torch.cat([with_state(code, name).f(x) for name in "aba"]), torch.ones(1))
    assert counts.value.tolist() == [1, 1, 2]


def test_functions_share_their_host_variables(cpu):
    code = """namespace { struct Settings { float factor = 1; }; Settings& settings() { static Settings s; return s; } }
    static std::vector<int> sizes(1, 2);
    void g(double value) { settings().factor = value; sizes.push_back(5); }
    Tensor f(Tensor x) { return scaled(x, settings().factor * sizes.back()); }"""

    def function(x):
        return with_state(code).f(x), with_state(code).g(3), with_state(code).f(x)

    for _ in range(2):  # each request begins afresh
        assert cpu.call(function, torch.ones(1)).value == (2, None, 15)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("Tensor f(Tensor x) { static auto y = x.clone(); return y.copy_(x); }", "kept from an earlier step"),
        ("Tensor f(Tensor x) { static auto first = x; return x - first; }", "kept from an earlier step"),
        ("Tensor f(Tensor x) { static int n; return n++ ? x : x.clone(); }", 'first call, because of "n"'),
        ("Tensor f(Tensor x) { static int n; if (n++) x.zero_(); return x.clone(); }", 'first call, because of "n"'),
        ("Tensor f(Tensor x) { static float t; t += x.item<float>(); return x * t; }", 'in "t" depends on that'),
        ("Tensor f(Tensor x) { return x.item<float>() ? x : x.clone(); }", "depend on what it finds"),
        ("std::vector<Tensor> f(Tensor x) { auto y = x.clone(); return {y, y}; }", "results 0 and 1"),
        ("std::vector<Tensor> f(Tensor x) { auto y = x.clone(); return {x, y, y[0]}; }", "results 1 and 2"),
    ],
)
def test_what_would_differ_from_pytorch_is_refused(cpu, code, said):
    with pytest.raises(Unsupported, match=f"line 2: .*{said}"):
        cpu.call(lambda x: [with_state(code).f(x + number) for number in (1, 2)], torch.ones(1))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ('const char* s = "a";\nvoid g() { s = "b"; }\nvoid f() { puts(s); }', "address of a function"),
        (
            "int n = 1; std::vector<int> v(2);\nvoid g() { n = ++v[0]; }\nvoid f() { std::cout << n; }",
            "line of its own",
        ),
    ],
)
def test_a_variable_that_another_function_cannot_take_over_is_refused(cpu, code, said):
    with pytest.raises(Unsupported, match=f"line 4: .*{said}"):
        cpu.call(lambda x: (with_state(code).g(), with_state(code).f()), torch.ones(1))


def test_results_keep_their_memory_and_their_gaps(gpu):
    code = """std::vector<Tensor> f(Tensor x) { auto y = x.clone(); return {y.select(1, 0), y.select(1, 1)}; }
    Tensor g(Tensor x) { x[0].item<float>(); return x; }"""

    def function(x):
        left, right = with_state(code).f(x)
        with_state(code).g(left).add_(10)
        return left, right, right.stride()

    left, right, strides = gpu.call(function, torch.arange(4.0).view(2, 2)).value
    assert (left.tolist(), right.tolist(), strides) == ([10, 12], [1, 3], (2,))


def test_requires_grad_is_never_answered_wrongly(cpu):
    code = "Tensor f(Tensor x) { return scaled(x, x.requires_grad() ? 2 : 3); }"
    weight = torch.nn.Parameter(torch.ones(1))
    assert cpu.call(lambda: with_state(code).f(weight.detach())).value == 3
    with pytest.raises(Unsupported, match="requires_grad"):
        cpu.call(lambda: with_state(code).f(weight))


def test_a_function_that_needs_an_earlier_call_is_not_called_wrong(cpu):
    code = "bool ready; void g() { ready = true; } Tensor f(Tensor x) { TORCH_CHECK(ready); return x; }"
    with pytest.raises(Unsupported, match="must work as a first call"):
        cpu.call(lambda x: (with_state(code).g(), with_state(code).f(x)), torch.ones(1))
    with pytest.raises(LauncherFailed):
        cpu.call(lambda x: with_state(code).f(x), torch.ones(1))
