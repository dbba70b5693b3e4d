import shutil

import pytest

from playground.kit import expect

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP = {"width": 1280, "height": 800}
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
# Playwright's own Firefox is a patched one. This channel drives the stock browser, through WebDriver BiDi.
OPTIONS = {
    "chromium": {"args": QUIET},
    "firefox": {"channel": "moz-firefox", "firefox_user_prefs": {"network.proxy.type": 0}},
}


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    """For one module only: while Playwright runs, it owns the thread's event loop."""
    executable = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if not executable:
        pytest.skip(f"needs program: {PROGRAMS[request.param][0]}")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright[request.param].launch(executable_path=executable, **OPTIONS[request.param])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def window(browser):
    """One tab serves all tests, since a new window takes longer than most of them do."""
    context = browser.new_context(viewport=DESKTOP)
    faults = []

    def watch(page):
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "status of 4" in message.text or faults.append(message.text))
        page.on("request", lambda request: is_own(request.url, page.server) or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    return watch(context.new_page()), watch, faults


def is_own(url, server):
    return url.startswith((server.url, "data:", "about:"))


@pytest.fixture
def visit(window):
    """Opens a URL. The test fails on a script error, a breach of the page's policy or a request to another origin."""
    first, watch, faults = window
    pages = []

    def open_page(server, path="/"):
        page = watch(first.context.new_page()) if pages else first
        page.server = server
        pages.append(page)
        page.goto(server.url + path)
        return page

    yield open_page
    for page in pages[1:]:
        page.close()
    first.evaluate("addEventListener('pagehide', () => { localStorage.clear(); sessionStorage.clear(); })")
    first.goto("about:blank")
    first.unroute_all()
    first.set_viewport_size(DESKTOP)
    found, faults[:] = faults.copy(), []
    assert not found


@pytest.fixture
def page(visit, cpu_server):
    page = visit(cpu_server)
    expect(page.get_by_label("n value")).to_have_value("50000")
    return page
