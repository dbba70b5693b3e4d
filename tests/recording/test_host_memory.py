"""Arguments that share memory, and memory that NumPy can reach while a function is recorded."""

import numpy as np
import pytest
import torch

from launchbay import InvalidRequest, Unsupported


def bump_and_read(a, b):
    a.add_(1)
    return b.clone()


VIEWS = {
    "slices": lambda x: (x[:8], x[4:]),
    "the later one first": lambda x: (x[5:], x[2:7]),
    "a transpose": lambda x: (x.reshape(3, 4), x.reshape(3, 4).T),
    "columns": lambda x: (x.reshape(3, 4)[:, 1], x.reshape(3, 4)[:, 1:3]),
    "interleaved": lambda x: (x[::2], x[1::2]),
    "another dtype": lambda x: (x[2:], x[:6].view("int16")),
    "a tensor and an array": lambda x: (torch.from_numpy(x[3:]), x),
}


@pytest.mark.parametrize("name", VIEWS)
def test_overlapping_arrays_share_their_memory(gpu, name):
    values = np.arange(12, dtype="int32")
    got = gpu.call(bump_and_read, *VIEWS[name](values), reference=lambda a, b: bump_and_read(a, b) + 0).value
    assert values.tolist() == list(range(12))
    assert torch.equal(got, bump_and_read(*map(torch.as_tensor, VIEWS[name](values))))


@pytest.mark.parametrize("seed", range(10))
def test_random_slices_share_as_in_numpy(cpu, seed):
    def function(*parts):
        for number, part in enumerate(parts, 1):
            part.mul_(2).add_(number)
        return [part + 0 for part in parts]

    draw, values = np.random.default_rng(seed), np.arange(40.0)
    parts = [values[start : start + draw.integers(15) : draw.integers(1, 4)] for start in draw.integers(40, size=5)]
    got = cpu.call(function, *parts).value
    assert [each.tolist() for each in got] == [each.tolist() for each in function(*map(torch.from_numpy, parts))]


def test_a_buffer_that_is_given_twice_is_one_memory(gpu):
    stored = gpu.upload(np.zeros(4, "float32"))
    assert gpu.call(bump_and_read, stored, stored).value.tolist() == [1] * 4
    square = {"buffer": stored.id, "dtype": "float32", "shape": [2, 2]}
    assert gpu.call(bump_and_read, stored, square).value.tolist() == [[1, 1], [1, 1]]
    with pytest.raises(InvalidRequest, match="another dtype or length"):
        gpu.call(bump_and_read, stored, square | {"dtype": "int32"})
    gpu.delete(stored)


def test_sharing_that_cannot_be_sent_is_refused_only_after_a_write(cpu):
    values = np.arange(4.0)
    outer = torch.from_numpy(values[1:])
    assert cpu.call(lambda a, b: a + b, values, values[::-1]).value.tolist() == [3] * 4
    for function, args in [
        (bump_and_read, (values, values[::-1])),
        (bump_and_read, (values, np.broadcast_to(values, (2, 4)))),
        (lambda a: bump_and_read(a, outer), (values,)),
    ]:
        with pytest.raises(Unsupported, match="shares its memory"):
            cpu.call(function, *args)


def swap_last_two(x):
    x[[-2, -1]] = x[[-1, -2]]


CHANGES = [lambda x: x[-2:].fill(7), lambda x: np.negative(x[2:], out=x[2:]), np.ndarray.sort, swap_last_two]


@pytest.mark.parametrize("size", [4, 100_001])
@pytest.mark.parametrize("given", [lambda x: x, torch.from_numpy, lambda x: x[::-1]])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_through_numpy_is_refused(cpu, size, given, change):
    values = np.arange(size, 0.0, -1)

    def function(x):
        before = x + 0
        change(values)
        return before + x

    with pytest.raises(Unsupported, match="through NumPy"):
        cpu.call(function, given(values))


@pytest.mark.parametrize("size", [4, 100_001])
@pytest.mark.parametrize("given", [lambda x: x, torch.from_numpy, np.float16])
@pytest.mark.parametrize("part", [slice(None), slice(-1, None), slice(None, None, -1)])
def test_a_change_that_is_undone_is_refused(cpu, size, given, part):
    argument = given(np.arange(size) % 7.0)
    values = np.asarray(argument)

    def function(x):
        before = x + 0
        values[-1] += 1
        during = (x if part.step else x[part]) + 0
        values[-1] -= 1
        return before, during

    with pytest.raises(Unsupported, match="through NumPy"):
        cpu.call(function, values[part] if part.step else argument)


def test_an_undone_change_of_what_no_step_reads_does_no_harm(cpu):
    values = np.arange(400.0).reshape(20, 20)

    def function(x):
        values[:, 1] += 1
        column = x[:, 2] + 0
        values[:, 1] -= 1
        return column

    assert cpu.call(function, values).value.tolist() == values[:, 2].tolist()


def test_a_tensor_can_still_be_resized_after_a_call(cpu):
    x = torch.ones(2)
    cpu.call(torch.neg, x)
    assert x.resize_(100).shape == (100,)


def test_a_staging_array_may_be_filled_again_after_each_copy(cpu):
    def function(x):
        staging = np.zeros(2, "float32")
        for number in (1, 10):
            staging[:] = number
            x = x + torch.from_numpy(staging).cuda()
        return x

    assert cpu.call(function, torch.zeros(2)).value.tolist() == [11, 11]


@pytest.mark.parametrize("numpy_first", [False, True])
def test_numpy_never_sees_stale_values(cpu, numpy_first):
    def function(x):
        host = torch.from_numpy(seen := np.zeros(2, "float32")) if numpy_first else torch.zeros(2)
        seen = seen if numpy_first else host[:].numpy()
        host.copy_(x + 1)
        return x * float(seen[0])

    with pytest.raises(Unsupported, match="NumPy would keep the old values"):
        cpu.call(function, torch.ones(2))
