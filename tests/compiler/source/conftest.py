import re

import pytest

from launchbay.compiler.source import build_source
from launchbay.protocol.code import Code
from launchbay.protocol.errors import CompileError


@pytest.fixture(scope="session")
def build():
    def build(source, instances=(), arch="sm_80", scratch=None, **fields):
        return build_source(Code(source=source, **fields), arch, instances, scratch)

    return build


@pytest.fixture(scope="session")
def refusal(build):
    def refusal(source, **fields):
        with pytest.raises(CompileError) as caught:
            build(source, **fields)
        return caught.value

    return refusal


@pytest.fixture(scope="session")
def stored():
    """The integer constant that the only kernel of some PTX stores."""

    def stored(ptx):
        (value,) = re.findall(r"st\.global\.[ubs]32\s+\[%rd\d+\], (\S+);", ptx)
        if value.startswith("%"):
            (value,) = re.findall(rf"mov\.[ubs]32\s+{value}, (-?\d+);", ptx)
        return int(value)

    return stored
