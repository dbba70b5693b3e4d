"""Property tests of the conversion from JSON numbers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launchbay.binding.numbers import FLOAT_MAX, INTEGER_RANGES, Unfit, convert, scalar_bytes
from launchbay.protocol.dtypes import DTYPES

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["nan", "inf", "x", {}])


@quick
@given(st.sampled_from(sorted(INTEGER_RANGES)), st.integers(-(2**65), 2**65))
def test_an_integer_is_kept_exactly_or_refused(dtype, value):
    low, high = INTEGER_RANGES[dtype]
    if low <= value <= high:
        assert convert([value, 0.0], dtype).tolist() == [value, 0]
        assert np.frombuffer(scalar_bytes(value, dtype), dtype)[0] == value
    else:
        with pytest.raises(Unfit):
            convert([value, 0.0], dtype)


@quick
@given(st.sampled_from(["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"]), st.floats(-400, 400))
def test_a_float_goes_to_its_nearest_value(dtype, value):
    rounded = convert(value, dtype)
    neighbours = [np.nextafter(rounded, np.array(sign * FLOAT_MAX[dtype], DTYPES[dtype])) for sign in (-1, 1)]
    errors = [abs(Fraction(float(each)) - Fraction(value)) for each in (rounded, *neighbours)]
    assert errors[0] == min(errors)


@quick
@given(st.sampled_from(sorted(DTYPES)), st.recursive(leaves, lambda inner: st.lists(inner, max_size=3)))
def test_any_json_is_converted_or_refused(dtype, data):
    try:
        values = convert(data, dtype)
    except Unfit as error:
        assert str(error).endswith(".")
    else:
        assert values.dtype == DTYPES[dtype]
