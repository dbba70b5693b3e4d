"""What a call of a launcher leaves for the next step: the variables that have changed, and all that they lead to.

Heap blocks, handles and device addresses keep their numbers from step to step. Each kind lies far from any size or
count, so it can be told among a variable's bytes.
"""

import zlib
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec import Struct, msgpack

from launchbay.compiler import mangling
from launchbay.launchers.device_memory import AddressRange
from launchbay.launchers.host_code import LOWEST_ADDRESS
from launchbay.launchers.interpreter import variable_name
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import Tensor

_ROOM = f"{mangling.PREFIX}room_"


class Variable(NamedTuple):
    data: bytes
    build: int | None  # set if it leads to a function, a literal or a variable, whose address only that build has


class HostState(Struct):
    first_address: int
    shared_limits: dict[str, int]
    last_error: int
    variables: dict[str, Variable] = {}
    heap: dict[int, bytes] = {}
    pinned: list[int] = []
    tensors: dict[int, Tensor] = {}
    texts: dict[int, bytes] = {}
    ranges: dict[int, AddressRange] = {}


def decode(payload: bytes) -> HostState:
    return msgpack.decode(payload, type=HostState) if payload else HostState(0, {}, 0)


def changed_names(*payloads: bytes) -> str:
    """For a message: the variables in which two states differ, or else all of them."""
    one, other = (decode(payload).variables for payload in payloads)
    symbols = [each for each in one | other if one.get(each) != other.get(each)] or list(one | other)
    return ", ".join(sorted({f'"{variable_name(symbol)}"' for symbol in symbols})[:4])


def _build(recorder: Recorder) -> int:
    return zlib.crc32(recorder.job.launcher.ptx.encode())


def _constructed(symbols: Iterable[str]) -> dict[str, bool]:
    """Whether each variable is made by a function. A build does that to all on the line of one that needs it."""
    names = {mangling.demangle(symbol) for symbol in symbols}
    return dict.fromkeys(names, False) | {name.replace(_ROOM, ""): True for name in names if _ROOM in name}


def restore(recorder: Recorder, state: HostState) -> None:
    """Before the call."""
    job, cpu = recorder.job, recorder.cpu
    if job.foreseen and job.foreseen.state:
        foreseen = decode(job.foreseen.state)
        recorder.memory.first, recorder.memory.reserved = foreseen.first_address, foreseen.ranges
    if not job.state:
        return
    recorder.memory.take_over(state.first_address, state.ranges)
    recorder.tensors, recorder.texts = dict(state.tensors), recorder.texts | state.texts
    if handles := [*state.tensors, *state.texts]:
        recorder.handles = count(max(handles) + 1)
    recorder.shared_limits, recorder.last_error = dict(state.shared_limits), state.last_error
    recorder.pinned = set(state.pinned)
    cpu.restore_heap(state.heap)
    here, there = _constructed(cpu.variables), _constructed(state.variables)
    for name in here.keys() & there.keys():
        if here[name] != there[name]:
            raise job.launcher.refusal(
                f'shares "{name.rpartition("::")[2]}" with another function. Give it a line of its own.'
            )
    for symbol, (data, build) in state.variables.items():
        if symbol in cpu.variables:
            if build not in (None, _build(recorder)):
                raise job.launcher.refusal(
                    f'uses "{variable_name(symbol)}", in which another function has left the address of a function, '
                    "a literal or a variable. That cannot be recorded: keep a number there instead."
                )
            cpu.variables[symbol][:] = np.frombuffer(data, np.uint8)


def capture(recorder: Recorder, earlier: HostState) -> bytes:
    """After the call. It is empty if the next call would be like a first one."""
    cpu = recorder.cpu
    state = HostState(recorder.memory.first, recorder.shared_limits, recorder.last_error)
    elsewhere = {symbol: kept for symbol, kept in earlier.variables.items() if symbol not in cpu.variables}
    for symbol, kept in elsewhere.items():
        _keep_reached(recorder, state, kept.data)
        state.variables[symbol] = kept
    for symbol, data in cpu.changed_variables().items():
        state.variables[symbol] = Variable(data, _build(recorder) if _keep_reached(recorder, state, data) else None)
    state.pinned = sorted(recorder.pinned & state.heap.keys())
    return msgpack.encode(state) if state.variables or state.shared_limits or state.last_error else b""


def _addresses(data: bytes) -> list[int]:
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    return list(words[words >= LOWEST_ADDRESS].tolist())


def _keep_reached(recorder: Recorder, state: HostState, data: bytes) -> bool:
    """Adds what the bytes lead to. True if any of that is part of the build."""
    cpu = recorder.cpu
    pending, seen = _addresses(data), set()
    while pending:
        if (word := pending.pop()) in seen:
            continue
        seen.add(word)
        if word in recorder.texts:
            state.texts[word] = bytes(recorder.texts[word])
        elif word in recorder.tensors:
            state.tensors[word] = recorder.tensors[word]
            pending.append(state.tensors[word].storage)
        elif (start := cpu.block_at(word)) not in (None, word):
            pending.append(start)
        elif start:
            state.heap[start] = cpu.block(start)
            pending += _addresses(state.heap[start])
        elif private := recorder.memory.private(word):
            state.ranges[private[0]] = private[1]
            pending.append(private[1].base)
    return any(map(cpu.is_in_build, seen))
