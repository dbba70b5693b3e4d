import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib import format as npy_format

from launchbay import InvalidRequest
from launchbay.protocol import npy
from launchbay.protocol.dtypes import DTYPES, raw_bytes

NATIVE = [name for name in DTYPES if name not in npy.BIT_PATTERNS]


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


@settings(derandomize=True, deadline=None)
@given(
    arrays.arrays(st.sampled_from(NATIVE), arrays.array_shapes(min_dims=0, min_side=0)),
    st.sampled_from("<>"),
    st.sampled_from("CF"),
    st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_reads_what_numpy_writes(array, byte_order, layout, version):
    stored = array.astype(array.dtype.newbyteorder(byte_order), order=layout)
    decoded = npy.decode(saved(stored, lambda file, array: npy_format.write_array(file, array, version)))
    assert (decoded.dtype, decoded.shape, decoded.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert decoded.flags.c_contiguous


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_reads_what_is_written(dtype):
    array = np.arange(6).reshape(2, 3).astype(DTYPES[dtype])
    for loaded in (np.load(io.BytesIO(npy.encode_header(dtype, (2, 3)) + raw_bytes(array))), npy.decode(saved(array))):
        assert loaded.dtype == npy.BIT_PATTERNS.get(dtype, dtype)
        np.testing.assert_array_equal(loaded.view(array.dtype), array)


def test_plain_files_are_not_copied():
    data = bytearray(saved(np.ones((4, 4), "float32")))
    assert np.shares_memory(npy.decode(memoryview(data)), np.frombuffer(data, "uint8"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved(np.array([{}], object)), "Python objects"),
        (saved(np.array(["one"])), "strings"),
        (saved(np.zeros(2, "u1,O")), "records"),
        (saved(np.zeros(2, "V4")), "records"),
        (saved(np.zeros(2, "datetime64[s]")), "dates"),
        (saved(np.zeros(2), np.savez), ".npz"),
        (saved(np.zeros(2))[:-1], "cut short"),
        (saved(np.zeros(2))[:30], "cut short"),
        (saved(np.zeros(2)) * 2, "more after"),
        (b"1,2,3\n", "not a .npy file"),
        (b"", "not a .npy file"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "negative"),
        (with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': (0, {2**70})}}"), "past"),
        (with_header("(" * 3000), "malformed"),
        (with_header("{[]: 1}"), "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    with pytest.raises(InvalidRequest, match=cause):
        npy.decode(data)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.dictionaries(st.integers(0, 75), st.integers(0, 255), max_size=3))
def test_damaged_headers_are_read_or_refused(damage):
    data = bytearray(saved(np.ones((2, 3), "float32")))
    for position, byte in damage.items():
        data[position] = byte
    with contextlib.suppress(InvalidRequest):
        assert npy.decode(data).nbytes == len(data) - npy.read_header(data).offset
