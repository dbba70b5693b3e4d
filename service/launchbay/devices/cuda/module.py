"""A loaded cubin, and launches of its kernels."""

import ctypes
from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any

from cuda.bindings import driver

from launchbay.devices.base import Launch
from launchbay.devices.cuda.status import call
from launchbay.protocol.errors import CompileError, InvalidLaunch

STREAM = driver.CUstream(0)
_ATTRIBUTE = driver.CUfunction_attribute
_LAUNCH_ATTRIBUTE = driver.CUlaunchAttributeID
_PORTABLE_CLUSTER = 8


def _extended_config(launch: Launch, stream: Any) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    config.hStream = stream
    attributes = []
    if launch.cluster is not None:
        attributes.append(cluster := driver.CUlaunchAttribute())
        cluster.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster
    if launch.cooperative:
        attributes.append(cooperative := driver.CUlaunchAttribute())
        cooperative.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        cooperative.value.cooperative = 1
    config.attrs = attributes
    config.numAttrs = len(attributes)
    return config


class CudaModule:
    def __init__(self, image: bytes, multiprocessors: int) -> None:
        self._handle = call(driver.cuModuleLoadData(image), CompileError)
        self._multiprocessors = multiprocessors
        self._functions: dict[str, Any] = {}

    def _function(self, symbol: str, launch: Launch) -> Any:
        function = self._functions.get(symbol)
        if function is None:
            function = call(driver.cuModuleGetFunction(self._handle, symbol.encode()), CompileError)
            self._functions[symbol] = function
        if launch.shared_bytes:
            limit = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if call(driver.cuFuncGetAttribute(limit, function)) < launch.shared_bytes:
                call(driver.cuFuncSetAttribute(function, limit, launch.shared_bytes), InvalidLaunch)
        if launch.cluster is not None and prod(launch.cluster) > _PORTABLE_CLUSTER:
            allowed = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            call(driver.cuFuncSetAttribute(function, allowed, 1), InvalidLaunch)
        return function

    def resident_blocks(self, symbol: str, launch: Launch) -> int:
        """How many of the launch's blocks fit on one multiprocessor at once."""
        function = self._function(symbol, launch)
        reply = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, prod(launch.block), launch.shared_bytes)
        return int(call(reply, InvalidLaunch))

    def local_bytes(self, symbol: str, launch: Launch) -> int:
        size = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        return int(call(driver.cuFuncGetAttribute(size, self._function(symbol, launch))))

    def prepare(self, symbol: str, launch: Launch, stream: Any = STREAM) -> Callable[[], None]:
        function = self._function(symbol, launch)
        if launch.cooperative and prod(launch.grid) > (
            most := self.resident_blocks(symbol, launch) * self._multiprocessors
        ):
            raise InvalidLaunch(
                f"a cooperative launch needs all its {prod(launch.grid)} blocks resident at once, and the device "
                f'holds {most} of this kernel. Use a smaller "grid", with a grid-stride loop.'
            )
        values = b"".join(launch.params)
        first = ctypes.cast(values, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        table = (ctypes.c_void_p * (len(launch.params) + 1))(*accumulate(map(len, launch.params), initial=first))
        for place, param in enumerate(launch.params):
            if type(param) is bytearray:
                table[place] = ctypes.addressof(ctypes.c_char.from_buffer(param))
        params = ctypes.addressof(table) if values else 0
        arguments: tuple[Any, ...]
        if launch.cluster is None and not launch.cooperative:
            start = driver.cuLaunchKernel
            arguments = function, *launch.grid, *launch.block, launch.shared_bytes, stream, params, 0
        else:
            start = driver.cuLaunchKernelEx
            arguments = _extended_config(launch, stream), function, params, 0

        def run(_alive: object = (values, table, launch)) -> None:
            call(start(*arguments), InvalidLaunch)

        return run

    def variable(self, symbol: str) -> int:
        return int(call(driver.cuModuleGetGlobal(self._handle, symbol.encode())[:2], CompileError))

    def unload(self) -> None:
        call(driver.cuModuleUnload(self._handle))
