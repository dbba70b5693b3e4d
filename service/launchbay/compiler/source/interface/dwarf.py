"""Reads declared names, types and struct layouts from the debugging information of a -G build."""

import io
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from launchbay.compiler import mangling
from launchbay.protocol.signatures import Handle, Member, Pointer, Record, Repeated, Scalar, Type, Untyped

HANDLES = frozenset(("cudaTextureObject_t", "cudaSurfaceObject_t", "CUtexObject", "CUsurfObject"))
_QUALIFIERS = {"DW_TAG_const_type": " const", "DW_TAG_volatile_type": " volatile", "DW_TAG_restrict_type": ""}
_POINTERS = {"DW_TAG_pointer_type": "*", "DW_TAG_reference_type": "&", "DW_TAG_rvalue_reference_type": "&"}
_CLASSES = ("DW_TAG_structure_type", "DW_TAG_class_type")
_BASES, _PADDING = ("__b_", "__v_"), ("__nv_no_debug_dummy", "__dummy")
_NAMESPACES: dict[tuple[str, tuple[str, ...]], str] = {(name, ("x",)): "c10" for name in ("Half", "BFloat16")}
_NAMESPACES |= {(f"complex<{part}>", ("__re_", "__im_")): "cuda::std" for part in ("float", "double")}
# The parts of an unnamed namespace's name that may differ between two builds.
_BUILD_HASH = re.compile(r"[0-9a-f]{8}(?=_9_kernel_cu_)|(?<=_kernel_cu_)[0-9a-f]{8}")
_POINTER_BYTES, _PLUS_CONSTANT = 8, 0x23
_MAX_POINTER_DEPTH = 3
_MAX_DEPTH, _MAX_MEMBERS = 32, 4096  # of one type, with those of its members

DebugEntry = Any  # a debugging information entry of pyelftools


class Declared(NamedTuple):
    """By symbol: each kernel's parameters (an unnamed one is ""), and each writable variable's type."""

    parameters: dict[str, list[tuple[str, Type]]]
    variables: dict[str, Type]


def read(image: bytes, symbols: Collection[str], pointees: bool = False) -> Declared:
    found = Declared({}, {})
    wanted = {_BUILD_HASH.sub("", symbol): symbol for symbol in symbols}
    elf = ELFFile(io.BytesIO(image))
    if not elf.has_section(".debug_info"):
        return found
    for unit in elf.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs():
        for entry in unit.get_top_DIE().iter_children():
            linked = _string(entry, "DW_AT_MIPS_linkage_name") or _string(entry, "DW_AT_linkage_name")
            if not (symbol := wanted.get(_BUILD_HASH.sub("", linked))):
                continue
            if entry.tag == "DW_TAG_subprogram":
                parameters = _children(entry, "DW_TAG_formal_parameter")
                found.parameters[symbol] = [(_string(one), _Types(pointees).of(_target(one))) for one in parameters]
            elif entry.tag == "DW_TAG_variable" and not _is_const(_target(entry)):
                found.variables[symbol] = _Types(pointees).of(_target(entry))
            if len(found.parameters) + len(found.variables) == len(symbols):
                return found
    return found


class _Types:
    """Converts one type. Parts of it past the limits stay untyped."""

    def __init__(self, pointees: bool) -> None:
        self._members_left = _MAX_MEMBERS
        self._pointees: list[str] | None = [] if pointees else None  # those that are being described

    def _pointee(self, entry: DebugEntry, depth: int) -> Type | None:
        """A struct that points to its own kind is described once."""
        assert self._pointees is not None
        if (name := _spell(entry)) in self._pointees or len(self._pointees) == _MAX_POINTER_DEPTH:
            return None
        self._pointees.append(name)
        found = self.of(entry, depth + 1)
        self._pointees.pop()
        return found if found.size else None

    def of(self, entry: DebugEntry, depth: int = 0) -> Type:
        while entry is not None and (entry.tag in _QUALIFIERS or entry.tag == "DW_TAG_typedef"):
            if _string(entry) in HANDLES:
                return Handle(_string(entry), _POINTER_BYTES)
            entry = _target(entry)
        if entry is None:
            return Untyped("void", 0)
        if entry.tag == "DW_TAG_array_type":
            return array_of(self.of(_target(entry), depth + 1), _counts(entry))
        size = _POINTER_BYTES if entry.tag in _POINTERS else _value(entry, "DW_AT_byte_size", 0)
        known = mangling.parse_type(_spell(entry), size)
        if isinstance(known, Pointer) and known.dtype is None and self._pointees is not None:
            return replace(known, target=self._pointee(_target(entry), depth))
        if not isinstance(known, Untyped):
            return known
        if entry.tag in _POINTERS:
            return Pointer(known.spelling, size, None, const=False)
        if entry.tag == "DW_TAG_enumeration_type":
            values = [_value(child, "DW_AT_const_value", 0) for child in entry.iter_children()]
            signed = any(value < 0 for value in values) or (size == 4 and all(value < 1 << 31 for value in values))
            return Scalar(known.spelling, size, f"{'' if signed else 'u'}int{size * 8}")
        members = self._members(entry, depth) if entry.tag in _CLASSES else None
        if members is None or len({member.name for member in members}) < len(members):
            return known
        return Record(known.spelling, size, tuple(members))

    def _members(self, entry: DebugEntry, depth: int, base: int = 0) -> list[Member] | None:
        """None for a struct that named fields cannot describe: one with bit fields, unions or virtual functions."""
        members: list[Member] = []
        for child in _children(entry, "DW_TAG_member"):
            name, target = _string(child), _target(child)
            self._members_left -= 1
            if depth > _MAX_DEPTH or self._members_left < 0 or "DW_AT_bit_size" in child.attributes or name == "__vptr":
                return None
            offset = base + _offset(child)
            if not name or name.startswith(_BASES):
                inner = self._members(target, depth + 1, offset) if target.tag in _CLASSES else None
                if inner is None:
                    return None
                members += inner
            elif not name.startswith(_PADDING):
                members.append(Member(name, offset, self.of(target, depth + 1)))
        return members


def array_of(element: Type, counts: Sequence[int]) -> Type:
    """An array with these dimensions, or for none the element itself."""
    for count in reversed(counts):
        spelling = element.spelling
        name, bracket, rest = spelling.partition("[") if isinstance(element, Repeated) else (spelling, "", "")
        element = Repeated(f"{name}[{count}]{bracket}{rest}", element.size * count, element, count)
    return element


def _spell(entry: DebugEntry, depth: int = 0) -> str:
    """The type as the demangler would write it."""
    if entry is None or depth > _MAX_DEPTH:
        return "void"
    target = _target(entry)
    if entry.tag in _POINTERS:
        while target is not None and target.tag == "DW_TAG_typedef":
            target = _target(target)
        if target is not None and target.tag == "DW_TAG_array_type":
            bounds = "".join(f"[{count}]" for count in _counts(target))
            return f"{_spell(target, depth + 1)} ({_POINTERS[entry.tag]}) {bounds}"
        return _spell(target, depth + 1) + _POINTERS[entry.tag]
    if entry.tag in (*_QUALIFIERS, "DW_TAG_typedef", "DW_TAG_array_type"):
        return _spell(target, depth + 1) + _QUALIFIERS.get(entry.tag, "")
    if entry.tag in _CLASSES:
        return _class_name(entry)
    return "function" if entry.tag == "DW_TAG_subroutine_type" else mangling.demangle(_string(entry)) or "union"


def _class_name(entry: DebugEntry) -> str:
    """CUDA 13 leaves out namespaces, so the members tell a library's types from others of the same name."""
    name = mangling.demangle(_string(entry)) or "struct"
    members = _children(entry, "DW_TAG_member")
    names = tuple(_string(member) for member in members)
    if namespace := _NAMESPACES.get((name, names)):
        return f"{namespace}::{name}"
    known = mangling.parse_type(name, _value(entry, "DW_AT_byte_size", 0))
    if isinstance(known, Repeated) and not name.startswith("__"):
        components = [(axis, known.element.spelling) for axis in "xyzw"[: known.count]]
        if [(_string(member), _string(_target(member))) for member in members] != components:
            return f"struct {name}"
    return name


def _is_const(entry: DebugEntry) -> bool:
    while entry is not None and entry.tag in (*_QUALIFIERS, "DW_TAG_typedef", "DW_TAG_array_type"):
        if entry.tag == "DW_TAG_const_type":
            return True
        entry = _target(entry)
    return False


def _offset(member: DebugEntry) -> int:
    location = _value(member, "DW_AT_data_member_location", 0)
    if isinstance(location, int):
        return location
    assert location[0] == _PLUS_CONSTANT
    return sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(location[1:]))


def _counts(array: DebugEntry) -> list[int]:
    bounds = _children(array, "DW_TAG_subrange_type")
    return [_value(bound, "DW_AT_count", _value(bound, "DW_AT_upper_bound", -1) + 1) for bound in bounds]


def _children(entry: DebugEntry, tag: str) -> list[DebugEntry]:
    return [child for child in entry.iter_children() if child.tag == tag]


def _target(entry: DebugEntry) -> DebugEntry:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _value(entry: DebugEntry, attribute: str, default: Any) -> Any:
    return entry.attributes[attribute].value if attribute in entry.attributes else default


def _string(entry: DebugEntry, attribute: str = "DW_AT_name") -> str:
    return str(_value(entry, attribute, b"").decode(errors="replace"))
