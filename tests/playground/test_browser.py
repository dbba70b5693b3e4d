"""The playground and the API reference, in headless browsers against a real service."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness import Server
from playground.kit import EXAMPLES, cells, choose, edit, expect, run, tab, write

MARKUP = "<img src=x onerror=alert(1)>"


def test_every_example_passes(page):
    assert page.locator("#example option").all_inner_texts() == [*EXAMPLES, "your own code"]
    for example in EXAMPLES:
        choose(page, example)
        assert run(page) == "Passed", example
        assert page.locator(".plot, .cells").count() > 0, example


def test_a_success_shows_output_values_and_timing(page):
    choose(page, "increment")
    assert run(page) == "Passed"
    assert page.locator("#view pre").inner_text() == "values[0] was 3\n"
    assert cells(page) == ["4", "2", "5", "2", "6", "10", "3", "7"]
    assert page.locator(".figures dt").all_inner_texts() == ["Queue", "Compile", "Run", "Total"]
    edit(page, "+= 1", "+= 2")
    expect(page.locator("#view")).to_contain_text("has changed since this run")


def test_a_compile_error_is_marked_at_its_line_until_it_is_mended(page):
    edit(page, "b[i];", "missing;")
    assert run(page) == "Compile error"
    assert page.locator("#lines > div").nth(3).get_attribute("data-message") == 'identifier "missing" is undefined'
    assert page.locator("#lines .error").count() == 1
    page.get_by_role("button", name="Line 4").click()
    page.keyboard.type("if (i < n) c[i] = b[i] + a[i];")
    expect(page.locator("#diagnostics li")).to_have_count(0)
    assert run(page) == "Passed"


def test_an_access_out_of_bounds_is_marked_at_its_line(page):
    edit(page, "i < n", "i <= n")
    assert run(page) == "Out of bounds"
    assert "c[i]" in page.locator("#lines .error").inner_text()


def test_a_mismatch_is_marked_at_its_place_in_the_heat_map(page):
    choose(page, "matmul_tiled")
    edit(page, "column] = sum;", "column] = row == 30 && column == 20 ? 99 : sum;")
    assert run(page) == "Mismatch: 1 wrong element"
    assert page.locator("#view td").all_inner_texts()[:2] == ["[30, 20]", "99"]
    page.locator(".plot mark").hover()
    assert page.locator("figcaption code").inner_text() == "c[30, 20] = 99"


def test_mismatches_are_marked_in_a_plot_and_among_values(page):
    edit(page, "a[i] + b[i]", "i % 1000 == 7 ? NAN : a[i] + b[i]")
    assert run(page) == "Mismatch: 50 wrong elements"
    assert page.locator(".plot mark").count() == 10
    assert "50 not finite" in page.locator("figcaption").inner_text()
    choose(page, "increment")
    page.get_by_label("n value").fill("7")
    assert run(page) == "Mismatch: 1 wrong element"
    assert page.locator(".cells mark").all_inner_texts() == ["6"]


def test_pasted_code_gets_a_new_form_from_its_signature(page):
    page.get_by_label("Kernel code").fill(
        "__global__ void scale(const int* in, float* out, float2 by, bool on, int count) {\n"
        "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
        "    if (on && i < count) out[i] = in[i] * by.x + by.y;\n}"
    )
    expect(page.locator(".argument b")).to_have_text(["in", "out", "by", "on", "count"])
    assert run(page) == "Ran, not verified"
    page.get_by_label("in content").select_option("data")
    page.get_by_label("out shape").fill("3")
    page.get_by_label("by value").fill("[2, 0.5]")
    page.get_by_label("count value").fill("3")
    page.get_by_label("Expect").fill('{"out": [2.5, 4.5, 6.5]}')
    assert run(page) == "Passed"


def test_renaming_a_parameter_keeps_the_request(page):
    edit(page, "float* c", "float* sums")
    edit(page, "c[i]", "sums[i]")
    assert run(page) == "Passed"
    assert page.get_by_label("sums shape").input_value() == "50000"


def test_a_template_is_instantiated_by_name(page):
    write(page, "namespace my { template <class T, int N> __global__ void put(T* x) { x[0] = N; } }")
    page.get_by_role("group").get_by_role("button").click()
    page.keyboard.type("unsigned, 7")
    page.get_by_label("x shape").fill("1")
    assert run(page) == "Ran, not verified"
    assert cells(page) == ["7"]


def test_files_open_with_their_headers(page, tmp_path):
    (tmp_path / "answer.h").write_text("#define ANSWER 42\n")
    (tmp_path / "k.cu").write_bytes(b'\xef\xbb\xbf#include "answer.h"\r\n__global__ void k(int* x) { *x = ANSWER; }')
    page.get_by_label("Open files").set_input_files([tmp_path / "answer.h", tmp_path / "k.cu"])
    page.get_by_label("x shape").fill("1")
    assert (run(page), cells(page)) == ("Ran, not verified", ["42"])


def test_64_bit_integers_stay_exact(page):
    code = "__global__ void k(unsigned long long* x, unsigned long long y) { x[0] += y; }"
    write(page, code, {"threads": 1, "args": {"x": [2**63 + 1], "y": 0}})
    page.get_by_label("y value").fill(str(2**53 + 1))
    run(page)
    assert cells(page) == [str(2**63 + 2**53 + 2)]


def test_a_field_that_cannot_be_read_stops_the_run(page):
    page.get_by_label("a shape").fill("many")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_label("a shape")).to_be_focused()
    assert page.locator("#view").inner_text().startswith("Press Run")


def test_ptx_and_sass(page):
    assert ".entry _Z3add" in tab(page, "PTX")
    assert "FADD" in tab(page, "SASS")
    choose(page, "reduction")
    assert tab(page, "PTX").count(".entry _Z3sum") == 2


@pytest.mark.parametrize("comment", ["// 'a' \\d $(exit 3) é\n/*\nCODE\n*/", '// """ \\ é'])
def test_the_snippets_send_the_same_launch(page, comment):
    if not shutil.which("curl"):
        pytest.skip("needs program: curl")
    code = comment + '\n__global__ void k(long long* x, bool on, int* none) { printf("%s\\n", TEXT); x[0] += on; }'
    request = {"threads": 1, "args": [[2**60], True, None], "expect": {"x": [2**60 + 1]}}
    write(page, "__global__ void k() {}", request | {"defines": {"TEXT": '"it\'s $HOME"'}})
    page.get_by_label("Kernel code").fill(code)
    assert run(page) == "Passed"
    variables = os.environ | {"no_proxy": "*"}
    reply = json.loads(subprocess.check_output(["sh", "-c", tab(page, "curl")], env=variables))
    assert (reply["outputs"]["x"]["data"], reply["stdout"]) == ([2**60 + 1], "it's $HOME\n")
    program = tab(page, "Python") + "assert result.verification.passed and result.stdout == 'it\\'s $HOME\\n'"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_users_text_stays_text(page):
    code = f'// {MARKUP}\n__global__ void k(int* x) {{ printf("{MARKUP}"); }}'
    write(page, code, {"threads": 1, "arrays": {MARKUP: [1]}, "args": [{"array": MARKUP}]})
    run(page)
    assert page.locator("#view").inner_text().count(MARKUP) == 2
    assert page.locator("main img").count() == 0
    edit(page, "// ", "#error ")
    assert run(page) == "Compile error"
    assert MARKUP in page.locator("#diagnostics").inner_text()
    assert page.locator("main img").count() == 0


def test_the_keyboard_is_enough(page):
    page.get_by_label("Kernel code").focus()
    page.keyboard.press("Control+End")
    page.keyboard.type("\n" * 30 + "// the end")
    assert page.locator("#lines > div").all_text_contents() == page.locator("#code").input_value().split("\n")
    assert page.locator("#code").evaluate("area => area.scrollTop") == 0
    expect(page.locator("#lines > div").last).to_be_in_viewport()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#announcement")).to_have_text("Passed")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Kernel", exact=True)).to_be_focused()
    page.get_by_role("tab", name="Result").press("ArrowLeft")
    expect(page.get_by_role("tabpanel")).to_contain_text("from launchbay import Client")


def test_the_key_is_asked_for_once_and_never_shown(visit):
    key = "the-playground-test-key"
    with Server(env={"LAUNCHBAY_KEYS": key}) as server:
        page = visit(server)
        field = page.get_by_label("API key", exact=True)
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("That key was refused")
        page.keyboard.press("Escape")
        expect(page.locator("#compiled")).to_have_text("Unauthorized")
        page.get_by_role("button", name="Run").click()
        field.fill(key)
        field.press("Enter")
        expect(page.locator(".verdict h2")).to_have_text("Passed")
        expect(page.locator("#device")).to_contain_text("CPU")
        page.reload()
        expect(page.locator("#compiled")).to_contain_text("Compiled")
        for name in ("curl", "Python"):
            assert "LAUNCHBAY_KEY" in tab(page, name) and key not in page.content()


def test_the_reference_has_every_route_and_body(visit, cpu_server):
    page = visit(cpu_server, "/docs")
    document = cpu_server.http.get("/openapi.json").json()
    routes = [f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods]
    shown = page.locator(".opblock-summary-control")
    expect(shown).to_have_count(len(routes))
    assert sorted(" ".join(text.split()[:2]).replace("\u200b", "") for text in shown.all_inner_texts()) == sorted(
        routes
    )
    expect(page.locator(".models .json-schema-2020-12__title")).to_have_text(sorted(document["components"]["schemas"]))
    page.locator(".models article", has_text="LaunchRequest").get_by_role("button", name="LaunchRequest").click()
    page.get_by_role("button", name="timeout").click()
    expect(page.locator(".models")).to_contain_text("Seconds of device time")
