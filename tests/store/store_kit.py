"""What the store's tests share."""

import subprocess
import sys
import textwrap

from launchbay.settings import Settings
from launchbay.store import Store

ANN, BOB = "a" * 32, "b" * 32
_PRELUDE = f"""
import os, sys
from launchbay.protocol.errors import *
from launchbay.settings import Settings
from launchbay.store import Store
ANN = {ANN!r}
def open_store(**settings):
    return Store(Settings(data_dir=sys.argv[1], **settings))
"""


def open_store(folder, **settings):
    return Store(Settings(data_dir=folder, **settings))


def start_node(folder, script, *arguments, wrapper=()):
    """Another process on the same data folder. Its script has ANN, the errors and open_store(**settings)."""
    command = [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(script), str(folder), *map(str, arguments)]
    return subprocess.Popen([*wrapper, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_together(folder, script, count):
    """The output of `count` processes, each given its number, that start their scripts at the same moment."""
    nodes = [start_node(folder, "print(); input()\n" + textwrap.dedent(script), number) for number in range(count)]
    for node in nodes:
        node.stdout.readline()
    for node in nodes:
        print(file=node.stdin, flush=True)
    outputs = [node.communicate()[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0] * count
    return outputs


def put(store, data, owner=ANN):
    return store.buffers.put(owner, "uint8", (len(data),), memoryview(data)).id


def read(store, buffer_id, owner=ANN):
    with store.buffers.open(owner, buffer_id) as buffer, open(buffer.fd, "rb", closefd=False) as file:
        file.seek(buffer.offset)
        return file.read(buffer.size)


def partial_files(store):
    return list((store.path / "partial").iterdir())
