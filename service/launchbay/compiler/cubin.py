"""Reads a cubin's kernels and variables, and checks that the image is whole. Runs on every compile."""

import re
import struct
from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple

from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Dim3
from launchbay.protocol.signatures import KernelSignature, Param, Untyped, VariableSignature

MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<4sBBBBB7xHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_ATTRIBUTE = struct.Struct("<BBH")

_RELOCATABLE, _EXECUTABLE, _MACHINE_CUDA = 1, 2, 190
_SYMBOL_TABLE, _RELA, _REL = 2, 4, 9
_RELOCATIONS = {_RELA: struct.Struct("<12xI8x"), _REL: struct.Struct("<12xI")}
_NO_CONTENT = (8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)  # NOBITS, and CUDA's global, local and shared kinds
_OBJECTS, _FUNCTION, _ENTRY = (1, 13), 2, 0x10
_RESERVED_SECTIONS = 0xFF00

# Attributes in the .nv.info sections, and in .nv.compat.
_MAX_THREADS, _REQUIRED_BLOCK, _STACK_BYTES, _PARAM, _REGISTERS = 0x05, 0x10, 0x12, 0x17, 0x2F
_REQUIRED_CLUSTER, _LARGE_PARAM, _ARCH_SPECIFIC = 0x3D, 0x45, 0x09
_SIZED_FORMAT, _UNKNOWN_STACK = 4, 0xFFFFFFFF

_RESERVED_SHARED_BYTES = 1024  # from sm_90 on, a kernel's section starts with memory that the driver does not count
_MAX_NAME_BYTES = 1 << 16
_SPACES: dict[str, Literal["constant", "device"]] = {
    ".nv.global": "device",
    ".nv.global.init": "device",
    ".nv.constant3": "constant",
}
_LITERAL = re.compile(r"_?\$|__unnamed_\d|__cudart_|__const_\$|__PRETTY_FUNCTION__|__func__")
# With line information, NVRTC makes a variable of every constant in the headers. These scopes hold nothing else.
_LIBRARY_SCOPE = re.compile(
    r"4cuda(3std|3ptx|6device|\d+__)|3cub\d+CUB_|6thrust\d+THRUST_"
    r"|18cooperative_groups4__v1|2nv6target|St|\d+__launchbay"
)
_OUTER_SCOPE = re.compile(r"_ZN(?:(\d{1,5})(?=_INTERNAL_))?")
_ALLOCATORS = frozenset(("malloc", "__nv_aligned_device_malloc"))


class CubinInfo(NamedTuple):
    """Kernels and variables are named by their symbols, and have only sizes for types."""

    arch: str
    kernels: tuple[KernelSignature, ...]
    variables: tuple[VariableSignature, ...]
    state: tuple[str, ...]  # the symbols of those variables, and of functions' static ones
    allocates: bool
    relocatable: bool


class _Section(NamedTuple):
    name: str
    kind: int
    size: int
    link: int
    content: memoryview


class _Symbol(NamedTuple):
    name: str
    kind: int
    flags: int
    section: int
    size: int


class _Malformed(Exception):
    pass


def inspect_cubin(image: bytes) -> CubinInfo:
    """Raises CompileError unless `image` is a cubin whose tables and sections all lie within it."""
    try:
        return _inspect(image)
    except _Malformed as error:
        raise bad_binary(f"is not a valid cubin: {error}") from None
    except struct.error:
        raise bad_binary("is not a valid cubin: one of its tables is cut short") from None


def bad_binary(fault: str) -> CompileError:
    mend = "Send the whole file that `nvcc -cubin` or `nvcc -fatbin` wrote."
    return CompileError(f'"binary" {fault}. {mend}')


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise _Malformed(fault)


def _inspect(image: bytes) -> CubinInfo:
    magic, bits, order, _, _, abi, kind, machine, _, _, *rest = _HEADER.unpack_from(image)
    segments_at, sections_at, flags, _, segment_bytes, segment_count, section_bytes, section_count, names_index = rest
    _require((magic, bits, order, machine) == (MAGIC, 2, 1, _MACHINE_CUDA), "it is not a 64-bit ELF file for CUDA")
    _require(kind in (_RELOCATABLE, _EXECUTABLE), f"its ELF type is {kind}")
    _require(section_bytes == _SECTION.size, "its section table is malformed")
    _require(not segment_count or segment_bytes == _SEGMENT.size, "its segment table is malformed")
    view = memoryview(image)
    for _, _, offset, _, _, size, _, _ in _SEGMENT.iter_unpack(_part(view, segments_at, segment_count * _SEGMENT.size)):
        _part(view, offset, size)
    sections = _sections(view, _part(view, sections_at, section_count * _SECTION.size), names_index)
    symbols = _symbols(sections)
    by_name = {section.name: section for section in sections}

    if abi < 8:
        number, specific = flags & 0xFF, flags & 0x800
    else:  # CUDA 12 marks an "a" architecture in the flags, and CUDA 13 in a section
        compatibility = dict(_attributes(by_name.get(".nv.compat")))
        number, specific = flags >> 8 & 0xFF, flags & 0x8 or any(compatibility.get(_ARCH_SPECIFIC, b""))
    reserved = _RESERVED_SHARED_BYTES if number >= 90 and kind == _EXECUTABLE else 0
    variables = list(_variables(symbols, sections))
    return CubinInfo(
        arch=f"sm_{number}{'a' if specific else ''}",
        kernels=tuple(_kernels(symbols, by_name, reserved)),
        variables=tuple(variable for variable in variables if not variable.symbol.startswith("_ZZ")),
        state=tuple(variable.symbol for variable in variables),
        allocates=any(symbol.name in _ALLOCATORS for symbol in symbols),
        relocatable=kind == _RELOCATABLE,
    )


def _part(view: memoryview, offset: int, size: int) -> memoryview:
    _require(offset + size <= len(view), "a part of it lies past its end")
    return view[offset : offset + size]


def _string(table: bytes, offset: int) -> str:
    end = table.find(0, offset, offset + _MAX_NAME_BYTES)
    _require(end >= 0, "a name lies outside its string table")
    return table[offset:end].decode(errors="replace")


def _sections(view: memoryview, table: memoryview, names_index: int) -> list[_Section]:
    rows = list(_SECTION.iter_unpack(table))
    _require(names_index < len(rows), "it has no section names")
    names = bytes(_part(view, *rows[names_index][4:6]))
    sections = []
    for name, kind, _, _, offset, size, link, _, _, _ in rows:
        _require(link < len(rows), "a section links to one that does not exist")
        content = view[:0] if kind in _NO_CONTENT else _part(view, offset, size)
        sections.append(_Section(_string(names, name), kind, size, link, content))
    return sections


def _symbols(sections: list[_Section]) -> list[_Symbol]:
    table = next((section for section in sections if section.kind == _SYMBOL_TABLE), None)
    if table is None:
        raise _Malformed("it has no symbol table")
    names = bytes(sections[table.link].content)
    symbols = []
    for name, info, flags, section, _, size in _SYMBOL.iter_unpack(table.content):
        _require(section < len(sections) or section >= _RESERVED_SECTIONS, "a symbol's section does not exist")
        symbols.append(_Symbol(_string(names, name), info & 0xF, flags, section, size))
    for relocations in sections:
        if relocations.kind in _RELOCATIONS:
            targets = _RELOCATIONS[relocations.kind].iter_unpack(relocations.content)
            _require(max(targets, default=(0,))[0] < len(symbols), "a relocation's symbol does not exist")
    return symbols


def _attributes(section: _Section | None) -> Iterator[tuple[int, memoryview]]:
    if section is None:
        return
    content, position = section.content, 0
    while position < len(content):
        layout, code, size = _ATTRIBUTE.unpack_from(content, position)
        position += _ATTRIBUTE.size
        if layout == _SIZED_FORMAT:
            yield code, _part(content, position, size)
            position += size
        else:
            yield code, content[position - 2 : position]


def _kernels(symbols: list[_Symbol], sections: dict[str, _Section], reserved_shared: int) -> Iterator[KernelSignature]:
    figures = {}
    for code, value in _attributes(sections.get(".nv.info")):
        if code in (_REGISTERS, _STACK_BYTES):
            index, figure = struct.unpack("<II", value)
            figures[code, index] = figure
    for index, symbol in enumerate(symbols):
        if symbol.kind != _FUNCTION or not symbol.flags & _ENTRY or not symbol.section:
            continue
        info = sections.get(f".nv.info.{symbol.name}")
        _require(info and f".text.{symbol.name}" in sections, "a kernel lacks its code or its description")
        attributes = list(_attributes(info))
        by_code = dict(attributes)
        shared = sections.get(f".nv.shared.{symbol.name}")
        stack = figures.get((_STACK_BYTES, index), 0)
        bounds = _dimensions(by_code.get(_MAX_THREADS))
        yield KernelSignature(
            name=symbol.name,
            symbol=symbol.name,
            params=_params(attributes),
            registers=figures.get((_REGISTERS, index), 0),
            shared_bytes=max(0, shared.size - reserved_shared) if shared else 0,
            local_bytes=0 if stack == _UNKNOWN_STACK else stack,
            required_block=_dimensions(by_code.get(_REQUIRED_BLOCK)),
            max_threads=prod(bounds) if bounds else None,
            required_cluster=_dimensions(by_code.get(_REQUIRED_CLUSTER)),
        )


def _dimensions(value: memoryview | None) -> Dim3 | None:
    if value is None:
        return None
    x, y, z = struct.unpack("<III", value)
    _require(0 < x * y * z < 1 << 32, "a kernel has impossible launch bounds")
    return x, y, z


def _params(attributes: list[tuple[int, memoryview]]) -> tuple[Param, ...]:
    sizes = []
    for code, value in attributes:
        if code in (_PARAM, _LARGE_PARAM):
            position, packed = struct.unpack("<4xH2xI", value)
            sizes.append((position, packed >> 18 if code == _PARAM else packed & 0xFFFF))
    sizes.sort()
    _require(all(position == index for index, (position, _) in enumerate(sizes)), "a kernel lacks a parameter")
    return tuple(Param(f"arg{position}", Untyped(f"byte[{size}]", size)) for position, size in sizes)


def _variables(symbols: list[_Symbol], sections: list[_Section]) -> Iterator[VariableSignature]:
    """Every variable but the compiler's own literals and tables, and the libraries' constants."""
    for symbol in symbols:
        if symbol.kind not in _OBJECTS or symbol.section >= len(sections):
            continue
        section = sections[symbol.section]
        space = _SPACES.get(section.name)
        if space is None or _LITERAL.match(symbol.name) or _in_library(symbol.name):
            continue
        _require(symbol.size <= section.size, "a variable is larger than its section")
        yield VariableSignature(symbol.name, symbol.name, space, Untyped(f"byte[{symbol.size}]", symbol.size))


def _in_library(symbol: str) -> bool:
    outer = _OUTER_SCOPE.match(symbol)
    return bool(outer and _LIBRARY_SCOPE.match(symbol, outer.end() + int(outer[1] or 0)))
