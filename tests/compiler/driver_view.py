"""Asks the CUDA driver about a module."""

from cuda.bindings import driver


def _call(function, *arguments):
    status, *values = function(*arguments)
    assert not status, f"{function.__name__}{repr(arguments)[-100:]}: {status!r}"
    return values[0] if len(values) == 1 else values


def _device():
    _call(driver.cuInit, 0)
    return _call(driver.cuDeviceGet, 0)


def device_arch():
    attributes = driver.CUdevice_attribute
    major = _call(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, _device())
    minor = _call(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, _device())
    return f"sm_{major}{minor}"


def _attribute(function, name):
    return _call(driver.cuFuncGetAttribute, getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function)


def _param_sizes(function):
    sizes = []
    while not (reply := driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
        sizes.append(reply[2])
    return sizes


def loaded_figures(image, kernels, variables):
    """By symbol: each kernel's figures, each variable's size, and each kernel's most threads."""
    _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, _device()))
    module = _call(driver.cuModuleLoadData, image)
    functions = {symbol: _call(driver.cuModuleGetFunction, module, symbol.encode()) for symbol in kernels}
    figures = {
        symbol: {
            "registers": _attribute(function, "NUM_REGS"),
            "shared_bytes": _attribute(function, "SHARED_SIZE_BYTES"),
            "local_bytes": _attribute(function, "LOCAL_SIZE_BYTES"),
            "cluster": tuple(_attribute(function, f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH")),
            "params": _param_sizes(function),
        }
        for symbol, function in functions.items()
    }
    sizes = {symbol: _call(driver.cuModuleGetGlobal, module, symbol.encode())[1] for symbol in variables}
    return figures, sizes, {symbol: _attribute(each, "MAX_THREADS_PER_BLOCK") for symbol, each in functions.items()}
