"""The grammar of values."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launchbay import InvalidRequest
from launchbay.cli import values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-3", -3),
        ("010", 10),
        ("0xfF", 255),
        ("18446744073709551615", 2**64 - 1),
        ("2.5f", 2.5),
        ("1e-3", 0.001),
        ("-inf", float("-inf")),
        ("True", True),
        ("null", None),
        ("int32:3", {"dtype": "int32", "value": 3}),
        ("int8:[1, 2]", {"dtype": "int8", "data": [1, 2]}),
        ("zeros:4x3", {"shape": [4, 3]}),
        ("fill:2:value=0:int8", {"shape": [2], "dtype": "int8", "fill": 0}),
        ("ones:2:int8", {"shape": [2], "dtype": "int8", "fill": 1}),
        ("range:2:step=0.5", {"shape": [2], "range": {"step": 0.5}}),
        ("random:8:low=0:high=5", {"shape": [8], "random": {"low": 0, "high": 5}}),
        ("normal:8:seed=1", {"shape": [8], "random": {"seed": 1, "distribution": "normal"}}),
        ("buffer:abc", {"buffer": "abc"}),
        ('{"fields": {"x": 1}}', {"fields": {"x": 1}}),
    ],
)
def test_values(text, expected):
    assert values.value(text) == expected and type(values.value(text)) is type(expected)


@pytest.mark.parametrize(
    "text",
    ["", "1,5", "1e999", "zeros", "zeros:", "zeros:-1", "zeros:4:float", "zeros:4:seed=1", "fill:4", "[1,", "x.csv"],
)
def test_refusals(text):
    with pytest.raises(InvalidRequest):
        values.value(text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("50,000", "One number is written 50000"),
        ("zeros:1,024", r"4x3\. One number is written 1024"),
        ("zeros:64,128", "Write 64x128"),
        ("[1,", "put it in single quotes"),
    ],
)
def test_a_refusal_says_what_to_write(text, advice):
    with pytest.raises(InvalidRequest, match=advice):
        values.value(text)


def test_a_files_bits_are_never_taken_for_another_number_type(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2, "float16"))
    for dtype in ("bfloat16", "int16", "float32"):
        with pytest.raises(InvalidRequest, match="holds float16"):
            values.value(f"{dtype}:{tmp_path}/x.npy")


def test_arguments_by_name_or_position():
    assert values.arguments(["random:2:seed=1", "3"]) == [{"shape": [2], "random": {"seed": 1}}, 3]
    assert values.arguments(["buffer:" + "a" * 100_000]) == [{"buffer": "a" * 100_000}]
    assert values.named_values(["ns::table=1", "view.data[0]=2"]) == {"ns::table": 1, "view.data[0]": 2}


def test_lists_keep_commas_inside_brackets():
    assert values.alternatives("k<float, 4>, k<v<int,2>>,(1,2),1<<4,8>>1") == [
        *("k<float, 4>", "k<v<int,2>>", "(1,2)", "1<<4", "8>>1")
    ]


WORDS = ["zeros", "fill", "random", "int32", "buffer", "value", "seed", ".npy", "\0", *":=x019-_.e[]{},é\udc80"]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=8).map("".join))
def test_any_word_is_read_or_refused(word):
    with contextlib.suppress(InvalidRequest):
        assert len(values.arguments([word])) == 1
