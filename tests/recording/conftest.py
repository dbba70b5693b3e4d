import importlib.util

import pytest

from launchbay import Client


def pytest_pycollect_makemodule(module_path, parent):
    """The test modules import both packages at their top."""
    for package in ("torch", "triton"):
        if importlib.util.find_spec(package) is None:
            return Missing.from_parent(parent, path=module_path, package=package)
    return None


class Missing(pytest.File):
    def __init__(self, package, **settings):
        super().__init__(**settings)
        self.package = package

    def collect(self):
        yield pytest.Function.from_parent(
            self, name="test_all", callobj=lambda: pytest.skip(f"needs program: {self.package}")
        )


@pytest.fixture
def timer(gpu_server):
    with Client(gpu_server.url) as client:
        yield client
