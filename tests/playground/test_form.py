"""What is typed in the playground's form is what runs."""

import json

from playground.kit import (
    INDEX,
    OTHER,
    SCALE,
    cells,
    edit,
    editor,
    expect,
    fill_in_scale,
    paste,
    run,
    write,
)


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


def test_a_requests_misspelt_argument_is_not_replaced_by_a_guess(page, tmp_path):
    request = {"threads": 1, "args": {"x": [1], "y": [0], "bye": 2}}
    write(page, SCALE, request)
    assert run(page) == "Argument mismatch"
    (tmp_path / "k.json").write_text(json.dumps(request | {"source": f"// from a file\n{SCALE}"}))
    page.get_by_label("Open files").set_input_files(tmp_path / "k.json")
    expect(editor(page)).to_have_value(f"// from a file\n{SCALE}")
    assert run(page) == "Argument mismatch" and "bye" in page.locator(".verdict").inner_text()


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
