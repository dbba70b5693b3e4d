"""A recording sees only its own thread's operators."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from launchbay import Unsupported


def in_a_thread(work, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.inference_mode()(work), *args).result()


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(1),
        lambda y: y.__setitem__(0, 5),
        lambda y: torch.neg(y, out=y),
        lambda y: torch.nn.functional.relu(y[1:], inplace=True),
        lambda y: torch._foreach_add_([y], 1),
    ],
)
def test_another_threads_write_is_refused(cpu, write):
    def function(x):
        in_a_thread(write, y := x * 2)
        return y

    with pytest.raises(Unsupported, match="another thread"):
        cpu.call(function, torch.ones(2))


def test_another_threads_write_to_an_uploaded_tensor_is_refused(cpu):
    weight = torch.ones(2)
    with pytest.raises(Unsupported, match="another thread"):
        cpu.call(lambda x: (x * weight, in_a_thread(lambda: weight.add_(1).dim()), x * weight), torch.ones(2))


def test_another_thread_may_read_sizes_and_do_its_own_work(cpu):
    weight = torch.ones(2)

    def function(x):
        return x * weight * in_a_thread(lambda: (weight * 3).add_(1).sum().item() + x.size(0) + len(x.shape))

    assert cpu.call(function, torch.ones(2)).value.tolist() == [11, 11]
