import pytest

from compiler.compiler_kit import Node


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("data")) as node:
        yield node
