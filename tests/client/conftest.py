import pytest

from client.support import Awaited
from launchbay import Client


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "async"])
def connect(request):
    """Each of the two clients, as a class."""
    return request.param


@pytest.fixture
def timer(connect, gpu_server):
    """Each client on a device that can time kernels."""
    with connect(gpu_server.url) as client:
        yield client


@pytest.fixture
def either(connect, server):
    with connect(server.url) as client:
        yield client
