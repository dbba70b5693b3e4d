"""Functions of PyTorch operators give on the server what they give when they are simply called."""

import asyncio
import copy
import pickle
import random as chance

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from launchbay import AsyncClient, Unsupported, empty, random, zeros
from launchbay.protocol.operators import OPERATORS
from launchbay.recording.functions import record, record_prepared
from launchbay.recording.program import launch_fields


def in_place_through_views(x):
    y = x.clone()
    y[1:, ::2] += 1
    y.t()[0] = -3.5
    y[[0, 2], 1] = x[0, :2]
    y[y > 1] = 0
    return y


def into_out(x):
    y = torch.empty(4, 4, device=x.device)
    torch.matmul(x, x.t(), out=y)
    torch.add(y[0], 1, out=y[1])
    torch.arange(4, out=y[2])
    return y


def into_out_of_another_dtype(x):
    sums, copy = torch.empty(4, device=x.device), x.double()
    torch.sum((x.abs() * 9000 + 20000).half(), 1, out=sums)  # beyond float16
    torch.add(torch.ones(4, 6), 1, out=x)  # from the host
    return sums, x, torch.mul(copy.int(), 3, out=copy)


def default_device(x):
    with torch.device(x.device):
        y = torch.ones(6) + torch.tensor([2.0])
    assert y.device == x.device
    return x * y


def long_chain(x):
    for step in range(600):
        x = x.sin() + (x if step % 3 else 1) if step % 50 == 0 else x * 1.001
    return x


def stepped_by_adam(x):
    weights = [nn.Parameter(x.clone()), nn.Parameter(x[0] * 2)]
    optimizer = torch.optim.Adam(weights, lr=0.1, weight_decay=0.1, amsgrad=True, maximize=True, foreach=True)
    for step in (1, 2):
        for weight in weights:
            weight.grad = weight.sin().detach() * step
        nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
    return [weight.data for weight in weights], torch._foreach_norm(torch._foreach_sub([x, x[0]], 1))


def factorised(x):
    square = x @ x.t() + torch.eye(4, device=x.device)
    (u, s, vh), (values, vectors) = torch.linalg.svd(x, full_matrices=False), torch.linalg.eigh(square)
    spectra = torch.linalg.svdvals(x), torch.linalg.eigvalsh(square)
    products = u * s @ vh, vectors * values @ vectors.t()
    return *products, *spectra, *torch.linalg.lu(x), torch.linalg.pinv(x), torch.cholesky(square)


def special(x):
    names = "airy_ai", "bessel_j0", "bessel_j1", "entr", "erfcx", "log_ndtr", "ndtri"
    pairs = torch.special.xlog1py(x, x.abs()), torch.special.zeta(x.abs() + 2, 1.5)
    return *pairs, *(getattr(torch.special, name)(x.sigmoid()) for name in names)


def addresses(x):
    y, start = x + 1, x.untyped_storage().data_ptr()
    return y, y.untyped_storage().data_ptr() == start, x[1].data_ptr() - start, x.is_set_to(x[:]), x.is_set_to(y)


FUNCTIONS = {
    "adam": stepped_by_adam,
    "factorised": factorised,
    "special": special,
    "addresses": addresses,
    "windows": lambda x: (torch.hann_window(6, device=x.device), torch.hamming_window(5, False, device=x.device)),
    "triangles": lambda x: (torch.tril_indices(3, 4, device=x.device), torch.triu_indices(3, 4, 1, device=x.device)),
    "affine_grid": lambda x: F.affine_grid(x.view(4, 2, 3), [4, 1, 2, 2], align_corners=False),
    "repeats": lambda x: x.repeat_interleave(torch.tensor([2, 0, 1, 3], device=x.device), 0),
    "old_types": lambda x: ((x * 9).type(torch.LongTensor), x.double().type(x.type()), x.type(torch.half)),
    "no_step": lambda x: x.new_empty(0, 3),
    "views": lambda x: (x.t(), x[1], x[:, None].expand(4, 3, 6), x.t().reshape(-1), x.flip(0)[::2]),
    "itself": lambda x: x,
    "twice": lambda x: [y := x + 1, y, y[0]],
    "structure": lambda x: {"top": x.topk(2), "rows": x.shape[0], "none": None},
    "scalars": lambda x: (x.sum(), x.long() + 1, x.long() + 1.0, x.long() * True, 2**x, 1 / x, x * torch.tensor(2.0)),
    "infinity": lambda x: x.masked_fill(x > 0, -float("inf")).clamp(max=float("inf")).norm(float("inf"), 0),
    "dtypes": lambda x: (x.half(), x.to(torch.bfloat16) * 2, x.view(torch.int32), x.to(torch.float8_e4m3fn).float()),
    "complex": lambda x: (torch.fft.rfft(x).conj() * 2j, torch.fft.fft(x).conj().imag),
    "factories": lambda x: torch.eye(4, 6, device=x.device) + x.new_ones(6) + x.new_tensor([1.0, 2, 3, 4, 5, 6]),
    "host": lambda x: x + torch.arange(6).to(x.device) * torch.ones(3).sum().item(),
    "indices": lambda x: (
        x[[2, 0]],
        x[:, torch.tensor([1, 1])],
        x[x.argmax(0) % 4, range(6)],
        x.gather(1, x.argsort()),
    ),
    "lists": lambda x: (torch.cat([x, x * 2], 1), torch.stack(x.unbind()), *x.split(4, 1)),
    "composites": lambda x: (torch.einsum("ij,kj->ik", x, x), F.normalize(x), F.pad(x, (1, 2)), x.var(1), x.square()),
    "words": lambda x: (F.gelu(x, approximate="tanh"), x.div(0.3, rounding_mode="floor")),
    "nothing": lambda x: (x[:0] + 1, x[:0].sum()),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.view(1, 2, 3, 4)] * 3, is_causal=True),
    "channels_last": lambda x: F.avg_pool2d(x.view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last), 2),
    "ends_on_cpu": lambda x: (x * 2).cpu(),
    "in_place_through_views": in_place_through_views,
    "python_types": lambda x: ((x * 9).to(int), x.relu().to(bool), x.to(dtype=float)),
    "copy_by_position": lambda x: (x.to(x.dtype, False, True).add_(1), x),
    "nested_indices": lambda x: (x[(0, 1), (1, 0)], x[[[0, 1], [1, 2]]], x[[[0, 1]] * 32], x[[0, 1], ...]),
    "own_conjugate": lambda x: (z := torch.complex(x, x + 1)).mul_(z.conj()),
    "into_out": into_out,
    "into_out_of_another_dtype": into_out_of_another_dtype,
    "default_device": default_device,
    "long_chain": long_chain,
    "new": lambda x: (x.new(2, 3).fill_(1), x.new(x.shape).zero_(), x.new([1, 2]) + 1, x.new(), x.new(x) + 1),
    "weights": lambda x: (torch._weight_norm(x, x[:, :1]), torch.linalg.qr(x.t()).R.abs()),
}


def same(got, expected):
    got, expected = (torch.utils._pytree.tree_flatten(each) for each in (got, expected))
    assert got[1] == expected[1]
    for one, other in zip(got[0], expected[0], strict=True):
        torch.testing.assert_close(one, other, rtol=2e-4, atol=2e-5)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.filterwarnings("ignore:torch.cholesky is deprecated")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_what_pytorch_gives(gpu, name):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(1))
    same(gpu.call(FUNCTIONS[name], x).value, FUNCTIONS[name](x.clone()))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_of_views_and_writes(gpu, seed):
    def program(x, y):
        choose, tensors = chance.Random(seed), [x, y]
        for _ in range(25):
            a, b = choose.choice(tensors), choose.choice(tensors)
            actions = [a.t, a.contiguous, a.tanh, a.neg_, lambda: a + b, lambda: a @ b / 4, lambda: a.mul_(b.cos())]  # noqa: B023
            tensors.append(choose.choice(actions)())
        return tensors[-3:], x

    whole = torch.randn(4, 9, generator=torch.Generator().manual_seed(seed))
    before = whole.clone()
    got = gpu.call(program, whole[:, 1:5], whole[:, 3:7]).value
    assert torch.equal(whole, before)
    same(got, program(before[:, 1:5], before[:, 3:7]))


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)), (2, 3, 8, 8)),
        (lambda: nn.Sequential(nn.ConvTranspose1d(3, 4, 3), nn.GroupNorm(2, 4), nn.Dropout().eval()), (2, 3, 8)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0), (5, 2, 8)),
        (lambda: nn.LSTM(8, 4, 2), (5, 2, 8)),
    ],
)
def test_modules_keep_their_own_state(gpu, module, shape):
    model, x = module(), torch.randn(shape)
    untouched = copy.deepcopy(model)
    got = gpu.call(lambda x: model.cuda()(x), x).value
    same(model.state_dict(), untouched.state_dict())
    same(got, untouched(x))


def test_a_module_gets_its_buffers_back(cpu):
    model = nn.BatchNorm1d(2).eval()

    def function(x):
        model.running_mean = model.running_mean + 1
        return model.double().cpu()(x)

    for _ in range(2):
        same(cpu.call(function, torch.ones(3, 2).double()).value, torch.zeros(3, 2).double())
    same(model.state_dict(), nn.BatchNorm1d(2).state_dict())


def test_a_module_may_keep_a_cache(cpu):
    class Ramp(nn.Module):
        def __init__(self):
            super().__init__()
            self.length, self.ramp = 1, torch.zeros(1)

        def forward(self, x):
            if len(x) > self.length:
                self.length, self.ramp = len(x), torch.arange(len(x), device=x.device)
            return x + self.ramp

    model = Ramp()
    assert [cpu.call(model, torch.ones(2)).value.tolist() for _ in range(2)] == [[1, 2]] * 2
    assert model.length == 1 and model.ramp.tolist() == [0]


def test_an_optimizer_sees_gradients(gpu):
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.tensor([2.0, 4])

    def step():
        torch.optim.SGD([weight], lr=0.5, foreach=False).step()
        weight.grad = None
        return weight, weight.requires_grad

    stepped, trainable = gpu.call(step).value
    assert stepped.tolist() == [0, -1] and trainable
    assert weight.tolist() == [1, 1] and weight.grad.tolist() == [2, 4]


@pytest.mark.parametrize("function", [torch.func.grad(lambda x: (x * x).sum()), torch.func.jacrev(torch.sin)])
def test_a_functional_gradient_is_right_or_refused(gpu, function):
    x = torch.arange(1.0, 4)
    try:
        same(gpu.call(function, x).value, function(x))
    except Unsupported as error:
        assert "autograd" in error.detail and torch.__version__ < (2, 13)


def test_each_side_starts_from_the_tensors_that_a_list_operator_writes(gpu):
    def at_once(a, b):
        torch._foreach_mul_([a, b], 2)

    assert gpu.call(at_once, torch.ones(3), torch.ones(2), reference=lambda a, b: (a + 1, b + 1))
    assert not gpu.call(at_once, torch.ones(3), torch.ones(2), reference=lambda a, b: (a + 1, b + 0))


def test_a_move_to_the_cpu_is_a_copy(gpu):
    def history(x):
        states = [x.add_(1).cpu(), x.add_(1)[1:].to("cpu"), x.add_(1).cpu().cpu()]
        x.cpu().zero_()
        return [*states, x]

    assert [each.tolist() for each in gpu.call(history, torch.zeros(2)).value] == [[1, 1], [2], [3, 3], [3, 3]]
    program, _ = record(lambda x: (x * 2).cpu().cpu(), [random(8)], gpu.devices()[0])
    assert len(program.steps) == 1 and list(program.arrays) == ["x", "result"]
    lengths = torch.tensor([[1, 2], [3, 4]])
    read = gpu.call(lambda n: (n + 1, n.cpu().tolist(), n.t().cpu().tolist(), n[:, 1].cpu().tolist()), lengths).value
    assert read[1:] == ([[1, 2], [3, 4]], [[1, 3], [2, 4]], [2, 4])


def test_a_default_dtype_of_float64_is_computed_in_float64(gpu):
    def function(n):
        return n / 7, torch.where(n > 1, 0.1, 0.3), torch.linspace(0, 1, 7, device=n.device)

    torch.set_default_dtype(torch.float64)
    try:
        got, expected = gpu.call(function, torch.arange(4)).value, function(torch.arange(4))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(got, expected, rtol=1e-14, atol=0)


def test_a_seed_changes_and_repeats_the_draws(gpu):
    def draws(x, seed):
        torch.manual_seed(seed)
        first, second = F.dropout(x), F.dropout(x)
        torch.manual_seed(seed)
        return first, second, F.dropout(x)

    (first, second, again), (other, *_) = (gpu.call(draws, torch.ones(99), seed).value for seed in (1, 2))
    assert first.equal(again) and not first.equal(second) and not first.equal(other)


def test_every_kind_of_argument(gpu):
    stored = gpu.upload(np.full(3, 2, "float32"))
    kept = gpu.call(lambda x: x + 1, stored, keep=["result"]).buffers["result"]
    halves = np.ones(3, ml_dtypes.bfloat16)
    args = stored, kept, halves, np.arange(3.0)[::-1], zeros(3), [torch.ones(3), 5], np.float32(0.5)
    value = gpu.call(lambda a, b, c, d, e, f, g: (a + b + c + d + e + f[0] * f[1]) * g, *args).value
    assert value.tolist() == [6.5, 6, 5.5]
    gpu.delete(stored)
    gpu.delete(kept)


def test_written_arguments_are_the_outputs_of_a_function_that_returns_nothing(gpu):
    def solve(x, y):
        y.copy_(x * 2)

    result = gpu.call(solve, torch.ones(2, 2, dtype=torch.bfloat16), torch.zeros(2, 4, dtype=torch.bfloat16)[:, ::2])
    assert result.value is None and list(result) == ["y"]
    same(result.torch("y"), torch.full((2, 2), 2, dtype=torch.bfloat16))


def test_a_reference_may_return_what_the_function_writes(gpu):
    def solve(a, b, c, n):
        torch.add(a, b, out=c)

    args = random(9), random(9), empty(9), 9
    assert gpu.call(solve, *args, reference=lambda a, b: a + b)
    assert gpu.call(solve, *args, reference=lambda a, b, c, n: c.copy_(b + a))
    assert not gpu.call(solve, *args, reference=lambda a, b: a - b)


def test_layouts_of_a_result_and_its_reference_may_differ(gpu):
    assert gpu.call(lambda x: (x.t() * 2).t(), random((3, 3)), reference=lambda x: x * 2, trials=3)
    assert not gpu.call(lambda x: (x * 2).t(), random((3, 3)), reference=lambda x: x * 2)


def test_returned_dicts_are_compared_by_key(gpu):
    def function(x):
        return {"a": x + 1, "b": x + 2, "top": x.topk(1)}

    assert gpu.call(function, random(4), reference=lambda x: {"top": x.topk(1), "b": 2 + x, "a": 1 + x})
    assert not gpu.call(function, random(4), reference=lambda x: {"b": x + 1, "a": x + 2, "top": x.topk(1)})
    assert gpu.call(function, random(4), reference=lambda x: (1 + x, 2 + x, *x.topk(1)))


def test_dropout_drops_the_same_elements_on_both_sides(gpu):
    result = gpu.call(lambda x: F.dropout(x * 2), torch.ones(200), reference=lambda x: F.dropout(x) * 2)
    assert result and set(result.value.tolist()) == {0, 4}


def test_integers_that_follow_from_uploads_can_be_read(cpu):
    def function(x, ends):
        lengths = (ends[1:] - ends[:-1]).expand(2, -1).t().flip(1)
        positive = int((x > 0).sum())
        return x[:positive] + 0, lengths.tolist(), lengths.max().item(), x.isnan().any().item(), ends.equal(ends + 0)

    args = torch.tensor([1.0, -2, 3]), torch.tensor([0, 2, 7])
    same(cpu.call(function, *args).value, function(*args))


def test_a_generator_of_the_device_repeats_its_draws(gpu):
    def draws(x):
        one, same_seed, other = (torch.Generator(x.device).manual_seed(seed) for seed in (1, 1, 2))
        assert isinstance(one, torch.Generator)
        return [torch.rand(9, device=x.device, generator=each) for each in (one, one, other, same_seed)]

    first, second, third, again = gpu.call(draws, torch.ones(1)).value
    assert first.equal(again) and not first.equal(second) and not first.equal(third)


def deep_model():
    model = nn.Sequential(*(nn.BatchNorm1d(3) for _ in range(140)), nn.Linear(3, 2))
    for number, layer in enumerate(model[:-1]):
        nn.init.constant_(layer.bias, number % 3)
    return model


def test_a_model_may_have_more_weights_than_a_launch_has_arrays(gpu):
    model, x = deep_model().double().eval(), torch.randn(4, 3).double()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 9
    same(gpu.call(model, x, reference=lambda x: model(x) + 0).value, model(x))
    program = record_prepared(lambda: (deep_model()[:-1].cuda().eval(), [x.float()]), gpu.devices()[0])
    same(gpu.launch(**launch_fields(program)).torch("result"), deep_model()[:-1].eval()(x.float()))


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("last", [(), (0,), (1,)])
def test_a_convolution_keeps_the_channels_last(gpu, convolve, last):
    def memory(*operands):
        result = convolve(*operands)
        return result.as_strided([result.numel()], [1])

    operands = [torch.randn(2, 2, size, size) for size in (4, 2)]
    operands = [x.contiguous(memory_format=torch.channels_last) if at in last else x for at, x in enumerate(operands)]
    same(gpu.call(memory, *operands).value, memory(*operands))


def test_events_ranges_and_properties_answer_as_beside_a_gpu(cpu):
    def function(x):
        stream, event = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True)
        with torch.cuda.stream(stream), torch.cuda.nvtx.range("work"):
            y = x + 1
            event.record()
        torch.cuda.current_stream().wait_event(stream.record_event())
        device = torch.cuda.get_device_properties(x.device)
        assert 0 < torch.cuda.mem_get_info()[0] <= device.total_memory
        return y, device.max_threads_per_multi_processor, device.shared_memory_per_block

    assert cpu.call(function, torch.ones(1)).value == (2, 2048, 49152)


def test_a_truncated_normal_is_drawn_on_the_device(gpu):
    drawn = gpu.call(lambda x: torch.nn.init.trunc_normal_(x, 1, 2, -1, 7), torch.zeros(20_000)).value
    assert drawn.min() >= -1 and drawn.max() <= 7
    torch.testing.assert_close(torch.stack([drawn.mean(), drawn.std()]), torch.tensor([1.566, 1.57]), atol=0.05, rtol=0)


def test_a_result_can_be_pickled(cpu):
    assert pickle.loads(pickle.dumps(cpu.call(torch.neg, torch.ones(1)))).value.tolist() == [-1]


def test_tasks_share_a_client(cpu_server):
    async def main():
        async with AsyncClient(cpu_server.url) as client:
            return await asyncio.gather(*(client.call(torch.mul, torch.ones(1), k) for k in range(20)))

    assert [result.value.item() for result in asyncio.run(main())] == list(range(20))


def problem(finish):
    def prepare():
        x = torch.rand(4, 8).softmax(1) * torch.tensor(3.0)
        model = nn.Sequential(nn.Linear(8, 300), nn.BatchNorm1d(300)).cuda()
        bias = nn.Parameter(torch.Tensor(300))
        nn.init.normal_(bias)
        return lambda x: finish(model(x) + bias), [x.cuda()]

    return prepare


def test_prepared_inputs_and_weights_are_made_on_the_device(gpu):
    device = gpu.devices()[0]
    reference, right, wrong = (record_prepared(problem(f), device) for f in (F.relu, lambda y: y.clamp(0), torch.abs))
    assert sum(getattr(array, "nbytes", 0) for array in reference.arrays.values()) < 5000  # no weight matrix
    assert [step.get("timed", True) for step in reference.steps[:3]] == [False, False, True]
    first, second = (gpu.launch(**launch_fields(right, reference)) for _ in range(2))
    assert first and second and not np.array_equal(first["result"], second["result"])
    assert not gpu.launch(**launch_fields(wrong, reference))


def test_temporaries_share_memory(cpu):
    program, _ = record(lambda x: x.sin().cos().exp().tan().neg(), [random(8)], cpu.devices()[0])
    assert len(program.steps) == 5 and len(program.arrays) == 4


def test_every_listed_operator_exists():
    assert [name for name in OPERATORS if not hasattr(torch.ops.aten, name)] == []
