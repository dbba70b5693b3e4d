"""A build depends only on its request, and not on what its process built before."""

import itertools
import random

from launchbay.protocol.code import Code

BODIES = [
    "*out = table.values[at[0]];",
    "for (int i = 0; i < at[0]; i++) out[i] = out[i + 1] / table.values[i];",
    "float copy[16]; for (int i = 0; i < 16; i++) copy[i] = out[i]; *out = copy[at[0]] + helper(out[1]);",
    "__shared__ float tile[32]; tile[threadIdx.x] = sinf(*out); __syncthreads(); *out = tile[at[0]] * bias;",
    'if (isnan(*out)) printf("%d", at[0]); atomicAdd(out, pow(out[1], 2));',
]
OPTIONS = [
    *((), ("--use_fast_math",), ("-maxrregcount=24",), ("-Xptxas=-O1", "-restrict"), ("-std=c++20", "-ftz=true")),
    *(("-fmad=false",), ("-extra-device-vectorization",), ("-prec-div=false", "-prec-sqrt=false")),
    *(("-G",), ("-G", "-dopt=on")),
]


def sources():
    for number, (body, options) in enumerate(itertools.product(BODIES, OPTIONS)):
        # A struct by value makes the service add a debugging build of its own.
        table = "Table table" if number % 3 else "const Table& table"
        source = f"""struct Table {{ float values[64]; }};
        namespace {{ __device__ float bias = {number}; __device__ __noinline__ float helper(float x) {{ return x * x; }} }}
        __global__ void k({table}, const int* at, float* out) {{ {body} }}"""
        yield Code(source=source, options=options)


def test_fifty_sources_in_any_order(node):
    codes = list(sources())
    rounds = []
    for seed in range(3):  # each owner has a process and a cache of its own
        order = random.Random(seed).sample(codes, len(codes))
        rounds.append({code.id: node.build(code, owner=f"{seed:032x}")[0] for code in order})
    images = [{module: artifact.image for module, artifact in built.items()} for built in rounds]
    assert len(images[0]) == 50 and images[0] == images[1] == images[2]
    indexed = [code for code in codes if BODIES[0] in code.source and "-G" not in code.options]
    assert not any(".local .align" in rounds[0][code.id].ptx for code in indexed)


def test_pointers_may_overlap_after_a_build_that_said_they_do_not(server):
    source = "__global__ void k(const int* in, int* out) { out[0] = in[0] + 1; out[1] = in[0]; }"
    server.compile(source=source, options=["-restrict"])
    arguments = {"arrays": {"x": [1, 0]}, "args": [{"array": "x"}, {"array": "x"}]}
    assert server.output("x", source=source, threads=1, **arguments) == [2, 2]


def test_ptx_builds_as_its_source_does(node):
    for code in list(sources())[:: len(OPTIONS)]:
        built = node.build(code)[0]
        (again,) = node.artifact(ptx=built.ptx).kernels
        assert (again.registers, again.local_bytes) == (built.kernels[0].registers, built.kernels[0].local_bytes)
