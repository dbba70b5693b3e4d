"""The playground's results can be read, stopped and repeated, on a phone too."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from playground.kit import (
    INDEX,
    OTHER,
    cells,
    expect,
    run,
    tab,
    write,
)

PHONE = {"width": 390, "height": 700}


@pytest.mark.parametrize(("kind", "rows"), [("float", 520), ("__half", 1030)])
def test_a_large_output_is_drawn_with_its_mismatches(page, kind, rows):
    code = f"#include <cuda_fp16.h>\n__global__ void k({kind}* y) {{ {INDEX} y[i] = i == 512 * 300 + 7 ? -2.5f : 1; }}"
    write(page, code, {"threads": rows * 512, "args": [{"shape": [rows, 512]}], "expect": {"y": {"fill": 1}}})
    assert run(page) == "Mismatch: 1 wrong element"
    assert page.locator(".plot canvas").count() == page.locator(".plot mark").count() == 1
    page.get_by_label("Element of y").fill("300, 7")
    expect(page.locator("figcaption code")).to_have_text("y[300, 7] = -2.5")


def test_a_plot_has_its_true_range_and_any_element_can_be_read(page):
    write(
        page,
        f"__global__ void k(int* x) {{ {INDEX} x[i] = 100001 + i / 5; }}",
        {"threads": 200, "args": [{"shape": 200}]},
    )
    run(page)
    assert "100001 to 100040" in page.locator("figcaption").inner_text()
    readout, plot = page.locator("figcaption code"), page.get_by_label("Plot of x")
    page.get_by_label("Element of x").fill("57")
    expect(readout).to_have_text("x[57] = 100012")
    for key, text in [("ArrowLeft", "x[56] = 100012"), ("End", "x[199] = 100040")]:
        plot.press(key)
        expect(readout).to_have_text(text)
    box = plot.bounding_box()
    touch = {"pointerType": "touch", "clientX": box["x"] + 0.5025 * box["width"], "clientY": box["y"] + 9}
    plot.dispatch_event("pointerdown", touch)
    expect(readout).to_have_text("x[100] = 100021")


def test_a_result_keeps_the_focus_when_an_edit_is_taken_in_late(page):
    write(page, f"__global__ void k(int* x) {{ {INDEX} x[i] = i; }}", {"threads": 200, "args": [{"shape": 200}]})
    run(page)
    page.get_by_label("Element of x").focus()
    edit_unfocused = "code => { code.value += ' '; code.dispatchEvent(new Event('input', { bubbles: true })); }"
    page.get_by_label("Kernel code").evaluate(edit_unfocused)
    expect(page.get_by_text("has changed since this run")).to_be_visible()
    expect(page.get_by_label("Element of x")).to_be_focused()


def test_on_a_phone_the_verdict_comes_into_view(page):
    page.set_viewport_size(PHONE)
    assert run(page) == "Passed"
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Run")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_an_endless_kernel_can_be_stopped(page, cpu_server):
    endless = "__global__ void k(volatile int* x) { while (*x == 0); }"
    write(page, endless, {"threads": 1, "args": [[0]], "timeout": 60})
    page.get_by_role("button", name="Run").click()
    cpu_server.busy_worker()
    started = time.monotonic()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".verdict h2")).to_have_text("Stopped")
    page.get_by_label("x value").fill("[1]")
    assert run(page) == "Ran, not verified" and time.monotonic() - started < 50
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_the_snippets_repeat_a_runs_random_values(page):
    if not shutil.which("curl"):
        pytest.skip("needs program: curl")
    write(
        page,
        "__global__ void k(int* x) {}",
        {"threads": 1, "args": [{"shape": 4, "random": {"low": 0, "high": 10**9}}]},
    )
    run(page)
    values = list(map(int, cells(page)))
    reply = json.loads(subprocess.check_output(["sh", "-c", f"export no_proxy='*'\n{tab(page, 'curl')}"]))
    assert reply["outputs"]["x"]["data"] == values
    subprocess.run([sys.executable, "-c", f"{tab(page, 'Python')}assert result['x'].tolist() == {values}"], check=True)


def test_both_lines_of_a_race_are_marked(page):
    write(
        page,
        "__global__ void k(int* y) { __shared__ int s[256];\ns[threadIdx.x] = y[0];\ny[1] = s[255 - threadIdx.x]; }",
    )
    assert run(page) == "Kernel fault"
    assert sorted(page.locator("#diagnostics button").all_inner_texts()) == ["Line 2", "Line 3"]


def test_long_names_do_not_widen_a_phones_page(page):
    page.set_viewport_size(PHONE)
    name = "a_long_name_" * 6
    write(page, f"__global__ void {name}k(int* {name}) {{}}\n{OTHER}")
    run(page)
    page.get_by_label("Element of").fill("1")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_large_output_that_is_not_verified_comes_as_bytes(page):
    write(page, "__global__ void k(float* y) { y[70000] = 0.1f; }", {"threads": 1, "args": [{"shape": 70001}]})
    page.evaluate("""() => {
        const send = fetch;
        window.fetch = (path, options) => send(path, path === "launch" ? (window.sent = options) : options);
    }""")
    run(page)
    assert json.loads(page.evaluate("sent.body"))["encoding"] == "base64"
    page.get_by_label("Element of y").fill("70000")
    expect(page.locator("figcaption code")).to_have_text("y[70000] = 0.1")
