"""Gives a PTX file's variables their places, and lowers all that a kernel reaches. Running changes none of it."""

from graphlib import CycleError, TopologicalSorter

from launchbay.devices.base import ALIGNMENT
from launchbay.devices.cpu.checks.bounds import MAX_ARRAYS, OFFSET_BITS, SharedArray
from launchbay.devices.cpu.contraction import contract
from launchbay.devices.cpu.grid import KernelLayout
from launchbay.devices.cpu.instructions import build
from launchbay.devices.cpu.instructions.builtins import BUILTINS
from launchbay.devices.cpu.instructions.table import Builder
from launchbay.devices.cpu.lowering import lower
from launchbay.devices.cpu.ptx.parser import parse
from launchbay.devices.cpu.ptx.syntax import Function, PtxVariable, align_up
from launchbay.devices.cpu.state import LinkedKernel, Routine
from launchbay.protocol.errors import InvalidLaunch, UnknownKernel, Unsupported

_VARIABLE_GAP = 4096
_RESERVED_SHARED_BYTES = 288
_GROWTH_BYTES = 48 * 1024  # allowed for a stack whose depth is not known. The GPU's default is 1 KiB.
_MAX_IMAGE_BYTES = 16 << 20
_KEPT_IMAGE_BYTES = 4 << 20
_MOST_KEPT = 256
_MAX_PARAMETER_BYTES = 32764
_CLUSTER_DIRECTIVES = (".explicitcluster", ".reqnctapercluster")


class Linker:
    def __init__(self, image: bytes, build: Builder = build) -> None:
        self._build = build
        self.source = parse(image.decode(errors="replace"))
        self._routines: dict[Function, Routine] = {}
        self._kernels: dict[str, LinkedKernel] = {}
        # Constants come first, so that their offsets are also their addresses in the constant space.
        self.offsets: dict[PtxVariable, int] = {}
        self.variable_bytes = self.constant_bytes = 0
        for space in ("const", "global"):
            for variable in self.source.variables.values():
                if variable.space == space and not variable.extern:
                    offset = align_up(self.variable_bytes + _VARIABLE_GAP, max(variable.alignment, ALIGNMENT))
                    self.offsets[variable] = offset
                    self.variable_bytes = offset + variable.size
            if space == "const":
                self.constant_bytes = self.variable_bytes

    def kernel(self, symbol: str) -> LinkedKernel:
        if symbol not in self._kernels:
            function = self.source.functions.get(symbol)
            if function is None or not function.is_kernel:
                names = [name for name, other in self.source.functions.items() if other.is_kernel]
                raise UnknownKernel(f"the module has no kernel {symbol}", kernels=names)
            self._kernels[symbol] = self._link(function)
        return self._kernels[symbol]

    def close(self) -> None:
        """Loops and recursion make the code refer to itself, so it would stay until a collection."""
        for routine in self._routines.values():
            for block in routine.blocks:
                block.steps.clear()
                block.sources.clear()
                block.exits.clear()
        for function in self.source.functions.values():
            function.body = None

    def _routine(self, function: Function) -> Routine:
        if function not in self._routines:
            if function.body is None:
                raise Unsupported(f"the CPU device does not have the external function {function.name}. Use a GPU.")
            body = function.body if self.source.debug else contract(function.body)
            self._routines[function] = lower(function, body, self._build)
        return self._routines[function]

    def _reachable(self, entry: Function) -> list[Routine]:
        found = {entry}
        routines = [self._routine(entry)]
        tables_added = False
        for routine in routines:
            functions = list(routine.functions)
            if "indirect" in routine.features and not tables_added:
                tables_added = True
                symbols = (pointer.symbol for variable in self.offsets for _, _, pointer in variable.pointers)
                functions += [self.source.functions[name] for name in symbols if name in self.source.functions]
            for function in functions:
                is_builtin = function.body is None and function.name in BUILTINS
                if function not in found and not function.is_kernel and not is_builtin:
                    found.add(function)
                    routines.append(self._routine(function))
        return routines

    def _link(self, function: Function) -> LinkedKernel:
        if any(directive in function.directives for directive in _CLUSTER_DIRECTIVES):
            raise Unsupported(f"{function.name} needs clusters, which the CPU device does not support. Use a GPU.")
        routines = self._reachable(function)
        params = [param for param in function.params if isinstance(param, PtxVariable)]
        variables = list({variable: None for routine in routines for variable in routine.variables})
        shared = [variable for variable in variables if variable.space == "shared"]
        dynamic = [variable for variable in shared if variable.extern]

        features = {feature for routine in routines for feature in routine.features}
        if self.source.debug:
            features.add("signals")  # a loop that waits cannot be told from others when its loads are calls
        if ".reqntid" in function.directives and [variable.name for variable in shared] == ["global_smem"]:
            features.add("triton")
        if "reserved shared" in features:
            shared.insert(0, PtxVariable("reserved", "shared", _RESERVED_SHARED_BYTES, 16))

        offsets: dict[PtxVariable, int] = {}
        param_bytes = lay_out(params, offsets)
        if param_bytes > _MAX_PARAMETER_BYTES:
            raise InvalidLaunch(f"the parameters take {param_bytes} bytes, and the limit is {_MAX_PARAMETER_BYTES}")
        static = [variable for variable in shared if not variable.extern]
        static_bytes = lay_out(static, offsets)
        dynamic_offset = align_up(static_bytes, max([16, *(variable.alignment for variable in dynamic)]))
        if len(static) >= MAX_ARRAYS:
            raise Unsupported(f"the CPU device runs kernels with fewer than {MAX_ARRAYS} shared variables. Use a GPU.")
        offsets |= {variable: offsets[variable] + (number << OFFSET_BITS) for number, variable in enumerate(static, 1)}
        offsets |= dict.fromkeys(dynamic, dynamic_offset + (len(static) + 1 << OFFSET_BITS))
        arrays = [SharedArray(variable.name, offsets[variable], variable.size) for variable in static]
        for variable in variables:
            if variable not in offsets and variable not in self.offsets:
                raise Unsupported(f"the CPU device has no definition of the variable {variable.name}")

        by_address = {routine.function.address: routine for routine in routines}
        thread_bytes = None if features & {"indirect", "alloca"} else _deepest(routines)
        thread_bytes = thread_bytes or sum(map(_call_bytes, routines)) + _GROWTH_BYTES
        offsets |= {variable: self.offsets[variable] for variable in variables if variable not in offsets}
        layout = KernelLayout(
            params,
            offsets,
            param_bytes,
            self.constant_bytes,
            static_bytes,
            dynamic_offset,
            arrays,
            thread_bytes,
            features,
        )
        return LinkedKernel(routines[0], by_address, layout, self.source.files)


def lay_out(variables: list[PtxVariable], offsets: dict[PtxVariable, int]) -> int:
    end = 0
    for variable in variables:
        offsets[variable] = align_up(end, variable.alignment)
        end = offsets[variable] + variable.size
    return end


def _call_bytes(routine: Routine) -> int:
    return routine.register_bytes + routine.function.frame_bytes + routine.function.frame_alignment


def _deepest(routines: list[Routine]) -> int | None:
    """None with recursion."""
    by_function = {routine.function: routine for routine in routines}
    depths: dict[Function, int] = {}
    try:
        for function in TopologicalSorter({key: value.functions for key, value in by_function.items()}).static_order():
            if routine := by_function.get(function):
                callees = (depths.get(callee, 0) for callee in routine.functions)
                depths[function] = _call_bytes(routine) + max(callees, default=0)
    except CycleError:
        return None
    return depths[routines[0].function]


_recent: dict[bytes, Linker] = {}


def linker_of(image: bytes) -> Linker:
    """A linker takes some fifty times the memory of its text, so only the most recently used are kept."""
    if len(image) > _MAX_IMAGE_BYTES:
        raise Unsupported(
            f"the PTX has {len(image)} bytes, and the CPU device runs at most {_MAX_IMAGE_BYTES}. Use a GPU."
        )
    linker = _recent.pop(image, None)
    if linker is None:
        while _recent and (len(_recent) >= _MOST_KEPT or sum(map(len, _recent)) + len(image) > _KEPT_IMAGE_BYTES):
            del _recent[next(iter(_recent))]
        linker = Linker(image)
    _recent[image] = linker
    return linker
