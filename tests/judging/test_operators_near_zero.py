"""With `rtol` alone, as `score` sends it, operators whose results underflow or cancel pass in any order."""

import pytest

from launchbay import random
from scoring.scoring_kit import needs_torch

pytestmark = [needs_torch, pytest.mark.filterwarnings("ignore::launchbay.LaunchbayWarning")]


def passes(gpu, function, reference, x):
    return bool(gpu.call(function, x, reference=reference, tolerance={"rtol": 1e-4}, outputs=[]))


def test_a_product_that_underflows(gpu):
    x = random((2, 236, 256), "float32", distribution="normal", seed=6)
    assert passes(gpu, lambda x: x.double().prod(1).float(), lambda x: x.prod(1), x)
    assert not passes(gpu, lambda x: x[:, 1:].prod(1), lambda x: x.prod(1), x)


def test_the_mean_of_a_batch_norm(gpu):
    from torch.nn.functional import batch_norm

    def pooled(x):
        return batch_norm(x, None, None, training=True).mean(2)

    x = random((2, 8, 4096), "float32", low=100, high=101, seed=0)
    assert passes(gpu, lambda x: pooled(x.double()).float(), pooled, x)
    assert not passes(gpu, lambda x: pooled(x) * 1.01, pooled, x)


@pytest.mark.parametrize("seed", [0, 7])
def test_a_reference_whose_mean_is_off_by_a_whole_step(gpu, seed):
    def centred(x):
        parts = x.transpose(0, 1).reshape(8, 16, 512).mean(2)
        mean = parts[:, 0]
        for count in range(1, 16):
            mean = mean + (parts[:, count] - mean) / (count + 1)
        return (x - mean.view(1, 8, 1)).mean(2)

    x = random((2, 8, 4096), "float32", low=100, high=101, seed=seed)
    assert passes(gpu, lambda x: centred(x.double()).float(), centred, x)
    assert not passes(gpu, lambda x: centred(x) * 1.02, centred, x)
