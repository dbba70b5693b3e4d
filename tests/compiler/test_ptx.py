import random

import pytest

from compiler.compiler_kit import HEADER, VARIED, nvcc
from launchbay.compiler import ptx, toolkit
from launchbay.compiler.assembler import build_ptx
from launchbay.compiler.service import describe
from launchbay.protocol.code import Code
from launchbay.protocol.errors import CompileError
from launchbay.protocol.signatures import Integer, Pointer, Repeated, Scalar, Untyped

STORE = f"""{HEADER}
// .entry ghost(.param .f32 x) is only a comment
.visible .global .f32 gain = 2.0;
.visible .const .align 4 .s32 steps[3];
.visible .global .align 4 .b8 raw[8];
.visible .entry store(
    .param .u64 .ptr .global .align 16 out, /* the result, first */
    .param.s32 count,
    .param .f64 scale,
    .param .b32 store_param_3,
    .param .align 8 .b8 view[24]
) .reqntid 32, 2
{{
    .reg .b64 %p;
    .reg .f32 %v;
    ld.param.u64 %p, [out];
    ld.global.f32 %v, [gain];
    st.global.f32 [%p], %v;
    ret;
}}
"""

SHARED = f"""{HEADER}
.extern .shared .align 16 .b8 pool[];
.func (.param .b32 result) outer();
.func (.param .b32 result) inner() {{ .reg .b32 %r; ld.shared.b32 %r, [pool+4]; st.param.b32 [result], %r; ret; }}
.func (.param .b32 result) outer() {{ {{ .param .b32 r; call (r), inner, (); }} ret; }}
.visible .entry direct() {{ .reg .b32 %r; mov.u32 %r, pool; ret; }}
.visible .entry nested {{ {{ .param .b32 r; call (r), outer, (); }} ret; }}
.visible .entry neither() {{ .shared .b8 pool2[4]; /* pool */ ret; }}
.global .u64 table[1] = {{inner}};
"""


def test_declared_names_and_types(node):
    artifact = node.artifact(ptx=STORE)
    (kernel,) = artifact.kernels
    assert {param.name: param.type for param in kernel.params} == {
        "out": Pointer(".u64 .ptr", 8, None, False),
        "count": Integer(".s32", 4),
        "scale": Scalar(".f64", 8, "float64"),
        "arg3": Untyped(".b32", 4),
        "view": Untyped(".b8[24]", 24),
    }
    assert (artifact.arch, kernel.required_block, artifact.stateful) == ("sm_90", (32, 2, 1), True)
    assert {variable.name: (variable.space, variable.type) for variable in artifact.variables} == {
        "gain": ("device", Scalar(".f32", 4, "float32")),
        "steps": ("constant", Repeated(".s32[3]", 12, Integer(".s32", 4), 3)),
        "raw": ("device", Untyped(".b8[8]", 8)),
    }
    described = describe(artifact, cached=False).kernels[0].params
    assert [param.kind for param in described] == ["pointer", "untyped", "scalar", "untyped", "untyped"]


def test_a_mangled_name_refines_the_declared_types(node):
    text = HEADER + ".visible .entry _Z1kPKd4Modeb(.param .u64 x, .param .u32 mode, .param .u8 flag) { ret; }"
    assert [param.type for param in node.artifact(ptx=text).kernels[0].params] == [
        Pointer("const double*", 8, "float64", True),
        Integer("Mode", 4),
        Scalar("bool", 1, "bool"),
    ]


def test_a_declared_name_never_collides_with_a_generated_one(node):
    text = HEADER + ".visible .entry k(.param .u32 k_param_0, .param .u32 arg0) { ret; }"
    assert [param.name for param in node.artifact(ptx=text).kernels[0].params] == ["arg0", "arg1"]


@pytest.mark.parametrize(
    "saved",
    [STORE + "\0", "\ufeff" + STORE, STORE.replace("\n", "\r\n"), STORE.replace("only", "Größe \ufffd"), STORE.strip()],
    ids=["nul", "bom", "crlf", "comment", "no-newline"],
)
def test_files_as_saved(node, saved):
    assert node.artifact(ptx=saved).image == node.artifact(ptx=STORE).image


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("ld.global.f32", "load.f32", 20, "load"),
        ("ret;", "ret;\0", 22, "U+0000"),
        ("ret;", "ret\u00a0;", 22, "U+00A0"),
        (".version 7.8", "", None, ".version"),
        ("sm_75", "sm_100", None, "sm_100, which"),
        (".visible .global .f32 gain = 2.0", ".extern .global .f32 gain", None, "gain"),
    ],
)
def test_errors_have_the_users_lines(node, old, new, line, words):
    with pytest.raises(CompileError) as refusal:
        node.artifact(ptx=STORE.replace(old, new).replace("\n", "\r\n"))
    assert words in refusal.value.detail.replace('"', "")
    assert refusal.value.diagnostics[0].get("line") == line


def test_a_newer_version_is_tried_at_ours(node):
    newer = STORE.replace("7.8", "99.1")
    artifact = node.artifact(ptx=newer)
    (warning,) = artifact.diagnostics
    assert artifact.image and (warning.severity, warning.line) == ("warning", None)
    with pytest.raises(CompileError) as refusal:
        node.artifact(ptx=newer.replace("ret;", "teleport;"))
    for message in (warning.message, refusal.value.detail):
        assert "99.1" in message and toolkit.ptx_version() in message


def test_a_register_request_is_followed_or_is_a_warning(node):
    text = HEADER.replace("7.8", "8.0").replace("sm_75", "sm_90a")
    text += ".visible .entry k() .maxnreg 168 { setmaxnreg.dec.sync.aligned.u32 40; ret; }"
    assert node.artifact(ptx=text).diagnostics == ()
    (warning,) = node.artifact(ptx=text.replace(".maxnreg 168", "")).diagnostics
    assert "setmaxnreg" in warning.message and warning.line is None


def test_a_texture_parameter_is_unsupported(node):
    artifact = node.artifact(ptx=HEADER + ".visible .entry k(.param .texref image) { ret; }")
    assert describe(artifact, cached=False).kernels[0].params[0].kind == "unsupported"


def test_targets(node):
    hopper = STORE.replace("7.8", "8.0").replace("sm_75", "sm_90a")
    assert node.artifact(ptx=hopper).arch == "sm_90a"
    assert node.artifact(ptx=STORE.replace("sm_75", "sm_52"), arch="sm_120").arch == "sm_120"
    assert node.build(Code(ptx=STORE, arch="sm_86"), "sm_90")[0].arch == "sm_86"
    on_cpu = node.artifact(ptx=hopper, arch="sm_80")
    assert (on_cpu.arch, on_cpu.image, on_cpu.ptx, len(on_cpu.kernels)) == ("sm_90a", None, hopper, 1)
    with pytest.raises(CompileError, match="sm_90a"):
        node.artifact(ptx=hopper, arch="sm_100")
    with pytest.raises(CompileError, match="sm_999"):
        node.build(Code(ptx=STORE, arch="sm_999"))


def test_kernels_of_every_linkage_are_kept(node):
    text = HEADER + ".entry a() { ret; }\n.weak .entry b() { ret; }\n.visible .entry c() { ret; }"
    assert {kernel.name for kernel in node.artifact(ptx=text).kernels} == {"a", "b", "c"}


def test_dynamic_shared_memory_is_traced_through_calls(node):
    assert ptx.dynamic_shared_users(SHARED) == {"direct", "nested"}
    assert {kernel.name for kernel in node.artifact(ptx=SHARED).kernels if kernel.dynamic_shared} == {
        "direct",
        "nested",
    }


def test_nvccs_ptx_links_and_has_exact_types(node, tmp_path):
    artifact = node.artifact(ptx=nvcc(tmp_path, VARIED, "-ptx", "-arch=sm_80").decode())
    kernels = {kernel.name: kernel for kernel in artifact.kernels}
    assert kernels["typed"].signature == "typed(const __half* arg0, float4 arg1, unsigned long arg2, float* arg3)"
    assert [name for name, kernel in kernels.items() if kernel.dynamic_shared] == ["dynamic"]
    assert {variable.name for variable in artifact.variables} == {"table", "stats::total"}
    assert artifact.allocates


def test_mutated_ptx_is_built_or_refused():
    chance = random.Random(0)
    pieces = [*'(){}[],;"\n\0é', "/*", "//", ".entry ", ".func ", ".b128", ".f16", ".pred", ".v4", "0", "9" * 30]
    built = 0
    for _ in range(300):
        text = chance.choice((STORE, SHARED))
        for _ in range(chance.randint(1, 2)):
            place = chance.randrange(len(text))
            text = text[:place] + chance.choice(pieces) + text[place + chance.choice((0, 1, 4)) :]
        try:
            built += bool(build_ptx(text, "sm_90", describe_unsuited=False).image)
        except CompileError as error:
            assert error.diagnostics, text
    assert 0 < built < 300


@pytest.mark.parametrize(
    "piece",
    [
        "/* ",
        '"',
        ".entry a(",
        ".func (",
        ".target a ",
        ".extern .shared .b8 ",
        ".global .align 4 ",
        "{",
        " ",
        "a",
        ".version ",
    ],
)
def test_repetitive_text_does_not_hang_the_reader(piece):
    text = ".extern .shared .b8 s[];" + piece * 200_000
    assert ptx.dynamic_shared_users(text) == set()
    assert ptx.variables(text) == {}
    assert not any(ptx.kernel_params(text).values())
    with pytest.raises(CompileError):
        ptx.header(text)


def test_every_variable_of_a_large_module_is_traced():
    numbers = range(3000)
    text = "".join(f"\n.extern .shared .b8 s{n}[];\n.const .align 4 .b8 c{n}[4];" for n in numbers)
    text += "".join(f"\n.func f{n}() {{ ld c{n}; }} .entry k{n}() {{ mov s{n}; call f{n}; }}" for n in numbers)
    assert ptx.dynamic_shared_users(text) == {f"k{n}" for n in numbers}
    assert ptx.blank_constants(text) == {f"k{n}": [f"c{n}"] for n in numbers}
