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
