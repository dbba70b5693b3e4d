"""A kernel for each form of the tensor-core instructions, with seeded operands.

Each thread's registers come from `registers`, and go to `results`, as they are. So the answers show the layouts too.
"""

import re
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from cpu.cpu_kit import Call
from launchbay.devices.cpu.instructions.table import spellings

THREADS, BLOCK = 128, 64
TILE_BYTES = 8192  # of each warp's matrix in memory
BITS = {"f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16, "b16": 16, "s4": 4, "u4": 4, "b1": 1}
BITS |= dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 8)
FLOATS = {"f64": "f8", "f32": "f4", "tf32": "f4", "f16": "f2", "bf16": ml_dtypes.bfloat16}
FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}

_WIDE, _ANY = "{m16n16k16,m32n8k16,m8n32k16}", "{row,col}.{row,col}"
_PRODUCTS = [
    "mma.sync.aligned.m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}",
    f"mma.sync.aligned.m8n8k4.{_ANY}.{{f16.f16.f16.f16,f32.f16.f16.f16,f32.f16.f16.f32}}",
    "mma.sync.aligned.m16n8k{4,8}.row.col.f32.tf32.tf32.f32",
    "mma.sync.aligned.{m8n8k4,m16n8k4,m16n8k8,m16n8k16}.row.col{,.rn,.rz,.rm,.rp}.f64.f64.f64.f64",
    "mma.sync.aligned.{m8n8k16,m16n8k16,m16n8k32}.row.col{,.satfinite}.s32.{s8,u8}.{s8,u8}.s32",
    "mma.sync.aligned.{m8n8k32,m16n8k32,m16n8k64}.row.col{,.satfinite}.s32.{s4,u4}.{s4,u4}.s32",
    "mma.sync.aligned.{m8n8k128,m16n8k128,m16n8k256}.row.col.s32.b1.b1.s32.{xor,and}.popc",
    "mma.sync.aligned.m16n8k32.row.col.f32.{e4m3,e5m2}.{e4m3,e5m2}.f32",
    f"wmma.mma.sync.aligned.{_ANY}.{_WIDE}.{{f16.f16,f16.f32,f32.f16,f32.f32,f32.bf16.bf16.f32}}",
    f"wmma.mma.sync.aligned.{_ANY}.{_WIDE}.s32.{{s8.s8,u8.u8}}.s32{{,.satfinite}}",
    f"wmma.mma.sync.aligned.{_ANY}.m16n16k8.f32.tf32.tf32.f32",
    f"wmma.mma.sync.aligned.{_ANY}.m8n8k4{{,.rn,.rz,.rm,.rp}}.f64.f64.f64.f64",
    "wmma.mma.sync.aligned.row.col.m8n8k32.s32.{s4.s4,u4.u4}.s32{,.satfinite}",
    "wmma.mma.{xor,and}.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32",
]
_ACCUMULATORS = "wmma.{load.c,store.d}.sync.aligned.{row,col}"
_MOVES = [
    f"wmma.load.{{a,b}}.sync.aligned.{{row,col}}.{_WIDE}{{,.shared}}.{{f16,bf16,s8,u8}}",
    "wmma.load.{a,b}.sync.aligned.{row,col}.{m16n16k8.global.tf32,m16n16k8.shared.tf32,m8n8k4.f64}",
    "wmma.load.{a.sync.aligned.row,b.sync.aligned.col}.{m8n8k32.s4,m8n8k32.shared.u4,m8n8k128.b1}",
    f"{_ACCUMULATORS}.{_WIDE}{{,.shared}}.{{f16,f32,s32}}",
    f"{_ACCUMULATORS}.{{m16n16k8.global.f32,m8n8k4.f64,m8n8k32.s32,m8n8k128.s32}}",
    "{ld,st}matrix.sync.aligned.m8n8.{x1,x2,x4}{,.trans}{,.shared}.b16",
    "movmatrix.sync.aligned.m8n8.trans.b16",
]


@dataclass
class MatrixForm:
    name: str

    def __post_init__(self):
        self.words = self.name.split(".")
        self.types = [word for word in self.words if word in BITS]
        if len(self.types) == 2:
            self.types[1:1] = ["f16", "f16"]
        self.rng = np.random.default_rng(zlib.crc32(self.name.encode()))

    def _count(self, matrix, type):
        """How many registers a thread has of a matrix."""
        if "m8n8" in self.words:
            return next((int(word[1]) for word in self.words if word[0] == "x"), 1)
        m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", self.name).groups())
        if self.words[0] == "wmma" and type == "f16" and matrix in "ab":
            return 8
        products = 4 if "m8n8k4" in self.words and "f16" in self.types else 1
        return products * {"a": m * k, "b": k * n}.get(matrix, m * n) * BITS[type] // 32 // max(BITS[type], 32)

    def _values(self, type, count):
        """Registers with a row for each thread. The last warp's floats have edge values among them."""
        if type in FLOATS:
            values = self.rng.normal(size=(THREADS, count * max(32 // BITS[type], 1)))
            edges = self.rng.choice([0, -0.0, np.inf, -np.inf, np.nan, 2.0**-20, 2.0**-130, 400], values[-32:].shape)
            values[-32:] = np.where(self.rng.random(edges.shape) < 0.03, edges, values[-32:])
            return values.astype(FLOATS[type]).view(f"u{max(BITS[type] // 8, 4)}")
        values = self.rng.integers(0, 1 << 32, (THREADS, count), "u4")
        if type == "s32":  # near the ends of the range, where sums wrap or saturate
            values[64:] = (1 << 31) - 512 + values[64:] % 1024
        return values

    def build(self):
        """The PTX, and a launch whose arguments are `registers`, `results` and `tiles`."""
        self.__post_init__()
        names = {}
        if "mma" in self.words:
            inputs = dict(zip("abc", self.types[1:], strict=True))
        else:
            inputs = {"c": self.types[0]} if {"store", "stmatrix", "movmatrix"} & {*self.words} else {}
        result = self.words[2] if self.words[1] == "load" else "d"
        for matrix, type in (*inputs.items(), (result, self.types[0])):
            names[matrix] = [f"{matrix}{number}" for number in range(self._count(matrix, type))]
        registers = np.zeros((THREADS, 32), "u8")
        sources = [name for matrix in inputs for name in names[matrix]]
        if inputs:
            registers[:, : len(sources)] = np.hstack([self._values(t, len(names[m])) for m, t in inputs.items()])
        written = [] if {"store", "stmatrix"} & {*self.words} else names[result]
        tiles = self.rng.integers(0, 1 << 32, (THREADS // 32, TILE_BYTES // 4), "u4")
        if written == []:
            tiles[:] = 0
        ptx = self._ptx(self._statement(names, result), sources, written)
        return ptx, Call([registers, np.zeros((THREADS, 8), "u8"), tiles], THREADS // BLOCK, BLOCK)

    def _statement(self, names, result):
        lists = {matrix: f"{{{', '.join(registers)}}}" for matrix, registers in names.items()}
        if "mma" in self.words:
            return f"{self.name} {', '.join(lists[matrix] for matrix in 'dabc')};"
        if self.words[0] == "movmatrix":
            return f"{self.name} d0, c0;"
        tile = "own" if "shared" in self.words else "tile"
        if self.words[0] == "wmma":
            stride = {4: 96, 1: 384}.get(BITS[self.types[0]], 48)
            operands = f"[{tile}], {lists['c']}" if "store" in self.words else f"{lists[result]}, [{tile}]"
            return f"{self.name} {operands}, {stride};"
        operands = f"[w], {lists['c']}" if "c" in lists else f"{lists['d']}, [w]"
        generic = "" if "shared" in self.words else "cvta.shared.u64 w, w;"
        return (
            f"mul.lo.u32 t, lane, 11; and.b32 t, t, 31; mad.wide.u32 w, t, 48, own; {generic} {self.name} {operands};"
        )

    def _ptx(self, statement, sources, written):
        bits = 64 if "f64" in self.types else 32
        copies = range(0, TILE_BYTES, 512) if "shared" in self.words or "m8n8" in self.words else ()
        move = "ld.{0}.v4.b32 {{v0, v1, v2, v3}}, [in_{0} + {2}]; st.{1}.v4.b32 [in_{1} + {2}], {{v0, v1, v2, v3}};"
        lines = [
            *(f"ld.global.b{bits} {name}, [from + {8 * place}];" for place, name in enumerate(sources)),
            *(move.format("global", "shared", offset) for offset in copies),
            f"bar.sync 0; {statement} bar.sync 0;",
            *(move.format("shared", "global", offset) for offset in copies if not written),
            *(f"st.global.b{bits} [to + {8 * place}], {name};" for place, name in enumerate(written)),
        ]
        body = "\n".join(lines)
        return f""".version 8.4\n.target sm_90\n.address_size 64
        .visible .entry k(.param .u64 registers, .param .u64 results, .param .u64 tiles) {{
            .reg .b{bits} a<8>, b<8>, c<8>, d<8>; .reg .b32 t, i, lane, v<4>;
            .reg .b64 from, to, tile, own, w, in_global, in_shared;
            .shared .align 128 .b8 staged[{BLOCK // 32 * TILE_BYTES}];
            mov.u32 t, %tid.x; mov.u32 i, %ctaid.x; mad.lo.u32 i, i, {BLOCK}, t; mov.u32 lane, %laneid;
            ld.param.u64 from, [registers]; mad.wide.u32 from, i, 256, from;
            ld.param.u64 to, [results]; mad.wide.u32 to, i, 64, to;
            shr.u32 i, i, 5; ld.param.u64 tile, [tiles]; mad.wide.u32 tile, i, {TILE_BYTES}, tile;
            shr.u32 t, t, 5; mov.u64 own, staged; mad.wide.u32 own, t, {TILE_BYTES}, own;
            mad.wide.u32 in_global, lane, 16, tile; mad.wide.u32 in_shared, lane, 16, own;
            {body}
            exit;
        }}"""


PRODUCTS = [MatrixForm(name) for pattern in _PRODUCTS for name in spellings(pattern)]
MOVES = [MatrixForm(name) for pattern in _MOVES for name in spellings(pattern)]
