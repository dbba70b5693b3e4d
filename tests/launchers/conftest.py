import pytest

from launchbay import Client


@pytest.fixture
def card(gpu_server):
    with Client(gpu_server.url) as client:
        yield client
