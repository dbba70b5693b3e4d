"""What a user does on the playground's page."""

import json
from pathlib import Path

KERNELS = Path(__file__).parents[2] / "kernels"
EXAMPLES = sorted(path.parent.name for path in KERNELS.glob("*/*") if path.suffix in (".cu", ".ptx"))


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
    code = page.get_by_label("Kernel code")
    assert old in code.input_value()
    code.fill(code.input_value().replace(old, new, 1))


def write(page, code, request=None):
    choose(page, "your own code")
    page.get_by_label("Kernel code").fill(code)
    expect(page.locator("#compiled")).to_contain_text("Compiled")
    if request is not None:
        page.locator("#launch details").evaluate("details => details.open = true")
        page.get_by_label("Request as JSON").fill(json.dumps(request))


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator(".listing pre").text_content()


def cells(page):
    return page.locator(".cells > *").all_inner_texts()
