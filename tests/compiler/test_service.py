"""Caching, and what nodes and keys see of each other."""

import asyncio
import resource
import time

import pytest

from compiler.compiler_kit import ANN, BOB, Node, fresh, until
from launchbay.compiler.cache import RECHECK_SECONDS
from launchbay.compiler.service import describe
from launchbay.protocol.code import Code
from launchbay.protocol.errors import CompileError, InvalidRequest, TooLarge, UnknownModule, Unsupported

TEMPLATE = Code(source="template <class T> __global__ void fill(T* x, T value) { *x = value; }")


@pytest.fixture(scope="module")
def other(node):
    with Node(node.store.path) as other:
        yield other


def compiled(node, code):
    artifact, _ = node.build(code)
    node.run(node.compiler.flush(ANN, code.id))
    return artifact


def test_a_second_build_is_answered_without_the_event_loop(node):
    code = fresh()
    artifact, cached = node.build(code)
    assert (artifact.module, artifact.arch, cached) == (code.id, "sm_90", False)
    for again in (code, code.id):
        with pytest.raises(StopIteration) as finished:
            node.compiler.build(ANN, again, "sm_90").send(None)
        assert finished.value.value == (artifact, True)
    (param,) = describe(artifact, True).kernels[0].params
    assert (param.name, param.type, param.kind, param.dtype, param.const) == ("x", "int*", "pointer", "int32", False)


def test_architectures_and_instances_share_the_module_id_but_not_the_artifact(node):
    built = [
        node.build(TEMPLATE)[0],
        node.build(TEMPLATE.id, "sm_80")[0],
        node.build(TEMPLATE.id, instances=["fill<float>"])[0],
        node.build(TEMPLATE, instances=["fill<short>"])[0],
    ]
    assert {artifact.module for artifact in built} == {TEMPLATE.id}
    assert len({artifact.id for artifact in built}) == 4
    assert [[kernel.name for kernel in each.kernels] for each in built] == [[], [], ["fill<float>"], ["fill<short>"]]


def test_keys_share_no_module(node):
    code = fresh()
    compiled(node, code)
    with pytest.raises(UnknownModule):
        node.build(code.id, owner=BOB)
    with pytest.raises(UnknownModule):
        node.run(node.compiler.delete(BOB, code.id))
    assert node.build(code, owner=BOB)[1] is False


def test_identical_builds_in_flight_run_once_for_each_key(node):
    async def together(code):
        return await asyncio.gather(*(node.compiler.build(owner, code, "sm_90") for owner in [ANN, BOB] * 5))

    assert len({id(artifact) for artifact, _ in node.run(together(fresh()))}) == 2


@pytest.mark.parametrize("module", ["", "0" * 32, "../" + ANN, "\0", "é" * 5000])
def test_unknown_ids(node, module):
    with pytest.raises(UnknownModule):
        node.build(module)
    with pytest.raises(UnknownModule):
        node.run(node.compiler.delete(ANN, module))


def test_refused_code_is_not_a_module(node):
    for code, error in [
        (Code(source="__global__ void k() { x; }"), CompileError),
        (Code(ptx="", arch="x"), InvalidRequest),
    ]:
        with pytest.raises(error):
            node.build(code)
        with pytest.raises(UnknownModule):
            node.build(code.id)


def test_another_node_uses_and_deletes_a_module(node, other):
    code = fresh()
    artifact = compiled(node, code)
    assert other.build(code.id) == (artifact, True)
    assert other.build(code.id, "sm_80")[0].arch == "sm_80"
    other.run(other.compiler.delete(ANN, code.id))
    time.sleep(RECHECK_SECONDS)
    for each in (other, node):
        with pytest.raises(UnknownModule):
            each.build(code.id)


def test_compiling_again_restores_a_module_that_another_node_has_just_deleted(node, other):
    code = fresh()
    compiled(node, code)
    other.run(other.compiler.delete(ANN, code.id))
    compiled(node, code)
    assert other.build(code.id)[0].module == code.id


def test_a_delete_is_not_undone_by_a_pending_write(node):
    async def build_and_delete(code):
        await node.compiler.build(ANN, code, "sm_90")
        await node.compiler.delete(ANN, code.id)
        await node.compiler.flush(ANN, code.id)

    node.run(build_and_delete(code := fresh()))
    assert not node.store.modules.has(ANN, code.id)


def test_damaged_files_cost_a_compile(node, other):
    for damaged in ("artifact", "code"):
        code = fresh()
        artifact = compiled(node, code)
        for path in (node.store.path / "modules" / ANN / code.id).iterdir():
            if (path.name == "code") == (damaged == "code"):
                path.write_bytes(path.read_bytes()[:-1] + b"?")
        if damaged == "artifact":
            assert other.build(code.id) == (artifact, False)
        else:
            with pytest.raises(UnknownModule):
                other.build(code.id)
            assert compiled(other, code) == artifact
            assert node.store.modules.load_code(ANN, code.id)


def test_a_failed_write_fails_no_build_and_is_made_up_for(node):
    node.build(fresh())
    code = fresh()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("logging.raiseExceptions", False)  # the test's own log is a file too
            artifact = compiled(node, code)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not node.store.modules.has(ANN, code.id)
    time.sleep(RECHECK_SECONDS)
    assert node.build(code.id) == (artifact, True)
    node.run(until(lambda: node.store.modules.has(ANN, code.id)))


def test_modules_survive_a_restart_within_the_caches_size(tmp_path):
    codes = [fresh() for _ in range(20)]
    with Node(tmp_path, module_cache_bytes=100_000) as first:
        for code in codes[:-1]:
            compiled(first, code)
        last, _ = first.build(codes[-1])
        with pytest.raises(UnknownModule):
            first.build(codes[0].id)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 100_000
    with Node(tmp_path, max_code_bytes=100) as second:
        assert second.build(codes[-1].id) == (last, True)
        assert second.artifact(source="/*" + "é" * 48 + "*/").kernels == ()
        with pytest.raises(TooLarge) as refusal:
            second.artifact(source="/*" + "é" * 48 + "*/", headers={"h": ""})
        assert refusal.value.limit == 100


def test_sass(node):
    artifact, _ = node.build(fresh())
    try:
        text = node.run(node.compiler.sass(ANN, artifact))
    except Unsupported:
        pytest.skip("needs program: nvdisasm")
    assert "STG" in text and "EXIT" in text
    with pytest.raises(Unsupported, match="sm_90"):
        node.run(node.compiler.sass(ANN, node.artifact(binary=artifact.image, arch="sm_80")))
