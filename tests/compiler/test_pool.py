"""Compiler processes: their confinement, their limits and their deaths."""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from compiler.compiler_kit import ANN, BOB, Node, endless, fresh, until
from launchbay.compiler.naming import find_kernel
from launchbay.protocol.code import Code
from launchbay.protocol.errors import Busy, CompileError, Unavailable


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def start(node, code, owner=ANN):
    return asyncio.create_task(node.compiler.build(owner, code, "sm_90"))


def include(node, path, owner=ANN):
    """All that the key gets to see when it includes the file."""
    try:
        return node.build(Code(source=f'#define P "{path}"\n#include P\n{fresh().source}'), owner=owner)[0].ptx
    except CompileError as error:
        return json.dumps(error.problem())


def test_code_reads_only_its_own_scratch_folder(tmp_path, temporary):
    with Node(tmp_path / "data") as node:
        node.build(fresh())
        (scratch,) = temporary.iterdir()
        for folder in (scratch, node.store.path, tmp_path):
            (folder / "secret.h").write_text("#error confidential\n")
            assert "confidential" not in include(node, folder / "secret.h", BOB)
        assert "confidential" in include(node, scratch / "secret.h", ANN)
        assert "Umask" not in include(node, "/proc/self/status")
    assert list(temporary.iterdir()) == []


def test_a_confined_compiler_reads_struct_layouts_and_precompiles_headers(tmp_path, temporary):
    source = """#include <cooperative_groups.h>
    struct View { char tag; double scale; };
    #define KERNEL(name) __global__ void name(View view, double* out) { *out = view.scale; }
    KERNEL(k)
    __global__ void wait() { cooperative_groups::this_thread_block().sync(); }"""
    with Node(tmp_path / "data") as node:
        view, _ = find_kernel(node.artifact(source=source), "k").params
        assert (view.name, [member.offset for member in view.type.members]) == ("view", [0, 8])
        (scratch,) = {path.parent for path in temporary.glob("*/*.pch")}
        shutil.rmtree(scratch)  # as a cleaner of old temporary files might
        assert node.artifact(source=source + "\n").image
        assert node.artifact(source=source + "\n\n").image and list(temporary.glob("*/*.pch"))


def test_a_scratch_folder_that_cannot_be_written_fails_no_build(tmp_path):
    source = "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_thread_block().sync(); }"
    with Node(tmp_path) as node:
        node.build(fresh())
        node.processes().pop().rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
        assert node.artifact(source=source).image


def test_without_the_sandbox_files_can_be_read(tmp_path):
    (tmp_path / "secret.h").write_text("#error confidential\n")
    with Node(tmp_path / "data", sandbox=False) as node:
        assert "confidential" in include(node, tmp_path / "secret.h")


def test_each_key_has_its_own_process_until_it_is_idle(tmp_path, temporary, monkeypatch):
    monkeypatch.setenv("LAUNCHBAY_KEYS", "secret-key")
    abandoned = temporary / "launchbay-compiler-old"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    with Node(tmp_path / "data", idle_seconds=2) as node:
        node.build(fresh())
        (first,) = node.processes()
        node.build(fresh())
        assert node.processes() == {first}
        node.build(fresh(), owner=BOB)
        (second,) = node.processes() - {first}
        assert b"secret-key" not in Path(f"/proc/{second.pid}/environ").read_bytes()
        node.run(until(lambda: not node.processes() and not list(temporary.iterdir())))
        assert node.build(fresh())[0].image


def test_time_limit(tmp_path):
    with Node(tmp_path, compile_seconds=1.5) as node:
        with pytest.raises(CompileError, match=r"limit of 1\.5 seconds"):
            node.build(endless())
        node.run(until(lambda: not node.processes()))
        assert node.build(fresh())[0].image


def test_memory_limit(tmp_path):
    hungry = Code(source="__device__ char table[1 << 30] = {1}; __global__ void k(char* x) { *x = table[*x]; }")
    with Node(tmp_path, compile_memory_bytes=300_000_000) as node:
        with pytest.raises(CompileError, match="300,000,000 bytes"):
            node.build(hungry)
        assert node.build(fresh())[0].image


def test_a_killed_process_or_fork_server_fails_no_later_build(tmp_path):
    with Node(tmp_path) as node:
        node.build(fresh())
        node.processes().pop().kill()
        assert node.build(fresh())[0].image
        node.fork_server.kill()
        node.run(until(lambda: node.fork_server.status() == psutil.STATUS_ZOMBIE))
        assert node.build(fresh(), owner=BOB)[0].image
        assert node.build(fresh())[0].image


def test_a_compile_that_loses_its_process_is_tried_once_more(tmp_path):
    async def scenario():
        build = start(node, endless())
        for _ in range(2):
            await until(node.busy)
            assert not build.done()
            (process,) = node.processes()
            process.kill()
            await until(lambda process=process: process not in node.processes())
        with pytest.raises(CompileError, match="crashed"):
            await build

    with Node(tmp_path) as node:
        node.run(scenario())


def test_queue(tmp_path):
    async def scenario():
        slow = endless()
        running = [start(node, slow), start(node, slow)]
        await until(node.processes)
        dropped, wanted = fresh(), fresh()
        waiting = [start(node, dropped), start(node, wanted)]
        await until(lambda: node.compiler.queued == 2)
        with pytest.raises(Busy):
            await start(node, fresh())
        assert (await start(node, fresh(), BOB))[0].image, "another key does not wait for this one's compiles"
        waiting[0].cancel()
        running[0].cancel()
        await until(lambda: node.compiler.queued == 1)
        assert not running[1].done(), "a compile goes on while anyone waits for it"
        running[1].cancel()
        assert (await waiting[1])[0].module == wanted.id
        assert (await start(node, dropped))[1] is False
        await until(lambda: len(node.processes()) == 2)

    with Node(tmp_path, compilers=1, max_queue=2) as node:
        node.run(scenario())


def test_closing_ends_every_build_and_process(tmp_path):
    async def scenario():
        builds = [start(node, endless()) for _ in range(3)]
        await until(lambda: len(node.processes()) == 2)
        processes = node.processes()
        await node.compiler.close()
        assert [type(error) for error in await asyncio.gather(*builds, return_exceptions=True)] == [Unavailable] * 3
        return processes

    with Node(tmp_path) as node:
        for process in psutil.wait_procs(node.run(scenario()), timeout=5)[1]:
            assert process.status() == psutil.STATUS_ZOMBIE
