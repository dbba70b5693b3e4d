"""A sequence of launches, captured by CuPy as a CUDA graph."""

from collections.abc import Callable, Sequence

import cupy
from cuda.bindings import driver

from launchbay.devices.base import Launch
from launchbay.devices.cuda.module import STREAM, CudaModule
from launchbay.devices.cuda.status import call
from launchbay.protocol.errors import InvalidLaunch


def capture(kernels: Sequence[tuple[CudaModule, str, Launch]]) -> Callable[[], None]:
    stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
    distinct = {id(launch): (module, symbol, launch) for module, symbol, launch in kernels}
    handle = driver.CUstream(stream.ptr)
    starts = {key: module.prepare(symbol, launch, handle) for key, (module, symbol, launch) in distinct.items()}
    try:
        stream.begin_capture()
        try:
            for _, _, launch in kernels:
                starts[id(launch)]()
        finally:
            graph = stream.end_capture()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InvalidLaunch(f"the driver refused: {error}.") from None
    executable = driver.CUgraphExec(graph.graphExec)
    call(driver.cuGraphUpload(executable, STREAM))

    def start(_alive: object = graph) -> None:
        call(driver.cuGraphLaunch(executable, STREAM), InvalidLaunch)

    return start
