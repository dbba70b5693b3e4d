"""Moves, loads, stores and address conversions."""

from functools import partial

import numpy as np

from launchbay.devices.cpu.access import load, store
from launchbay.devices.cpu.checking import commit_copies, signalling, wait_for_copies
from launchbay.devices.cpu.instructions.table import builds, spellings
from launchbay.devices.cpu.memory import WINDOW_BYTES, WINDOWS
from launchbay.devices.cpu.ptx.syntax import BITS, DTYPES, AddressOperand, Array, Operand, PtxVariable, Several
from launchbay.devices.cpu.site import Site, window
from launchbay.devices.cpu.state import Group, InstructionStep, Reader, Violation, Writer

SCOPES = {"cta", "gpu", "sys"}
ORDERS = {"relaxed", "acquire", "release", "acq_rel", "volatile"}
CACHE_HINTS = {
    *spellings("{ca,cg,cs,lu,cv,wb,wt,nc}"),
    *spellings("{L1,L2}::{evict_normal,evict_unchanged,evict_first,evict_last,no_allocate}"),
    *spellings("L2::{64B,128B,256B,cache_hint}"),
}
_SPACES = {"global", "shared", "local", "const", "param"}
VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_ACCESS_FLAGS = SCOPES | ORDERS | CACHE_HINTS | _SPACES | {"weak", "mmio", *VECTORS}


def _packed_reader(site: Site, operand: Operand, type: str, count: int) -> Reader:
    """Several values as one, with the first in the lowest bits."""
    readers = [site.reader(item, type) for item in site.items(operand, count)]
    if count == 1:
        return readers[0]
    dtype = DTYPES[type]
    bits = BITS[count * dtype.itemsize]

    def read(group: Group) -> Array:
        values = [read(group) for read in readers]
        packed = np.empty((max(value.size for value in values), count), dtype)
        for column, value in enumerate(values):
            packed[:, column] = value
        return packed.reshape(-1).view(bits)

    return read


def _packed_writer(site: Site, operand: Operand, type: str, count: int) -> Writer:
    writers = [site.writer(item, type) for item in site.items(operand, count)]
    if count == 1:
        return writers[0]
    bits = BITS[DTYPES[type].itemsize]

    def write(group: Group, value: Array) -> None:
        parts = value.view(bits)
        for column, write in enumerate(writers):
            write(group, parts[column::count].copy())

    return write


def _vector(site: Site) -> tuple[int, int]:
    """How many elements an instruction moves, and their size in all."""
    count = max((VECTORS.get(flag, 1) for flag in site.opcode.flags), default=1)
    width = count * DTYPES[site.opcode.type].itemsize
    if width not in BITS:
        raise site.unsupported()
    return count, width


@builds("mov")
def _move(site: Site) -> InstructionStep:
    site.allow(set(VECTORS), types=1)
    type = site.opcode.type
    count, width = _vector(site)

    def parts(operand: Operand) -> tuple[Operand, str, int]:
        if count > 1 or not isinstance(operand, Several) or len(operand.items) < 2:
            return operand, type, count
        if width % len(operand.items):
            raise site.unsupported(f"{len(operand.items)} parts")
        return operand, f"b{8 * width // len(operand.items)}", len(operand.items)

    destination, source = site.expect(2)
    read, write = _packed_reader(site, *parts(source)), _packed_writer(site, *parts(destination))
    return lambda group: write(group, read(group))


def _memory_access(site: Site) -> tuple[int, int]:
    site.allow(_ACCESS_FLAGS, types=1)
    site.expect(3 if "L2::cache_hint" in site.opcode.flags else 2)
    if site.opcode.type == "pred":
        raise site.unsupported()
    return _vector(site)


@builds("ld", "ldu")
def _load(site: Site) -> InstructionStep:
    count, width = _memory_access(site)
    if site.opcode.flags & {*ORDERS, "cv", "cg"}:
        site.polls()
    write = _packed_writer(site, site.operands[0], site.opcode.type, count)
    source = site.operands[1]
    if isinstance(source, AddressOperand) and (param := _parameter(site, source, width)):
        start, end, bits = source.offset, source.offset + width, BITS[width]
        return lambda group: write(group, group.batch.grid.arguments[param][start:end].view(bits))
    space, address = site.data_address(source, width)
    by = site.accessor()
    return signalling(lambda group: write(group, load(group, space, address(group), width, by)), by, receives=True)


def _parameter(site: Site, source: AddressOperand, width: int) -> PtxVariable | None:
    """The kernel's parameter that a load is known to be inside and aligned in."""
    param = source.base
    if not isinstance(param, PtxVariable) or param.space != "param" or param.frame_offset is not None:
        return None
    site.routine.variables[param] = None
    inside = 0 <= source.offset <= param.size - width
    return param if inside and source.offset % width == 0 and param.alignment >= width else None


@builds("st")
def _store(site: Site) -> InstructionStep:
    count, width = _memory_access(site)
    space, address = site.data_address(site.operands[0], width)
    read = _packed_reader(site, site.operands[1], site.opcode.type, count)
    by = site.accessor()
    return signalling(lambda group: store(group, space, address(group), read(group), by), by, sends=True)


@builds("cvta")
def _convert_address(site: Site) -> InstructionStep:
    site.allow({*_SPACES, "to"}, types=1)
    destination, source = site.expect(2)
    space, to_generic = site.opcode.space, "to" not in site.opcode.flags
    if site.opcode.type != "u64":
        raise site.unsupported()
    read, write = site.reader(source, "u64"), site.writer(destination, "u64")
    if space == "global":
        return lambda group: write(group, read(group))
    if to_generic:
        return lambda group: write(group, read(group) + window(group, space))
    return lambda group: write(group, read(group) - window(group, space))


@builds("isspacep")
def _is_in_space(site: Site) -> InstructionStep:
    site.allow(_SPACES)
    destination, source = site.expect(2)
    read, write = site.reader(source, "u64"), site.writer(destination, "pred")
    space = site.opcode.space

    def test(group: Group) -> None:
        address = read(group)
        if space == "global":
            write(group, (address - WINDOWS["shared"] >= WINDOW_BYTES) & (address - WINDOWS["local"] >= WINDOW_BYTES))
        else:
            size = group.batch.grid.layout.constant_bytes if space == "const" else WINDOW_BYTES
            write(group, address - window(group, space) < size)

    return test


@builds("prefetch", "prefetchu", "applypriority", "discard", "pmevent", "griddepcontrol")
def nothing(site: Site) -> InstructionStep:
    """Every access takes effect at once and in order, launches never overlap, and there is no cache."""
    return lambda group: None


@builds("nanosleep", "membar", "fence")
def _pause(site: Site) -> InstructionStep:
    """These do nothing either, but a loop that has one may be waiting for another thread."""
    site.polls()
    return nothing(site)


@builds("createpolicy")
def _create_policy(site: Site) -> InstructionStep:
    write = site.writer(site.expect(1, 2, 3, 4)[0], "b64")
    return lambda group: write(group, np.zeros(1, np.uint64))


def copy_async(site: Site) -> InstructionStep:
    """The copy is made at once. Only the checks know that it counts from when its thread has waited for it."""
    flags = site.opcode.flags
    if flags == {"async", "commit_group"}:
        return commit_copies
    if flags in ({"async", "wait_group"}, {"async", "wait_all"}):
        groups_left = site.expect(1)[0] if "wait_group" in flags else -1
        if not isinstance(groups_left, int) or groups_left >= 1 << 31:
            raise site.unsupported("this count")
        return partial(wait_for_copies, groups_left)
    site.allow({"async", "shared", "global", *CACHE_HINTS})
    hinted = "L2::cache_hint" in flags
    operands = site.expect(3 + hinted, 4 + hinted)
    width = operands[2]
    if not isinstance(width, int) or width not in (4, 8, 16):
        raise site.unsupported("this size")
    (_, target), (_, source) = site.address(operands[0], "shared"), site.address(operands[1], "global")
    length = _copy_length(site, operands[3] if len(operands) - hinted == 4 else width, width)
    by = site.accessor()._replace(is_copy=True)

    def copy(group: Group) -> None:
        addresses, lengths = source(group), length(group)
        if (lengths == width).all():
            values = load(group, "global", addresses, width)
        else:
            values = _load_prefixes(group, group.spread(addresses), group.spread(lengths), width)
        store(group, "shared", target(group), values, by)

    return copy


def _copy_length(site: Site, operand: Operand, width: int) -> Reader:
    if site.is_predicate(operand):
        ignore = site.reader(operand, "pred")
        return lambda group: np.where(ignore(group), 0, width)
    return site.reader(operand, "u32")


def _load_prefixes(group: Group, addresses: Array, lengths: Array, width: int) -> Array:
    """The first `lengths` bytes at each address, and then zeros. The rest need not exist."""
    if (lengths > width).any():
        raise Violation(f"cp.async of {width} bytes was asked to read more", int(np.argmax(lengths > width)))
    data = np.zeros((group.size, width), np.uint8)
    whole = lengths == width
    parts = [(whole, 0, width), *((~whole & (lengths > byte), byte, 1) for byte in range(width - 1))]
    for wanted, offset, size in parts:
        if wanted.any():
            # The other threads read what the first one that wants to does.
            spare = int(wanted.argmax())
            try:
                values = load(group, "global", np.where(wanted, addresses, addresses[spare]) + offset, size)
            except Violation as violation:
                violation.member = max(violation.member, spare)
                raise
            data[wanted, offset : offset + size] = values.view(np.uint8).reshape(-1, size)[wanted]
    return data.reshape(-1).view(BITS[width])
