import os

import pytest

from harness import DEVICES, HAS_GPU, Server
from launchbay import Client


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu_server" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs the system programs that tests need, so there a missing one is a failure."""
    report = yield
    if report.skipped and os.environ.get("REQUIRE_PROGRAMS") and "needs program:" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


@pytest.fixture(scope="session")
def cpu_server():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def gpu_server():
    with Server("--devices", "cuda:0") as server:
        yield server


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="session", params=DEVICES)
def server(request):
    return request.getfixturevalue("cpu_server" if request.param == "cpu" else "gpu_server")


@pytest.fixture
def gpu(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def cpu(cpu_server):
    """A client, for what no device has a part in."""
    with Client(cpu_server.url) as client:
        yield client
