"""Precompiled headers never make a build differ from one without them."""

from launchbay.compiler.source.headers import precompiled

SOURCE = '#include <cuda_fp16.h>\n#include "value.h"\n__global__ void k(int* out, half) { *out = VALUE + MORE; }'


def files(folder):
    return {path: path.stat().st_ino for path in folder.iterdir()}


def test_one_file_serves_every_header_and_define(build, stored, tmp_path):
    seen = []
    for value, more in ((1, 10), (2, 10), (2, 20)):
        fields = {"headers": {"value.h": f"#define VALUE {value}"}, "defines": {"MORE": str(more)}}
        artifact = build(SOURCE, scratch=tmp_path, **fields)
        assert stored(artifact.ptx) == value + more and artifact.log == ""
        assert artifact.ptx == build(SOURCE, **fields).ptx
        seen.append(files(tmp_path))
    assert len(seen[0]) == 1 and seen[0] == seen[1] == seen[2]


def test_macros_that_configure_a_header_take_effect(build, refusal, tmp_path):
    source = "#include <cuda_fp16.h>\n__global__ void k(__half* x) { x[0] = 1.f; }"
    build(source, scratch=tmp_path)
    assert refusal(source, scratch=tmp_path, defines={"__CUDA_NO_HALF_CONVERSIONS__": "1"})
    assert refusal(f"#define __CUDA_NO_HALF_CONVERSIONS__\n{source}", scratch=tmp_path)


def test_a_damaged_file_is_replaced(build, tmp_path):
    source = "#include <cuda_fp16.h>\n__global__ void k(__half* x) {}"
    first = build(source, scratch=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"damaged")
    assert build(source, scratch=tmp_path) == first == build(source, scratch=tmp_path / "gone")
    assert not path.exists()


def test_the_folder_is_bounded(build, tmp_path):
    with (tmp_path / "old.pch").open("wb") as file:
        file.truncate(precompiled.MAX_BYTES)
    build("__global__ void k(__half* x) {}", scratch=tmp_path)
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) < precompiled.MAX_BYTES


def test_the_device_libraries(build, tmp_path):
    source = """#include <cooperative_groups.h>
    #include <cub/cub.cuh>
    #include <cuda/atomic>
    #include <cuda_pipeline.h>
    #include <mma.h>
    __global__ void k(int64_t* x, cuda::atomic<int>* count) {
        using Reduce = cub::BlockReduce<int64_t, 128>;
        __shared__ Reduce::TempStorage storage;
        nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> zeros;
        nvcuda::wmma::fill_fragment(zeros, 0.f);
        *x = Reduce(storage).Sum(x[cooperative_groups::this_thread_block().thread_rank()]) + ++*count;
    }"""
    first, second = build(source, scratch=tmp_path), build(source, scratch=tmp_path)
    assert first == second and len(files(tmp_path)) == 1
    assert [kernel.name for kernel in first.kernels] == ["k"] and not first.variables and first.log == ""
