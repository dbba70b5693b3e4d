import random
import struct

import pytest
from cuda.bindings import nvjitlink

from compiler.compiler_kit import HEADER, VARIED, nvcc
from launchbay.compiler import fatbin, programs
from launchbay.compiler.assembler import link
from launchbay.compiler.binaries import build_binary
from launchbay.compiler.cubin import inspect_cubin
from launchbay.protocol.errors import CompileError
from launchbay.protocol.signatures import Pointer, Untyped

SMALL = 'extern "C" __global__ void k(float* x, int n) { extern __shared__ float s[]; x[0] = s[n]; }'
SEVERAL = ["-fatbin", "-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]", "-gencode=arch=compute_90a,code=sm_90a"]


def cubin(arch="sm_90"):
    """From the service's own assembler, which may be of another CUDA release than nvcc."""
    text = HEADER + ".visible .global .u32 g;\n.visible .entry k(.param .u64 p, .param .u16 n) .maxntid 8, 4 { ret; }\0"
    return link(text.encode(), nvjitlink.InputType.PTX, arch)[0]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120"])
def test_every_architecture(arch):
    info = inspect_cubin(cubin(arch))
    (kernel,) = info.kernels
    assert (info.arch, kernel.max_threads, [param.type.size for param in kernel.params]) == (arch, 32, [8, 2])
    assert [variable.name for variable in info.variables] == ["g"]


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
def test_nvccs_cubins(node, tmp_path, arch):
    image = nvcc(tmp_path, VARIED, "-cubin", f"-arch={arch}")
    artifact = node.artifact(binary=image, arch=arch.rstrip("a"))
    kernels = {kernel.name: kernel for kernel in artifact.kernels}
    assert (artifact.arch, artifact.image, artifact.stateful, artifact.allocates) == (arch, image, True, True)
    assert {name: kernel.shared_bytes for name, kernel in kernels.items() if kernel.shared_bytes} == {"fixed": 400}
    assert (kernels["fixed"].max_threads, kernels["stack"].local_bytes) == (128, 120)
    assert [param.type.size for param in kernels["large"].params] == [5000, 8]
    assert [type(param.type) for param in kernels["plain"].params] == [Untyped] * 3
    assert kernels["typed"].params[0].type == Pointer("const __half*", 8, "float16", True)
    assert {(each.name, each.space, each.type.size) for each in artifact.variables} == {
        ("table", "constant", 64),
        ("stats::total", "device", 8),
    }
    assert arch == "sm_75" or kernels["pair"].required_cluster == (2, 1, 1)


@pytest.mark.parametrize(
    ("body", "stateful"),
    [('printf("%f", sinf(*x) + cos((double)*x)); assert(*x);', False), ("static int calls; *x = ++calls;", True)],
)
def test_only_variables_make_a_module_stateful(node, body, stateful):
    artifact = node.artifact(source=f"__global__ void k(float* x) {{ {body} }}")
    assert (artifact.stateful, artifact.variables, artifact.allocates) == (stateful, (), False)


def test_the_libraries_constants_are_not_state_but_a_users_variable_beside_them_is(node):
    source = """#include <cooperative_groups.h>
    #include <cub/block/block_reduce.cuh>
    __global__ void k(float* x) { *x = cub::BlockReduce<float, 64>().Sum(*x); }
    """
    assert not node.artifact(source=source).stateful
    assert node.artifact(source=source + "namespace cuda { __device__ char flag; }").stateful


def test_a_cubin_for_another_gpu_is_described_without_an_image(node):
    assert node.artifact(binary=cubin("sm_80"), arch="sm_86").image
    for own, device in [("sm_80", "sm_90"), ("sm_86", "sm_80"), ("sm_100a", "sm_103")]:
        artifact = node.artifact(binary=cubin(own), arch=device)
        assert (artifact.arch, artifact.image, len(artifact.kernels)) == (own, None, 1)


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_the_best_entry_of_a_fatbin_is_chosen(node, tmp_path, mode):
    binary = nvcc(tmp_path, SMALL, *SEVERAL, "-Xfatbin=-compress-all", f"--compress-mode={mode}")
    for device, chosen in [("sm_80", "sm_80"), ("sm_89", "sm_86"), ("sm_90", "sm_90a"), ("sm_120", "sm_120")]:
        artifact = node.artifact(binary=binary, arch=device)
        assert artifact.arch == inspect_cubin(artifact.image).arch == chosen
        assert ".entry k" in artifact.ptx and "\0" not in artifact.ptx
        assert [type(param.type) for param in artifact.kernels[0].params] == [Untyped] * 2
    assert node.artifact(binary=binary, arch="sm_80").kernels[0].dynamic_shared
    assert node.artifact(binary=binary, arch="sm_75").image is None


def test_a_relocatable_cubin_is_linked(node):
    command = [programs.find("ptxas"), "--compile-only", "--gpu-name=sm_90", "--output-file=/proc/self/fd/1"]
    binary, _ = programs.convert(command, f"{HEADER}.visible .entry k() {{ ret; }}".encode())
    assert inspect_cubin(binary).relocatable and not inspect_cubin(node.artifact(binary=binary).image).relocatable


def test_a_fatbin_of_link_time_code_is_refused(node, tmp_path):
    with pytest.raises(CompileError, match="no cubin and no PTX"):
        node.artifact(binary=nvcc(tmp_path, SMALL, "-fatbin", "-rdc=true", "-gencode=arch=compute_80,code=lto_80"))


@pytest.mark.parametrize(
    "binary", [b"", b"\x7fELF" + bytes(40), HEADER.encode(), fatbin.MAGIC, fatbin.MAGIC + bytes(99)]
)
def test_other_bytes_are_refused(node, binary):
    with pytest.raises(CompileError, match="nvcc -cubin"):
        node.artifact(binary=binary)


def test_an_entry_that_unpacks_to_too_much_is_refused():
    entry = struct.pack("<H2xIQI8xI8xQ8xQ", 2, 64, 8, 8, 90, 0x8000, fatbin.MAX_ENTRY_BYTES + 1) + bytes(8)
    with pytest.raises(CompileError, match="limit"):
        build_binary(fatbin.MAGIC + struct.pack("<HHQ", 1, 16, len(entry)) + entry, "sm_90")


def test_every_truncated_cubin_is_refused():
    image = cubin()
    for length in range(len(image)):
        with pytest.raises(CompileError):
            inspect_cubin(image[:length])


def fuzz(binary, rounds):
    chance = random.Random(0)
    refused = 0
    for _ in range(rounds):
        damaged = bytearray(binary)
        for _ in range(chance.randint(1, 6)):
            place = chance.randrange(chance.choice((100, len(binary))))
            patch = chance.choice((chance.randbytes(1), b"\xff" * 8, bytes(4)))
            damaged[place : place + len(patch)] = patch
        try:
            build_binary(bytes(damaged), "sm_90")
        except CompileError:
            refused += 1
    assert 0 < refused < rounds


def test_damaged_cubins_are_described_or_refused():
    fuzz(cubin(), 10_000)


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_damaged_fatbins_are_described_or_refused(tmp_path, mode):
    options = ["-fatbin", "-arch=sm_90", "-Xfatbin=-compress-all", f"--compress-mode={mode}"]
    fuzz(nvcc(tmp_path, SMALL, *options), 1000)
