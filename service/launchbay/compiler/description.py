"""A built module as the API describes it."""

from launchbay.protocol.results import GlobalInfo, KernelInfo, ModuleInfo, ParamInfo
from launchbay.protocol.signatures import (
    Artifact,
    Handle,
    KernelSignature,
    Param,
    Pointer,
    Record,
    Repeated,
    Scalar,
    TensorMapType,
)


def describe(artifact: Artifact, cached: bool) -> ModuleInfo:
    return ModuleInfo(
        module=artifact.module,
        cached=cached,
        arch=artifact.arch,
        options=list(artifact.options),
        log=artifact.log,
        diagnostics=list(artifact.diagnostics),
        kernels=[_kernel(kernel) for kernel in artifact.kernels],
        templates=list(artifact.templates),
        globals=[GlobalInfo(each.name, each.type.spelling, each.type.size, each.space) for each in artifact.variables],
    )


def _kernel(kernel: KernelSignature) -> KernelInfo:
    params = [_param(param) for param in kernel.params]
    return KernelInfo(kernel.name, kernel.symbol, params, kernel.registers, kernel.shared_bytes, kernel.local_bytes)


def _param(param: Param) -> ParamInfo:
    info = ParamInfo(param.name, param.type.spelling, param.type.size, "untyped")
    match param.type:
        case Pointer(dtype=dtype, const=const):
            info.kind, info.dtype, info.const = "pointer", dtype, const
        case Scalar(dtype=dtype):
            info.kind, info.dtype = "scalar", dtype
        case Repeated(element=element):
            info.kind, info.dtype = "vector", element.dtype if isinstance(element, Scalar) else None
        case Record():
            info.kind = "struct"
        case TensorMapType():
            info.kind = "tensor_map"
        case Handle():
            info.kind = "unsupported"
    return info
