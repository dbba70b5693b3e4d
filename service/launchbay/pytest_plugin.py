"""The `launchbay` fixture and the `launchbay_gpu` marker.

pytest loads this wherever the package is installed. So it imports the client, and starts a server, only for a test
that asks for one.
"""

import os
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from launchbay.client.blocking import Client

_MARKER = "launchbay_gpu"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: skip the test if the `launchbay` fixture's server has no GPU")


@pytest.fixture(scope="session")
def launchbay() -> Iterator["Client"]:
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


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: "pytest.CallInfo[None]") -> None:
    """pytest shortens a value in a failed assert to a line or two. This adds the whole table of a mismatch."""
    if not (call.excinfo and call.excinfo.errisinstance(AssertionError) and "launchbay.client.results" in sys.modules):
        return
    from launchbay.client.results import Result

    *_, (frame, _) = traceback.walk_tb(call.excinfo.tb)
    results = {id(value): value for value in frame.f_locals.values() if type(value) is Result}
    for result in results.values():
        if not result and repr(result).partition("\n")[0][:60] in str(call.excinfo.value):
            call.excinfo.value.add_note(f"\n{result}")
