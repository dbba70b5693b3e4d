import pytest

from harness import Server


@pytest.fixture(scope="session")
def shared():
    """A server with two keys and the default limits, called with the key "ann"."""
    with Server(env={"LAUNCHBAY_KEYS": "ann,bob"}, key="ann") as server:
        yield server
