"""What a user does on the playground's page."""

import json
from pathlib import Path

KERNELS = Path(__file__).parents[2] / "kernels"
EXAMPLES = sorted(path.parent.name for path in KERNELS.glob("*/*") if path.suffix in (".cu", ".ptx"))
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
SCALE = f"__global__ void scale(const float* x, float* y, float by) {{\n    {INDEX}\n    y[i] = by * x[i];\n}}"
OTHER = "__global__ void other(int* z) { *z = 7; }\n"


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def run(page):
    """The verdict's title."""
    page.get_by_role("button", name="Run", exact=True).click()
    return page.locator(".verdict h2").inner_text()


def choose(page, example):
    page.get_by_label("Example").select_option(example)
    if example in EXAMPLES:
        expect(page.locator("#compiled")).to_contain_text("Compiled")


def edit(page, old, new):
    code = editor(page)
    assert old in code.input_value()
    code.fill(code.input_value().replace(old, new, 1))


def write(page, code, request=None):
    choose(page, "your own code")
    editor(page).fill(code)
    expect(page.locator("#compiled")).to_contain_text("Compiled")
    if request is not None:
        page.locator("#launch details").evaluate("details => details.open = true")
        page.get_by_label("Request as JSON").fill(json.dumps(request))


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator(".listing pre").text_content()


def cells(page):
    return page.locator(".cells > *").all_inner_texts()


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
