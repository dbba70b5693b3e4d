"""Arrays that start with no values."""

import numpy as np
import pytest

from launchbay.protocol.dtypes import DTYPES, INTEGERS
from samples import add, made


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_an_empty_array_holds_what_no_kernel_would_leave(server, dtype):
    values = made(server, dtype=dtype, shape=[5], empty=True)
    if dtype in INTEGERS:
        assert values.tobytes() == b"\xa5" * values.nbytes
    else:
        assert np.isnan(values.astype("complex128")).all()


def test_only_what_the_kernel_wrote_is_a_number(server):
    assert server.output("c", **add(args={"c": {"shape": [4], "empty": True}})) == [5, 7, 9, "nan"]


def test_empty_means_one_thing(cpu_server):
    cpu_server.refused("invalid_request", **add(args={"c": {"shape": [3], "empty": False}}))
    cpu_server.refused("invalid_request", **add(args={"c": {"shape": [3], "empty": True, "fill": 1}}))
    assert "no values" in cpu_server.refused("invalid_request", **add(expect={"c": {"empty": True}}))["detail"]
