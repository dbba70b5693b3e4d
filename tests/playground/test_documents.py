"""The playground keeps a user's work: through reloads, pastes, menus, files and links."""

from playground.kit import (
    INDEX,
    OTHER,
    SCALE,
    assert_scale_is_kept,
    cells,
    choose,
    edit,
    editor,
    expect,
    fill_in_scale,
    paste,
    run,
    write,
)

MULTIPLY = f"__global__ void multiply(const float* a, const float* b, float* c, int n) {{\n    {INDEX}\n    if (i < n) c[i] = a[i] * b[i];\n}}"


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


def test_a_file_that_is_not_text_opens_nothing(page, tmp_path):
    code = page.get_by_label("Kernel code").input_value()
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x01\x00v\x00{}")
    page.locator("#files").set_input_files(tmp_path / "x.npy")
    expect(page.locator("#notice")).to_contain_text("x.npy is not UTF-8 text")
    assert page.get_by_label("Kernel code").input_value() == code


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
