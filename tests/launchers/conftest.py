import pytest

from launchbay import Client


@pytest.fixture
def gpu(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def cpu(cpu_server):
    """For what no device has a part in."""
    with Client(cpu_server.url) as client:
        yield client


@pytest.fixture
def card(gpu_server):
    with Client(gpu_server.url) as client:
        yield client
