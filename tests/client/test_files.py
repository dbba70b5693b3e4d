"""Source files, and the headers that are found for them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launchbay import InvalidRequest, read_source, zeros


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def test_headers_resolve_as_they_do_on_disk(gpu, tmp_path):
    write(
        tmp_path,
        {
            "src/main.cu": b'\xef\xbb\xbf#include "config.h" // caf\xe9\r\n#include "lib\\a.h"\r\n'
            b'#include <sdk/tool.h>\r\n#include "../common.h"\r\n#include <math.h>\r\n'
            b"__global__ void k(int* x) { x[0] = TOP; x[1] = LIB; x[2] = once(); x[3] = SDK; x[4] = OTHER; }",
            "src/config.h": "#define TOP 1",
            "src/lib/a.h": '#pragma once\n#include "config.h"\n#include "../../common.h"\n#include "a.h"',
            "src/lib/config.h": "#define LIB 2",
            "common.h": "#pragma once\n__device__ int once() { return 3; }",
            "include/sdk/tool.h": '#include "detail.h"\n#include <config.h>',
            "include/sdk/detail.h": "#define SDK 4",
            "include/config.h": "#define OTHER 5",
        },
    )
    code = read_source(tmp_path / "src/main.cu", include=[tmp_path / "include"])
    assert len(code["headers"]) == 7
    assert gpu.launch(**code, threads=1, args=[zeros(5)])["x"].tolist() == [1, 2, 3, 4, 5]


def test_a_path_is_read_and_given_headers_come_first(gpu, tmp_path):
    source = '#include "a.h"\n#include "b.h"\n__global__ void k(int* x) { *x = A + B; }'
    write(tmp_path, {"k.cu": source, "a.h": "#define A 1", "b.h": "#define B 2", "other.h": "#define B 20"})
    result = gpu.launch(headers={"b.h": tmp_path / "other.h"}, source=tmp_path / "k.cu", threads=1, args=[zeros(1)])
    assert result["x"].tolist() == [21]


def test_only_what_is_included_is_sent(tmp_path):
    source = """// #include "private.h"\n/*\n#include "private.h"\n*/ char quote = '"';
    auto s = "/* #include <private.h>";
    #  include"used.h"\n#include "missing.h"\n#include "folder" """
    write(tmp_path, {"k.cu": source, "private.h": "", "used.h": "text", "folder/file": ""})
    assert read_source(tmp_path / "k.cu", [tmp_path]) == {"source": source, "headers": {"used.h": "text"}}


def test_a_header_may_have_the_servers_name_for_the_source(gpu, tmp_path):
    write(tmp_path, {"main.cu": '#include "kernel.cu"\nint main() {}', "kernel.cu": "__global__ void k() {}"})
    assert list(gpu.compile(source=tmp_path / "main.cu")) == ["k"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"cannot read .*absent\.cu"):
        read_source(tmp_path / "absent.cu")


def test_a_source_whose_includes_are_unambiguous_is_sent_unchanged(tmp_path):
    write(tmp_path, {"a.h": ""})
    words = ["#include", '"./a.h"', "<a.h>", '"', "'", "/*", "*/", "//", "\\", "\n", "\r\n", " ", "\0", "x" * 300]

    @settings(derandomize=True, deadline=None)
    @given(st.lists(st.sampled_from(words)).map("".join))
    def check(source):
        write(tmp_path, {"k.cu": source})
        sent = read_source(tmp_path / "k.cu")["source"]
        assert sent == source

    check()


def test_headers_are_found_in_parent_folders_but_only_within_the_repository(tmp_path):
    names = ["common/util.h", "lib/k.cuh", "near.h", "math.h", "cuda/atomic", "outside.h", "../outside.h", "link.h"]
    main = "".join(f'#include "{name}"\n' for name in [*names, ".git/config", ".env"])
    write(tmp_path, {"outside.h": "secret", "repo/a/b/main.cu": main, "repo/a/near.h": "nearest"})
    inside = ["common/util.h", "include/lib/k.cuh", "near.h", "math.h", "cuda/atomic", ".env"]
    write(tmp_path / "repo", dict.fromkeys(inside, "root"))
    (tmp_path / "repo/link.h").symlink_to(tmp_path / "outside.h")
    assert "headers" not in read_source(tmp_path / "repo/a/b/main.cu"), "outside a repository nothing is guessed"
    write(tmp_path, {"repo/.git/config": "secret"})
    found = read_source(tmp_path / "repo/a/b/main.cu")["headers"]
    assert found == {"common/util.h": "root", "lib/k.cuh": "root", "near.h": "nearest"}
    assert read_source(tmp_path / "repo/a/b/main.cu", include=[tmp_path / "repo"])["headers"]["near.h"] == "root"
