"""A few lines of PTX for every supported form of instruction, and kernels that run many of them on the same operands.

The lines read the registers a, b, c and d, and write x and y. `g` is the address of the thread's own 16 bytes of
global memory, which `s` and `l` match in shared and local memory. `warp` is a full member mask, and `part` is one of
several in the warp.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cpu.cpu_kit import Call
from cpu.operands import COUNT, operands_for, size_of
from launchbay.devices.cpu.instructions.atomic import UPDATES
from launchbay.devices.cpu.instructions.collective import WARP_FORMS
from launchbay.devices.cpu.instructions.table import FORMS, spellings

BLOCK = 128
PER_KERNEL = 120


class Case(NamedTuple):
    name: str
    results: tuple[str, ...]
    operands: tuple[str, ...]
    text: str


def case(name, signature, text):
    return Case(name, *(tuple(side.split()) for side in signature.split("=")), text)


def computing_cases():
    for form in FORMS.values():
        sources = list("abcd"[: len(form.operands)])
        before = after = ""
        if "C" in form.operands:
            before = f"selp.u32 t, 1, 0, {sources.pop()}; add.cc.u32 t, t, -1; "
        if "C" in form.results:
            after = " addc.u32 t, 0, 0; setp.ne.u32 y, t, 0;"
        results, operands = (tuple("pred" if t == "C" else t for t in side) for side in (form.results, form.operands))
        opcode, target = form.spelling.replace(".pair", ""), "x|y" if ".pair" in form.spelling else "x"
        if opcode == "lop3.b32":
            for table in (0, 0x1E, 0x80, 0x96, 0xCA, 0xE8, 0xFF):
                yield Case(f"{opcode} {table}", results, operands[:3], f"{opcode} x, a, b, c, {table};")
            continue
        if opcode == "fns.b32":  # which is undefined for a base past the word
            before = "and.b32 t, b, 31; "
            sources[1] = "t"
        yield Case(form.spelling, results, operands, f"{before}{opcode} {target}, {', '.join(sources)};{after}")


def atomic_cases():
    for spelling in UPDATES:
        type = spelling.rpartition(".")[2]
        bits, values = f"b{8 * size_of(type)}", "b, c" if "cas" in spelling else "b"
        signature = f"{type} {type} = {type} {type}{f' {type}' * ('cas' in spelling)}"
        for space, place in ((".global", "g"), (".shared", "s"), ("", "g")):
            starts = [f"atom{space}.{spelling} x,"]
            if not re.match("cas|exch", spelling):
                starts.append(f"mov.{bits} x, a; red{space}.{spelling}")
            for start in starts:
                text = f"st{space}.{bits} [{place}], a; {start} [{place}], {values}; ld{space}.{bits} y, [{place}];"
                yield case(re.findall(r"(?:atom|red)\S+", start)[0], signature, text)


def warp_cases():
    for spelling, (_, results, operands) in WARP_FORMS.items():
        signature = f"{results} = {operands}".replace("T", spelling.rpartition(".")[2])
        target, sources = "x|y" if " " in results else "x", ", ".join("abc"[: len(operands.split())])
        # Shuffles keep to the whole warp, as the value of a lane outside the mask is undefined.
        for mask in ("warp",) if spelling.startswith("shfl") else ("warp", "part"):
            yield case(f"{spelling} {mask}", signature, f"{spelling} {target}, {sources}, {mask};")


def fixed_shuffle_cases():
    for operands in spellings("{1;0,5;31,33;0x181F,6;0x1800}"):
        for opcode in spellings("shfl.sync.{up,down,bfly,idx}.b32"):
            text = f"{opcode} x|y, a, {operands.replace(';', ', ')}, warp;"
            yield case(f"{opcode} {operands}", "b32 pred = b32", text)


def memory_cases():
    for space, place in ((".global", "g"), (".shared", "s"), (".local", "l"), ("", "g")):
        fill = f"st{space}.v2.b64 [{place}], {{a, b}};"
        for type in spellings("{b8,u8,s8,b16,u16,s16,b32,u32,s32,b64,s64}"):
            address = f"[{place} + {size_of(type)}]"
            yield case(f"ld{space}.{type}", "b64 = b64 b64", f"{fill} ld{space}.{type} x, {address};")
            text = f"{fill} st{space}.{type} {address}, c; ld{space}.v2.b64 {{x, y}}, [{place}];"
            yield case(f"st{space}.{type}", "b64 b64 = b64 b64 b64", text)
        for type in ("s8", "u16", "b32"):
            text = f"{fill} ld{space}.v4.{type} {{x, _, t, y}}, [{place}];"
            yield case(f"ld{space}.v4.{type}", "b32 b32 = b64 b64", text)
        if space:
            text = f"{fill} cvta{space}.u64 w, {place}; ld.b64 x, [w]; cvta.to{space}.u64 w, w; ld{space}.b64 y, [w+8];"
            yield case(f"cvta{space}", "b64 b64 = b64 b64", text)
            text = f"cvta{space}.u64 w, {place}; isspacep.global x, w; isspacep.shared y, w;"
            yield case(f"isspacep{space}", "pred pred = b32", text)
    for copy in ("ca.shared.global [s], [g], 4", "cg.shared.global [s], [g], 16", "ca.shared.global [s], [g], 16, t"):
        text = f"""st.global.v2.b64 [g], {{a, b}}; st.shared.v2.b64 [s], {{b, a}}; cvt.u32.u64 t, b; and.b32 t, t, 12;
            membar.gl; cp.async.{copy}; cp.async.commit_group; cp.async.wait_group 0; ld.shared.v2.b64 {{x, y}}, [s];"""
        yield case(f"cp.async.{copy}", "b64 b64 = b64 b64", text)


def other_cases():
    yield case("ldu", "u64 = u32", "ld.param.u64 w, [inputs]; ldu.global.u64 x, [w + 8000];")
    yield case(
        "barrier",
        "u32 = u32",
        "bar.sync 0; st.shared.u32 [s], a; barrier.sync 4; ld.shared.u32 x, [tile + 1600]; bar.sync 0;",
    )
    yield case("alloca", "u64 = u64", "alloca.u64 w, 24, 8; st.local.u64 [w + 16], a; ld.local.u64 x, [w + 16];")
    yield case("mov pack", "b64 = b32 b32", "mov.b64 x, {a, b};")
    yield case("mov pack four", "b64 = b16 b16 b16 b16", "mov.b64 x, {a, b, c, d};")
    yield case("float as bits", "b32 b64 = u32", "mov.b32 x, 0f3FC00000; mov.b64 y, 1.5;")
    yield case("mov unpack", "b16 b16 = b32", "mov.b32 {x, y}, a;")
    yield case("mov wide", "b64 b64 = b64 b64", ".reg .b128 q; mov.b128 q, {a, b}; mov.b128 {y, x}, q;")
    yield case("literals", "f32 f64 = f32", "add.rn.f32 x, a, 1.1e-1; mov.f64 y, 0d3FF8000000000001;")
    yield case("expression", "u32 = u32", "add.u32 x, a, (1 << 4) * -3 + 0x10 / 3 + (5 > 2 ? 010 : 0b11) + WARP_SZ;")
    yield case("negated", "pred = s32 s32 pred", "setp.lt.and.s32 x, a, b, !c;")
    yield case("guard", "u32 = u32 u32 pred", "mov.u32 x, a; @c add.u32 x, x, b; @!c sub.u32 x, x, b;")
    yield case("borrow into addc", "u32 u32 = u32 u32", "sub.cc.u32 x, a, b; addc.u32 y, 0, 0;")
    yield case("activemask", "b32 = b32", "bar.warp.sync warp; activemask.b32 x;")
    yield case("bar.red.popc", "u32 = pred", "bar.red.popc.u32 x, 0, a;")
    yield case("bar.red", "pred pred = u32", "setp.ne.u32 p, a, 3; bar.red.and.pred x, 1, p; bar.red.or.pred y, 2, !p;")
    yield case("bar.arrive", "u32 = u32", """mov.u32 t, %tid.x; setp.lt.u32 p, t, 64; mov.u32 x, a; bar.sync 0;
        @!p bra WAIT; st.shared.u32 [s], a; bar.arrive 3, 128; bra DONE;
        WAIT: bar.sync 3, 128; ld.shared.u32 x, [s + -1024]; DONE: bar.sync 0;""")  # fmt: skip
    yield case("brx", "u32 = u32 u32", """rem.u32 t, a, 3; mov.u32 x, b; LIST: .branchtargets ONE, TWO, THREE;
        brx.idx t, LIST; ONE: add.u32 x, x, 1; TWO: shl.b32 x, x, 1; THREE: bar.warp.sync warp;""")  # fmt: skip
    yield case("mbarrier", "pred pred = u32", """mbarrier.init.shared.b64 [s], 2; mbarrier.arrive.shared.b64 w, [s];
        mbarrier.test_wait.shared.b64 x, [s], w; mbarrier.arrive_drop.shared.b64 _, [s];
        mbarrier.test_wait.parity.shared.b64 y, [s], 0; mbarrier.inval.shared.b64 [s];""")  # fmt: skip
    yield case("hints", "u32 = u32", """createpolicy.fractional.L2::evict_last.b64 w, 1.0; prefetch.global.L2 [g];
        st.global.L2::cache_hint.u32 [g], a, w; fence.acq_rel.gpu; nanosleep.u32 1; prefetchu.L1 [g];
        ld.relaxed.gpu.global.u32 x, [g];""")  # fmt: skip
    for name in spellings("%{tid.x,tid.y,ntid.x,ctaid.x,nctaid.x,nctaid.z,laneid,dynamic_smem_size}"):
        yield case(name, "u32 = u32", f"mov.u32 x, {name};")
    for name in spellings("%lanemask_{eq,lt,le,gt,ge}"):
        yield case(name, "u32 = u32", f"mov.u32 x, {name};")
    for type in ("f16", "f16x2", "f32", "f64"):
        for name, text in _CONTRACTIONS.items():
            text = f".reg .{_register(type)} m, n; mul.T m, a, b; {text}".replace(".T", f".{type}")
            yield case(f"contraction {name} {type}", f"{type} {type} = {type} {type} {type}", text)


_CONTRACTIONS = {
    "two sums": "add.T x, m, c; sub.T y, c, m;",
    "product kept": "add.T x, m, c; mov.b0 y, m;",
    "two products": "mul.T n, c, c; sub.T x, n, m; mov.b0 y, a;",
    "negated": "neg.T n, m; add.T x, c, n; mov.b0 y, a;",
}


def _register(type):
    return "pred" if type == "pred" else "b32" if size_of(type) == 1 else f"b{8 * size_of(type)}"


def all_cases():
    return [*computing_cases(), *atomic_cases(), *warp_cases(), *fixed_shuffle_cases(), *memory_cases(), *other_cases()]


def batches(cases):
    """Lists of cases that share their operands."""
    by_operands = defaultdict(list)
    for item in cases:
        # Together, they would share their products, and so be fused differently.
        by_operands[item.operands, item.name if item.name.startswith("contraction") else ""].append(item)
    for same in by_operands.values():
        yield from (same[start : start + PER_KERNEL] for start in range(0, len(same), PER_KERNEL))


def _load(name, type, row):
    place = f"[from + {row * COUNT * 8}]"
    if type == "pred":
        return f".reg .pred {name}; ld.global.u32 t, {place}; setp.ne.u32 {name}, t, 0;"
    return f".reg .{_register(type)} {name}; ld.global.b{8 * size_of(type)} {name}, {place};"


def _store(name, type, row):
    place = f"[to + {row * COUNT * 8}]"
    if type == "pred":
        return f"selp.u32 t, 1, 0, {name}; st.global.u32 {place}, t;"
    return f"st.global.{_register(type)} {place}, {name};"


def kernel_of(batch):
    """The PTX, and a launch whose second argument gets two rows for each case."""
    lines = [_load(name, type, row) for row, (name, type) in enumerate(zip("abcd", batch[0].operands, strict=False))]
    for number, item in enumerate(batch):
        results = list(zip("xy", item.results, strict=False))
        lines += ["{", *(f".reg .{_register(type)} {name};" for name, type in results)]
        lines.append(item.text.replace(".b0", f".{_register(item.results[0])}"))
        lines += [*(_store(name, type, 2 * number + row) for row, (name, type) in enumerate(results)), "}"]
    body = "\n".join(lines)
    ptx = f""".version 8.3\n.target sm_90\n.address_size 64
    .visible .entry k(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch) {{
        .reg .b64 from, to, g, s, l, w; .reg .b32 t, i, warp, part; .reg .pred p;
        .shared .align 16 .b8 tile[{16 * BLOCK}]; .local .align 16 .b8 own[16];
        mov.u32 t, %tid.x; mov.u32 i, %ctaid.x; mad.lo.u32 i, i, {BLOCK}, t;
        mov.u64 s, tile; mad.wide.u32 s, t, 16, s; mov.u64 l, own; mov.b32 warp, -1;
        and.b32 t, t, 4; setp.eq.u32 p, t, 0; selp.b32 part, 0x0F0F0F0F, 0xF0F0F0F0, p;
        ld.param.u64 from, [inputs]; mad.wide.u32 from, i, 8, from;
        ld.param.u64 to, [outputs]; mad.wide.u32 to, i, 8, to;
        ld.param.u64 g, [scratch]; mad.wide.u32 g, i, 16, g;
        {body}
        exit;
    }}"""
    arrays = [operands_for(batch[0].operands), np.zeros((len(batch), 2, COUNT), "u8"), np.zeros(2 * COUNT, "u8")]
    return ptx, Call(arrays, COUNT // BLOCK, BLOCK)
