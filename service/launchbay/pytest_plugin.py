"""The `launchbay` fixture and the `launchbay_gpu` marker.

pytest loads this wherever the package is installed. So it imports the client, and starts a server, only for a test
that asks for one.
"""

from __future__ import annotations  # pytest 6 lacks some of the types

import os
import sys
import traceback
from collections.abc import Generator, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from launchbay.client.blocking import Client

_MARKER = "launchbay_gpu"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: skip the test if the `launchbay` fixture's server has no GPU")


@pytest.fixture(scope="session")
def launchbay() -> Iterator[Client]:
    """A Launchbay client: of the server in LAUNCHBAY_URL, or else of a private one that ends with the tests."""
    from launchbay.client.blocking import Client

    with Client() if os.environ.get("LAUNCHBAY_URL") else Client.local() as client:
        yield client


@pytest.fixture
def _launchbay_gpu(request: pytest.FixtureRequest) -> None:
    if request.node.get_closest_marker(_MARKER):  # a test's cases share their fixtures, but not their markers
        client: Client = request.getfixturevalue("launchbay")
        if not any(device.backend == "cuda" for device in client.devices()):
            pytest.skip("needs a GPU, and the Launchbay server has none")


def pytest_itemcollected(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and item.get_closest_marker(_MARKER):
        item.fixturenames.insert(0, "_launchbay_gpu")


@pytest.hookimpl(hookwrapper=True)  # the newer kind of wrapper would stop older versions of pytest from starting
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """A mismatch that the test never looked at fails it, where elsewhere it is only a warning."""
    if "launchbay" not in getattr(item, "fixturenames", ()):
        yield
        return
    from launchbay.client.results import MismatchWatch

    with MismatchWatch() as watch:
        outcome = yield
    missed = watch.unnoticed()
    if missed and outcome.excinfo:
        item.add_report_section("call", "mismatches", missed)
    elif missed:
        outcome.force_exception(pytest.fail.Exception(missed, pytrace=False))


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    """A fixture's results may be looked at until it is torn down."""
    if "launchbay" not in request.fixturenames:
        yield
        return
    from launchbay.client.results import MismatchWatch

    def check() -> None:
        if missed := watch.unnoticed():
            pytest.fail(missed, pytrace=False)

    with MismatchWatch() as watch:
        request.addfinalizer(check)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if not (call.excinfo and "launchbay.client.results" in sys.modules):
        return
    from launchbay.protocol.errors import LaunchbayError

    if call.excinfo.errisinstance(AssertionError):
        _add_mismatches(call.excinfo)
    elif call.excinfo.errisinstance(LaunchbayError) and not item.config.getoption("fulltrace"):
        _end_at_the_caller(call.excinfo.tb)


def _end_at_the_caller(first: TracebackType) -> None:
    """An error's cause is in the request, so the client's own frames would only bury it."""
    last, entry = first, first.tb_next
    while entry:
        if not entry.tb_frame.f_globals.get("__name__", "").startswith("launchbay.client."):
            last = entry
        entry = entry.tb_next
    last.tb_next = None


def _add_mismatches(failure: pytest.ExceptionInfo[BaseException]) -> None:
    """pytest shortens a value in a failed assert to a line or two. This adds the whole table of a mismatch."""
    from launchbay.client.results import Result

    *_, (frame, _) = traceback.walk_tb(failure.tb)
    results = {id(value): value for value in frame.f_locals.values() if type(value) is Result}
    for result in results.values():
        if not result and repr(result).partition("\n")[0][:60] in str(failure.value):
            failure.value.add_note(f"\n{result}")
