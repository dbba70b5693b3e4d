"""What all the threads of one launch share."""

import os
from dataclasses import dataclass
from typing import Literal

import numpy as np

from launchbay.devices.base import Launch
from launchbay.devices.cpu.checks.bounds import OFFSET_BITS, SharedArray, SharedArrays
from launchbay.devices.cpu.checks.unwritten import Trial
from launchbay.devices.cpu.heap import Heap
from launchbay.devices.cpu.memory import WINDOWS, AddressMap, Region
from launchbay.devices.cpu.ptx.syntax import PtxVariable

Feature = Literal["polls", "cas", "indirect", "alloca", "heap", "reserved shared", "signals", "clock", "triton"]

_MAX_OUTPUT_BYTES = 8 << 20
_GRID_BARRIER = 0x1300_0000_0000


@dataclass(eq=False)
class KernelLayout:
    params: list[PtxVariable]
    offsets: dict[PtxVariable, int]  # of every variable that it uses, each in its own space
    param_bytes: int
    constant_bytes: int
    static_shared_bytes: int
    dynamic_shared_offset: int
    shared_arrays: list[SharedArray]  # the static ones
    thread_bytes: int  # of registers and local memory, along its deepest calls
    features: set[Feature]


class Grid:
    def __init__(
        self,
        layout: KernelLayout,
        launch: Launch,
        regions: list[Region],
        base: int,
        heap: Heap,
        trial: Trial | None = None,
    ) -> None:
        self.layout = layout
        self.launch = launch
        self.base = base  # of the module's variables
        self.heap = heap
        dynamic_end = layout.dynamic_shared_offset + launch.shared_bytes
        self.shared_bytes: int = dynamic_end if launch.shared_bytes else layout.static_shared_bytes
        dynamic_start = len(layout.shared_arrays) + 1 << OFFSET_BITS | layout.dynamic_shared_offset
        dynamic = [SharedArray(None, dynamic_start, launch.shared_bytes)]
        self.shared_arrays = SharedArrays(layout.shared_arrays + dynamic, self.shared_bytes)
        self.trial = trial  # given if there is shared memory to check
        self.changes = 0  # counts the writes that other threads could be waiting for
        self.output_left = _MAX_OUTPUT_BYTES

        params = np.zeros(layout.param_bytes, np.uint8)
        self.arguments = {param: params[layout.offsets[param] :][: param.size] for param in layout.params}
        for argument, value in zip(self.arguments.values(), launch.params, strict=True):
            argument[:] = np.frombuffer(value, np.uint8)
        regions.append(Region("param", WINDOWS["param"], WINDOWS["param"] + params.size, params, "read"))
        self.grid_barrier: int = _GRID_BARRIER if launch.cooperative else 0
        if launch.cooperative:
            regions.append(Region("global", _GRID_BARRIER, _GRID_BARRIER + 16, np.zeros(16, np.uint8)))
        self.addresses = AddressMap(regions)

    def address_of(self, variable: PtxVariable) -> int:
        """In the variable's own state space."""
        return self.layout.offsets[variable] + (self.base if variable.space == "global" else 0)

    def print(self, text: bytes) -> None:
        rest = memoryview(text)[: self.output_left]
        self.output_left -= len(rest)
        if self.trial is not None:
            self.trial.printed.update(rest)
            if self.trial.fill is not None:
                return
        while rest:
            rest = rest[os.write(1, rest) :]
