"""PTX as other compilers and people write it, and PTX that is broken."""

import contextlib
import random
import re

import numpy as np
import pytest

from cpu.cpu_kit import HEADER, Call
from cpu.forms import kernel_of, memory_cases, other_cases
from launchbay.devices.base import Launch
from launchbay.devices.cpu import CpuDevice
from launchbay.protocol.errors import CompileError, LaunchbayError

VARIED = """// A comment with a { brace
.version 8.3
.target sm_80, texmode_unified
.address_size 64
.file 1 "/a b/tiles.py", 1700000000, 42
.const .align 4 .s16 grid[2][3] = {{1, -2}, {3, 4, 5}};
.visible .global .attribute(.managed) .f32 halves[] = {0.5, 0f3FC00000, -1e+1};
.common .global .align 8 .u64 unused;
.global .u64 second = generic(halves) + 4;
.extern .shared .align 16 .b8 dynamic[];
.func (.reg .u32 sum) plus(.reg .u32 left, .reg .u32 right) { add.u32 sum, left, right; ret; }
.visible .entry k(.param .u64 .ptr.global.align 1 out, .param .align 4 .b8 pair[8]) .reqntid 4, 1, 1 .minnctapersm 1
{
    .reg .pred %p<2>; .reg .b32 %r<9>, %r1x; .reg .b64 %rd<4>; .reg .v2 .u32 both;
    .loc 1 7 0 /* several
    lines */
    ld.param.u64 %rd0, [out]; mov.u32 %r0, %tid.x; mad.wide.u32 %rd0, %r0, 16, %rd0;
    ld.param.v2.u32 both, [pair];
    mov.u32 %r1x, both.y; call (%r1), plus, (%r1x, 100);
    { .reg .b32 %r1; mov.b32 %r1, 0; AGAIN: add.u32 %r1, %r1, 2; setp.lt.u32 %p0, %r1, %r0; @%p0 bra AGAIN;
      mov.b32 %r2, %r1; }
    { bra AGAIN; trap; AGAIN: }
    mov.u32 %r3, grid; mad.lo.u32 %r3, %r0, 2, %r3; ld.const.s16 %r3, [%r3 + 2 * 1];
    ld.global.u64 %rd1, [second]; setp.ne.b32 %p1, %r0, 1; mov.b32 %r4, 0x0;
    @%p1 ld.b32 { %r4 }, [ %rd1 + -4 ];
    cvt.rpi.s32.f32 %r4, %r4;
    .pragma "nounroll";
    st.global.v4.b32 [%rd0], {%r1, %r2, %r3, %r4};
}
.section .debug_abbrev { .b8 1, 17
$L__end: .b8 0 }
"""


def test_varied_syntax(launch):
    out, _ = launch(VARIED, np.zeros((4, 4), "i4"), np.uint64(7 << 32), block=4)
    assert out.T.tolist() == [[107] * 4, [2, 2, 2, 4], [-2, 3, 4, 5], [1, 0, 1, 1]]


def test_loop_with_two_entries(launch):
    ptx = HEADER + """.entry k(.param .u64 out) {
        .reg .pred p; .reg .b32 t, n; .reg .b64 w;
        mov.u32 t, %tid.x; ld.param.u64 w, [out]; mad.wide.u32 w, t, 4, w; mov.u32 n, 0;
        setp.lt.u32 p, t, 2; @p bra SECOND;
        FIRST: add.u32 n, n, 10;
        SECOND: add.u32 n, n, 1; sub.u32 t, t, 1; setp.ge.s32 p, t, 0; @p bra FIRST;
        st.u32 [w], n;
    }"""  # fmt: skip
    assert launch(ptx, np.zeros(4, "i4"), block=4)[0].tolist() == [1, 12, 33, 44]


def test_syntax_error_has_its_line():
    with pytest.raises(CompileError) as caught:
        Call([]).on_cpu(HEADER + ".entry k() {\n add.u32 a, b c; }")
    assert caught.value.diagnostics[0]["line"] == 5


@pytest.mark.parametrize(
    "body",
    [
        *(piece * 100_000 for piece in ("{", "/*", '"\\')),
        *("mov.u32 t, " + piece * 100_000 for piece in ("(", "-", "[", "9", "1 ? ")),
        ".local .b8 a" + "[9]" * 100_000,
        *("mov.u32 t, 1 / 0; }", "mov.u32 t, ~1.5; }", ".local .align 0 .b8 a; }"),
    ],
    ids=lambda body: body[:20],
)
def test_extreme_text_is_refused(body):
    with pytest.raises(CompileError):
        CpuDevice("cpu").load(f"{HEADER}.entry k() {{ {body}".encode())


def test_long_chains_of_blocks_and_calls():
    functions = "".join(f".func f{n + 1}() {{ call f{n}; }}" for n in range(1000))
    branches = "".join(f"@p bra L{n}; add.u32 t, t, 1; L{n}:" for n in range(3000))
    ptx = f"""{HEADER}.func f0() {{ ret; }} {functions}
    .entry k(.param .u64 out) {{
        .reg .pred p; .reg .b32 t; .reg .b64 w;
        setp.eq.u32 p, 1, 0; mov.u32 t, 0; call f1000; {branches} ld.param.u64 w, [out]; st.u32 [w], t;
    }}"""
    assert Call([np.zeros(1, "i4")]).on_cpu(ptx)[0] == 3000


def mutated(rng, text):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(tokens)), rng.choice(tokens)
        alike = rng.choice([token for token in tokens if token[:1].isalpha() == tokens[at][:1].isalpha()])
        tokens[at] = rng.choice(
            ["", other, alike, alike, tokens[at] + other, str(2 ** rng.randrange(70)), "-1", "\xff"]
        )
    return "".join(tokens)


def test_mutated_ptx_is_prepared_or_refused():
    rng = random.Random(0)
    seeds = [kernel_of([case])[0] for case in (*other_cases(), *memory_cases())]
    prepared = 0
    for _ in range(2000):
        text = mutated(rng, rng.choice([VARIED, rng.choice(seeds)]))
        with contextlib.suppress(LaunchbayError):
            module = CpuDevice("cpu").load(text.encode("latin-1"))
            module.prepare("k", Launch((1, 1, 1), (4, 1, 1), [bytes(8)] * (2 if "halves" in text else 3)))
            prepared += 1
    assert prepared > 50
