"""The playground's views of a GPU's replies, which record.py recorded."""

import json
from pathlib import Path

import pytest

from playground import record
from playground.kit import (
    expect,
    run,
    write,
)

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


@pytest.fixture
def replay(page):
    """Runs one of the requests of record.py against the reply that an H100 gave it. Gives what the page sent."""

    def answer(route, reply):
        kind = "application/problem+json" if "code" in reply else "application/json"
        route.fulfill(status=reply.get("status", 200), content_type=kind, body=json.dumps(reply))

    def run_recorded(name, fill_in):
        page.route("**/devices", lambda route: answer(route, RECORDED["devices"]))
        page.route("**/launch", lambda route: answer(route, RECORDED[name]))
        page.reload()
        expect(page.locator("#device")).to_contain_text("H100")
        request = {key: value for key, value in record.REQUESTS[name].items() if key not in (name, "sanitize")}
        write(page, request.pop("source"), request)
        fill_in()
        run(page)
        return json.loads(page.get_by_label("Request as JSON").input_value())

    return run_recorded


def test_a_benchmark_names_its_peak_and_draws_a_roofline(page, replay):
    def fill_in():
        page.get_by_label("Benchmark").check()
        page.get_by_label("Operations").fill("2e9")

    assert replay("benchmark", fill_in)["benchmark"] == {"flops": 2e9}
    text = " ".join(page.locator("#view").inner_text().split())
    assert "Kernel, median 80 µs Reference 632 µs Speed-up 7.9" in text
    assert "26,900 GFLOP/s, 2.51% of the tensor-core float16 peak of 1,070,000" in text
    roof, kernel = (page.locator(f".roofline {shape}").bounding_box() for shape in ("polyline", "circle"))
    assert roof["y"] < kernel["y"] and roof["x"] < kernel["x"] < roof["x"] + roof["width"]


@pytest.mark.parametrize(("tool", "line"), [("memory", "x[threadIdx.x + 1]"), ("race", "tile[threadIdx.x] =")])
def test_the_sanitizers_findings_are_listed_and_marked(page, replay, tool, line):
    assert replay(tool, lambda: page.get_by_label("Sanitizer").select_option(tool))["sanitize"] == tool
    assert line in page.locator("#lines .error").first.inner_text()
    assert page.locator(".finding").count() == len(RECORDED[tool]["findings"])
    page.locator(".finding summary").first.click()
    expect(page.locator(".finding pre").first).to_contain_text("(63,0,0)")


def test_a_profile_has_its_main_figures_first(page, replay):
    assert replay("profile", lambda: page.get_by_label("Profile").check())["profile"] is True
    assert "Compute 16.4 % of peak Memory system 93.2 % of peak" in " ".join(page.locator("#view").inner_text().split())
    page.get_by_text("All 381 metrics").click()
    expect(page.get_by_role("cell", name="launch__grid_size")).to_be_visible()
