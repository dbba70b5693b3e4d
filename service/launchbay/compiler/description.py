"""A built module as the API describes it."""

from collections.abc import Sequence

from msgspec.structs import replace

from launchbay.compiler.site_geometry import evaluate, evaluate_dim3
from launchbay.protocol.results import EntryInfo, GlobalInfo, KernelInfo, MainLaunch, ModuleInfo, ParamInfo
from launchbay.protocol.signatures import (
    Artifact,
    EntrySignature,
    Handle,
    KernelSignature,
    LaunchSite,
    ListType,
    OptionalType,
    Param,
    Pointer,
    Record,
    Repeated,
    Scalar,
    TensorMapType,
    TensorType,
)


def describe(artifact: Artifact, cached: bool, entries: Sequence[EntrySignature] = ()) -> ModuleInfo:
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
        entries=[_entry(entry) for entry in entries],
        main_launches=[_main_launch(site) for site in artifact.sites if site.function == "main"],
    )


def _entry(entry: EntrySignature) -> EntryInfo:
    return EntryInfo(entry.function.name, list(map(_param, entry.function.params)), entry.returns, entry.default)


def _main_launch(site: LaunchSite) -> MainLaunch:
    grid, block = evaluate_dim3(site.grid, {}), evaluate_dim3(site.block, {})
    return MainLaunch(site.kernel, site.line, grid, block, evaluate(site.shared_bytes, {}))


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
        case TensorType():
            info.kind = "tensor"
        case ListType(element=element):
            info.kind, info.dtype = "list", element.dtype if isinstance(element, Scalar) else None
        case OptionalType(inner=inner):
            return replace(_param(Param(param.name, inner)), type=info.type, optional=True)
        case Handle():
            info.kind = "unsupported"
    return info
