"""Work that is kept, results that can be read, and the views of a GPU's replies."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from playground import record
from playground.kit import cells, choose, edit, expect, run, tab, write

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
PHONE = {"width": 390, "height": 700}
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
SCALE = f"__global__ void scale(const float* x, float* y, float by) {{\n    {INDEX}\n    y[i] = by * x[i];\n}}"
MULTIPLY = f"__global__ void multiply(const float* a, const float* b, float* c, int n) {{\n    {INDEX}\n    if (i < n) c[i] = a[i] * b[i];\n}}"
OTHER = "__global__ void other(int* z) { *z = 7; }\n"


def editor(page):
    return page.get_by_label("Kernel code")


def paste(page, code):
    """Over all of the editor's text, through the clipboard."""
    page.evaluate(
        """text => {
        const copy = event => { event.clipboardData.setData("text/plain", text); event.preventDefault(); };
        document.addEventListener("copy", copy, {once: true});
    }""",
        code,
    )
    for keys in ("Control+a", "Control+c", "Control+v"):
        editor(page).press(keys)
    expect(editor(page)).to_have_value(code)


def fill_in_scale(page):
    paste(page, SCALE)
    page.get_by_label("x content").select_option("data")
    page.get_by_label("y shape").fill("3")
    page.get_by_label("by value").fill("2")
    page.get_by_label("Threads").fill("3")
    page.get_by_label("Expect").fill('{"y": [2, 4, 6]}')


def assert_scale_is_kept(page):
    expect(page.get_by_label("by value")).to_have_value("2")
    assert (run(page), cells(page)) == ("Passed", ["2", "4", "6"])


def test_work_survives_a_reload_and_a_visit_to_the_reference(page, cpu_server):
    fill_in_scale(page)
    page.reload()
    assert_scale_is_kept(page)
    page.get_by_role("link", name="API reference").click()
    page.wait_for_url("**/docs")
    page.goto(cpu_server.url)
    expect(editor(page)).to_have_value(SCALE)
    assert_scale_is_kept(page)


def test_a_second_tab_follows_the_first(page, visit, cpu_server):
    fill_in_scale(page)
    second = visit(cpu_server)
    second.get_by_label("by value").fill("5")
    expect(page.get_by_label("by value")).to_have_value("5")


def test_a_tab_that_has_changed_nothing_does_not_undo_anothers_edit(page):
    fill_in_scale(page)
    assert run(page) == "Passed"
    kept = page.evaluate("""async () => {
        const documents = await import(new URL("documents.js", document.querySelector("script[type=module]").src));
        documents.save();
        const key = "launchbay-document-" + documents.current().id;
        localStorage.setItem(key, localStorage.getItem(key).replace("__global__", "/* edited */ __global__"));
        documents.save();  // as its timer may, before it has heard of that edit
        return localStorage.getItem(key);
    }""")
    assert "/* edited */" in kept


def test_another_kernel_is_not_checked_against_the_examples_reference(page):
    paste(page, MULTIPLY)
    assert run(page) == "Ran, not verified"
    choose(page, "vector_add")
    edit(page, "void add", "void multiply")
    edit(page, "a[i] + b[i]", "a[i] * b[i]")
    assert run(page) == "Ran, not verified"
    edit(page, "void multiply", "void add")
    assert run(page).startswith("Mismatch")


def test_pasted_code_does_not_get_the_examples_defines(page):
    choose(page, "matmul_tiled")
    paste(page, "constexpr int TILE = 4;\n__global__ void tiled(int* x) { *x = TILE; }")
    page.get_by_label("x shape").fill("1")
    assert (run(page), cells(page)) == ("Ran, not verified", ["4"])
    assert page.get_by_label("Defines").input_value() == ""


def test_the_menus_lose_nothing(page):
    fill_in_scale(page)
    choose(page, "your own code")
    expect(editor(page)).to_have_value(SCALE)
    choose(page, "increment")
    page.get_by_label("n value").fill("7")
    choose(page, "your own code")
    assert_scale_is_kept(page)
    page.get_by_role("button", name="New").click()
    expect(editor(page)).to_have_value("")
    page.get_by_label("Documents").select_option(index=1)
    titles = [text.split(" (")[0] for text in page.locator("#documents option").all_inner_texts()]
    assert sorted(titles) == ["increment, edited", "scale"]
    page.get_by_role("button", name="Delete").click()
    page.reload()
    expect(page.locator("#documents option")).to_have_count(1)


def test_arguments_stay_with_their_kernel(page):
    fill_in_scale(page)
    editor(page).fill(OTHER + SCALE)
    expect(page.get_by_role("button", name="other")).to_be_visible()
    assert_scale_is_kept(page)
    page.get_by_role("button", name="other").click()
    page.get_by_label("z shape").fill("1")
    assert (run(page), cells(page)) == ("Ran, not verified", ["7"])
    page.get_by_role("button", name="scale").click()
    assert_scale_is_kept(page)
    editor(page).fill(OTHER + SCALE.replace("* y,", "* out,").replace("y[i]", "out[i]"))
    expect(page.get_by_label("out shape")).to_have_value("3")
    assert_scale_is_kept(page)
    edit(page, "void scale", "void times")
    expect(page.get_by_label("Kernel", exact=True)).to_have_value("times")
    assert_scale_is_kept(page)


def test_undoing_a_paste_brings_the_arguments_back(page):
    fill_in_scale(page)
    paste(page, OTHER)
    expect(page.get_by_label("z shape")).to_be_visible()
    editor(page).press("Control+z")
    assert_scale_is_kept(page)
    paste(page, f"// a newer version of the same file\n{SCALE}")
    assert_scale_is_kept(page)


def test_a_header_is_added_listed_and_editable(page, tmp_path):
    code = '#include "lib/answer.h"\n__global__ void k(int* x) { *x = ANSWER; }'
    (tmp_path / "k.cu").write_text(code)
    (tmp_path / "answer.h").write_text("#define ANSWER 42\n")
    page.get_by_label("Open files").set_input_files(tmp_path / "k.cu")
    expect(page.locator("#diagnostics")).to_contain_text("answer.h")
    page.get_by_label("Open files").set_input_files(tmp_path / "answer.h")
    page.get_by_label("x shape").fill("1")
    assert (run(page), cells(page), editor(page).input_value()) == ("Ran, not verified", ["42"], code)
    page.get_by_role("button", name="lib/answer.h").click()
    edit(page, "42", "43\n#error stop")
    expect(page.locator("#lines .error")).to_have_text("#error stop")
    edit(page, "#error stop", "")
    assert (run(page), cells(page)) == ("Ran, not verified", ["43"])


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


def test_numbers_as_in_c_and_a_grid_are_taken(page):
    fill_in_scale(page)
    page.get_by_label("by value").fill("2.0f")
    assert run(page) == "Passed"
    page.get_by_label("by value").fill(".5")
    page.get_by_label("x data").fill("4., 0x8, +12u")
    assert run(page) == "Passed"
    page.get_by_label("or Grid").fill("1")
    assert [page.get_by_label(name).input_value() for name in ("Threads", "Block")] == ["", "256"]
    page.get_by_label("Block").fill("3")
    assert run(page) == "Passed"
    page.get_by_label("by value").fill("two")
    assert page.get_by_label("by value").evaluate("input => input.validationMessage").startswith("Write a number")


def test_a_template_switched_to_int_has_values_that_suit_it(page):
    write(page, f"template <class T> __global__ void k(const T* x, T* y, T by) {{ {INDEX} y[i] = by * x[i]; }}")
    kernel = page.get_by_label("Kernel", exact=True)
    kernel.fill("k<float>")
    page.get_by_label("by value").fill("0.5")
    kernel.fill("k<int>")
    assert run(page) == "Ran, not verified"
    kernel.fill("k<float>")
    expect(page.get_by_label("by value")).to_have_value("0.5")


def test_code_without_a_kernel_and_an_empty_editor_say_so(page):
    edit(page, "__global__", "__device__")
    expect(page.locator("#compiled")).to_have_text("No kernel")
    edit(page, "__device__", "__globel__")
    assert run(page) in ("No kernel", "Compile error")
    assert "__global__" in page.locator("#diagnostics").inner_text()
    editor(page).fill("")
    expect(page.locator("#diagnostics li")).to_have_count(0)
    assert page.locator("#compiled").inner_text() == "" and run(page) == "Nothing to run"


def test_a_link_holds_the_work(page, visit, cpu_server):
    fill_in_scale(page)
    page.get_by_role("button", name="Share").click()
    link = page.get_by_label("Link to this document").input_value().removeprefix(cpu_server.url)
    assert link.startswith("/#share=")
    page.get_by_role("button", name="Delete").click()
    opened = visit(cpu_server, link)
    expect(editor(opened)).to_have_value(SCALE)
    assert opened.locator("#view").inner_text().startswith("Press Run")
    assert_scale_is_kept(opened)
    damaged = visit(cpu_server, link[:-30])
    expect(damaged.locator("#notice")).to_contain_text("damaged")
    assert_scale_is_kept(damaged)


def test_a_launcher_is_called_and_main_is_not(page):
    paste(page, f"{SCALE}\nvoid solve(const float* x, float* y, int n) {{ scale<<<n / 128, 128>>>(x, y, 2); }}")
    assert run(page) == "Ran, not verified"
    assert page.get_by_label("Launcher", exact=True).input_value() == "solve"
    assert page.locator("#view td").all_inner_texts() == ["scale", "8×1×1", "128×1×1", "0"]  # noqa: RUF001
    page.get_by_role("button", name="New").click()
    editor(page).fill(f"{OTHER}int main() {{ other<<<2, 32>>>(nullptr); }}")
    expect(page.locator("#main-launches")).to_contain_text("main is not run")
    page.get_by_role("button", name="Use line 2").click()
    run(page)
    assert "grid 2×1×1, block 32×1×1" in page.locator(".verdict").inner_text()  # noqa: RUF001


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


def test_a_number_with_grouped_digits_is_not_taken_for_two(page):
    threads = page.get_by_label("Threads")
    for text, advice in (("1,024", "1024 for one number"), ("65 536", "65536 for one number, or 65x536")):
        threads.fill(text)
        assert advice in threads.evaluate("input => input.validationMessage")
    for text, extents in (("64, 128", [64, 128]), ("64x128", [64, 128]), ("16,16", [16, 16])):
        threads.fill(text)
        assert json.loads(page.locator("#request").input_value())["threads"] == extents


def test_first_values_suit_pointers_to_vectors_and_to_pointers(page):
    write(
        page,
        "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
        "__global__ void k(const float4* a, const half2* b, const nv_bfloat162* c, const int32_t* d, float** rows, uchar3* y)"
        f"{{ {INDEX} rows[0][i] = a[i].w + float(b[i].y) + float(c[i].y) + d[i]; y[i] = {{1, 2, 3}}; }}",
    )
    assert run(page) == "Ran, not verified"
    shapes = [page.get_by_label(f"{name} shape", exact=True).input_value() for name in "abcdy"]
    assert shapes == ["1024, 4", "1024, 2", "1024, 2", "1024", "1024, 3"]


def test_a_file_that_is_not_text_opens_nothing(page, tmp_path):
    code = page.get_by_label("Kernel code").input_value()
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x01\x00v\x00{}")
    page.locator("#files").set_input_files(tmp_path / "x.npy")
    expect(page.locator("#notice")).to_contain_text("x.npy is not UTF-8 text")
    assert page.get_by_label("Kernel code").input_value() == code


def test_both_lines_of_a_race_are_marked(page):
    write(
        page,
        "__global__ void k(int* y) { __shared__ int s[256];\ns[threadIdx.x] = y[0];\ny[1] = s[255 - threadIdx.x]; }",
    )
    assert run(page) == "Kernel fault"
    assert sorted(page.locator("#diagnostics button").all_inner_texts()) == ["Line 2", "Line 3"]


def test_a_requests_misspelt_argument_is_not_replaced_by_a_guess(page, tmp_path):
    request = {"threads": 1, "args": {"x": [1], "y": [0], "bye": 2}}
    write(page, SCALE, request)
    assert run(page) == "Argument mismatch"
    (tmp_path / "k.json").write_text(json.dumps(request | {"source": f"// from a file\n{SCALE}"}))
    page.get_by_label("Open files").set_input_files(tmp_path / "k.json")
    expect(editor(page)).to_have_value(f"// from a file\n{SCALE}")
    assert run(page) == "Argument mismatch" and "bye" in page.locator(".verdict").inner_text()


def test_a_request_that_cannot_be_taken_says_why(page, tmp_path):
    write(page, SCALE, {"source": OTHER})
    assert "editor" in page.get_by_label("Request as JSON").evaluate("area => area.validationMessage")
    (tmp_path / "a.json").write_text('{"threads": 1,\n}')
    (tmp_path / "b.json").write_text("{}")
    page.get_by_label("Open files").set_input_files(tmp_path / "a.json")
    expect(page.locator("#notice")).to_contain_text("line 2")
    page.get_by_label("Open files").set_input_files([tmp_path / "a.json", tmp_path / "b.json"])
    expect(page.locator("#notice")).to_contain_text("both requests")


def test_unfinished_text_outlasts_a_change_of_the_signature(page):
    fill_in_scale(page)
    page.get_by_label("Expect").fill('{"y": [9, 9,')
    edit(page, "float by)", "float by, int more)")
    expect(page.get_by_label("more value")).to_be_visible()
    assert page.get_by_label("Expect").input_value() == '{"y": [9, 9,'
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_label("Expect")).to_be_focused()


def test_other_code_with_the_same_kernel_name_does_not_overwrite_the_old(page):
    fill_in_scale(page)
    paste(page, "__global__ void scale(const float *x, float *y, float by) { y[threadIdx.x] = x[threadIdx.x] * by; }")
    assert_scale_is_kept(page)
    page.reload()
    page.get_by_label("Documents").select_option(index=1)
    expect(editor(page)).to_have_value(SCALE)
    assert_scale_is_kept(page)


def test_a_kernel_that_gets_its_old_name_back_keeps_its_newest_values(page):
    fill_in_scale(page)
    for old, new, by in (("scale", "times", "5"), ("times", "scale", "2")):
        page.get_by_label("by value").fill(by)
        edit(page, old, new)
        expect(page.get_by_label("Kernel", exact=True)).to_have_value(new)
    assert_scale_is_kept(page)


def test_a_link_is_withdrawn_when_the_document_changes(page):
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_label("Link to this document")).to_be_visible()
    page.get_by_label("n value").fill("7")
    expect(page.get_by_label("Link to this document")).to_have_count(0)


def test_a_list_may_start_with_a_value_that_is_not_finite(page):
    fill_in_scale(page)
    page.get_by_label("x data").fill("-inf, nan, 1")
    run(page)
    assert cells(page) == ["-inf", "nan", "2"]


def test_a_macro_keeps_its_spelling(page, tmp_path):
    code = "__global__ void k(float* x) { x[0] = N / 2; x[1] = sizeof(N); }"
    request = {"threads": 1, "args": [[0, 0]], "defines": {"N": 1.0}}
    write(page, f"#ifndef N\n#define N 0\n#endif\n{code}", request)
    assert (run(page), cells(page)) == ("Ran, not verified", ["0.5", "8"])
    for text, values in (('{"N": 3.0f}', ["1.5", "4"]), ('{"N": 3ull}', ["1", "8"]), ('{"N": -3}', ["-1", "4"])):
        page.get_by_label("Defines").fill(text)
        assert (run(page), cells(page)) == ("Ran, not verified", values)
    (tmp_path / "k.json").write_text(json.dumps(request | {"source": code}))
    page.get_by_label("Open files").set_input_files(tmp_path / "k.json")
    expect(editor(page)).to_have_value(code)
    assert (run(page), cells(page)) == ("Ran, not verified", ["0.5", "8"])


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
