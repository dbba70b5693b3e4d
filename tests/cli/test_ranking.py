"""How a tuning is shown, which needs no GPU."""

from xml.etree import ElementTree

from launchbay import Tuning
from launchbay.client import charts
from launchbay.protocol.results import Benchmark, Variant


def timed(index, settings, microseconds):
    return Variant(index, settings, "ok", Benchmark(microseconds, microseconds, microseconds, 0, 9, "cold", 1))


FASTEST = timed(2, {"defines": {"OP": "<b>&\x1b"}, "block": [16, 8]}, 500)
BROKEN = Variant(1, {"block": 4096}, "invalid_launch", None, error={"detail": "too many\nthreads"})
TUNING = Tuning([FASTEST, timed(0, {}, 2000), BROKEN], FASTEST, [], 1)


def test_table():
    assert [" ".join(line.split()) for line in repr(TUNING).splitlines()] == [
        "variant median relative status",
        "OP=<b>&\\x1b block=16x8 500.00 us 1.00x ok",
        "(as given) 2.00 ms 4.00x ok",
        "block=4096 invalid_launch: too many threads",
        "best: OP=<b>&\\x1b block=16x8",
    ]
    assert "<b>" not in TUNING._repr_html_()


def test_chart():
    drawing = ElementTree.fromstring(charts.ranking(TUNING, "<k>.cu"))
    short, long = (int(bar.get("width")) for bar in drawing.findall("{*}rect[@x]"))
    assert long == 4 * short
    assert {"OP=<b>&\\x1b block=16x8", "invalid_launch"} <= set(drawing.itertext())
