"""What a notebook shows of a result."""

import base64
import re
import zlib
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

from client.support import add
from launchbay import Client
from launchbay.client import charts, reports
from launchbay.protocol.results import Benchmark, Mismatch

GEMM = Benchmark(
    *(219, 218, 219, 1, 15, "cold", 0.25),
    flops_per_second=600e12,
    bytes_per_second=0.5e12,
    arithmetic="tensor-core float16",
    peak_flops_per_second=1000e12,
    peak_bytes_per_second=4e12,
)


def text(drawing):
    return " ".join(ElementTree.fromstring(drawing).itertext())


def dots(drawing):
    return [
        (float(dot.get("cx")), float(dot.get("cy"))) for dot in ElementTree.fromstring(drawing).findall("{*}circle")
    ]


def test_a_result_shows_its_plots_with_mismatches_marked(cpu_server):
    a = np.arange(100, dtype="float32")
    expected = np.where(a == 70, 0, 2 * a)
    with Client(cpu_server.url) as gpu:
        result = gpu.launch(**add(threads=100, args=[a, a, np.zeros_like(a), 100], expect={"c": expected}))
    ((title, content),) = re.findall(r'<img alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', result._repr_html_())
    drawing = base64.b64decode(content)
    assert title == "Plot of c" and "c: float32 [100], from 0 to 198" in text(drawing) and len(dots(drawing)) == 1
    assert repr(result).startswith("MISMATCH: c[70] is 140, not 0 (1 wrong)\n")


def test_a_heat_map_has_a_mismatch_where_its_pixels_are():
    values = np.zeros((20, 40), "int32")
    values[15, 10] = 1
    drawing = charts.array("<m>", values, [Mismatch([15, 10], 1, 0)])
    image = ElementTree.fromstring(drawing).find("{*}image")
    png = base64.b64decode(image.get("href").partition(",")[2])
    rows = np.frombuffer(zlib.decompress(png[png.index(b"IDAT") + 4 : -16]), "uint8").reshape(220, -1)
    bright = np.argwhere(rows[:, 1::3] == 250).mean(axis=0)
    assert dots(drawing) == [pytest.approx((bright[1] + int(image.get("x")), bright[0] + int(image.get("y"))), abs=1)]


@pytest.mark.parametrize(
    ("values", "caption"),
    [
        (np.arange(100001, 100041), "from 100001 to 100040"),
        (np.arange(100001, 100041, dtype="float32"), "from 100001 to 100040"),
        (np.arange(2**63 + 1, 2**63 + 41, dtype="uint64"), f"from {2**63 + 1} to {2**63 + 40}"),
        (np.array([-1.7e308, 1.7e308, np.inf] * 9), "from -1.7e+308 to 1.7e+308, 9 not finite"),
        (np.full((5, 5), np.nan), "[5, 5], 25 not finite"),
        (np.full((30, 1), 3 + 4j), "from 5 to 5"),
        (np.ones((2, 3, 4), ml_dtypes.bfloat16), "from 1 to 1"),
        (np.eye(9, dtype=bool), "from 0 to 1"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_plot_states_its_true_range(values, caption):
    drawing = charts.array("x", values, [Mismatch([0] * values.ndim, 0, 1)])
    assert caption in text(drawing) and "nan" not in re.sub('href=".*?"', "", drawing)


def test_a_roofline_puts_the_kernel_under_its_named_roof():
    drawing = charts.roofline(GEMM, "gemm")
    assert "60.0% of the tensor-core float16 peak" in text(drawing) and "12.5% of the memory peak" in text(drawing)
    roof = ElementTree.fromstring(drawing).findall("{*}polyline")[-1].get("points")
    _, ridge, end = (tuple(map(float, corner.split(","))) for corner in roof.split())
    ((x, y),) = dots(drawing)
    assert ridge[1] == end[1] < y and ridge[0] < x < end[0]
    assert text(charts.stacked([drawing, drawing])).count("gemm") == 2


def test_without_a_known_peak_there_is_no_share():
    timed = Benchmark(1, 1, 1, 0, 9, "warm", 1, flops_per_second=5e12)
    assert reports.rates(timed) == ["5,000.00 GFLOP/s"] and charts.roofline(timed, "k") is None
    timed.bytes_per_second, timed.peak_bytes_per_second = 5e12, 4e12
    assert "%" not in text(charts.roofline(timed, "k"))
