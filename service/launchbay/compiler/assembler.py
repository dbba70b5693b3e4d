"""Builds PTX with ptxas, as a whole program like nvcc does. Linked code would take more registers."""

import re

from cuda.bindings import nvjitlink
from msgspec.structs import replace

from launchbay.compiler import architectures, diagnostics, programs, ptx, toolkit
from launchbay.compiler.cubin import CubinInfo, inspect_cubin
from launchbay.compiler.mangling import name_of, with_signature
from launchbay.protocol.code import PTX_FILE
from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Diagnostic
from launchbay.protocol.signatures import Artifact

_IGNORED_REQUEST = re.compile(r"'setmaxnreg' ignored[^.\n]*")
_UNDEFINED_VARIABLE = re.compile(r"Unresolved extern variable '(.+?)'")
_TOO_NEW = re.compile(r"Unsupported \.version [\d.]+; current version is '([\d.]+)'")


def build_ptx(text: str, arch: str, *, describe_unsuited: bool) -> Artifact:
    """With `describe_unsuited`, PTX for a later GPU than `arch` is described, with no image, and not refused."""
    text = ptx.clean(text)
    target = ptx.header(text).target
    if not describe_unsuited and not architectures.ptx_builds_for(target, arch):
        raise ptx.refusal(
            f'"ptx" has ".target {target}", which cannot be built for {arch}. Generate it again for {arch} or below.'
        )
    plain = assemble(text, arch)
    params, declared = ptx.kernel_params(text), ptx.variables(text)
    kernels = (
        with_signature(replace(kernel, params=ptx.typed_params(params.get(kernel.symbol, []), kernel.params)))
        for kernel in plain.kernels
    )
    variables = (
        replace(variable, type=ptx.declared_type(declared.get(variable.symbol), variable.type))
        for variable in plain.variables
    )
    return replace(plain, kernels=tuple(kernels), variables=tuple(variables))


def assemble(text: str, arch: str) -> Artifact:
    """Clean PTX as an artifact with untyped parameters. It has no image if its target does not suit `arch`."""
    header = ptx.header(text)
    suits = architectures.ptx_builds_for(header.target, arch)
    if not suits or (header.target.endswith("a") and not arch.endswith("a")):
        arch = header.target
    if architectures.number(arch) not in toolkit.supported_archs():
        raise ptx.refusal(f"the PTX needs {arch}, but this service builds only for {_supported()}.")
    notes: list[Diagnostic] = []
    try:
        image, log = _ptxas(text, arch)
    except CompileError as error:
        too_new = _TOO_NEW.search(error.log)
        if too_new is None:
            raise
        image, log = _assemble_lowered(text, header, too_new[1], arch)
        message = f"{_versions(header, too_new[1])}, so it was assembled as {too_new[1]}."
        notes.append(Diagnostic("warning", None, None, message))
    if ignored := _IGNORED_REQUEST.search(log):
        message = f"{ignored[0]}, and the kernel may be slower."
        notes.append(Diagnostic("warning", None, None, message))
    artifact = artifact_of(inspect_cubin(image), image if suits else None, text)
    return replace(artifact, log=diagnostics.shortened_log(log), diagnostics=(*notes, *_diagnostics(log)))


def artifact_of(info: CubinInfo, image: bytes | None, text: str | None) -> Artifact:
    """`text` is the PTX that the cubin was assembled from, where that is known."""
    dynamic_shared = ptx.dynamic_shared_users(text) if text else set()
    return Artifact(
        id="",
        module="",
        arch=info.arch,
        options=(),
        log="",
        diagnostics=(),
        kernels=tuple(replace(kernel, dynamic_shared=kernel.symbol in dynamic_shared) for kernel in info.kernels),
        templates=(),
        variables=tuple(replace(variable, name=name_of(variable.symbol)) for variable in info.variables),
        instances={},
        stateful=bool(info.state),
        allocates=info.allocates,
        ptx=text,
        image=image,
    )


def _ptxas(text: str, arch: str) -> tuple[bytes, str]:
    command = [programs.find("ptxas"), f"--gpu-name={arch}", "--output-file=/proc/self/fd/1"]
    image, log = programs.convert(command + ["--generate-line-info"] * (".loc" in text), text.encode())
    if not image:
        raise diagnostics.failure(_diagnostics(log), log)
    if undefined := _UNDEFINED_VARIABLE.search(log):  # ptxas would give it zeros
        raise ptx.refusal(f"the variable {undefined[1]} is declared .extern, and never defined. Remove .extern.")
    return image, log


def link(data: bytes, kind: int, arch: str) -> tuple[bytes, str]:
    """A loadable cubin from relocatable code, and the log."""
    options = [f"-arch={arch}", "-no-cache"]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        raise ptx.refusal(f"this service cannot build for {arch}. Use one of {_supported()}.") from None
    try:
        nvjitlink.add_data(linker, kind, data, len(data), PTX_FILE)
        nvjitlink.complete(linker)
        image = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, image)
        return bytes(image), _log(linker)
    except nvjitlink.nvJitLinkError as error:
        log = _log(linker) or str(error)
        raise diagnostics.failure(_diagnostics(log), log) from None
    finally:
        nvjitlink.destroy(linker)


def _assemble_lowered(text: str, header: ptx.Header, ours: str, arch: str) -> tuple[bytes, str]:
    start, end = header.version_span
    try:
        return _ptxas(text[:start] + ours + text[end:], arch)
    except CompileError as error:
        detail = f"{_versions(header, ours)}. Generate it again for {ours} or below. Tried as {ours}, {error.detail}"
        raise CompileError(detail, **error.extra) from None


def _versions(header: ptx.Header, ours: str) -> str:
    return f"the PTX has .version {header.version}, and this service's assembler reads up to {ours}"


def _supported() -> str:
    return ", ".join(f"sm_{number}" for number in toolkit.supported_archs())


def _log(linker: int) -> str:
    errors = bytearray(nvjitlink.get_error_log_size(linker) + 1)
    nvjitlink.get_error_log(linker, errors)
    notes = bytearray(nvjitlink.get_info_log_size(linker) + 1)
    nvjitlink.get_info_log(linker, notes)
    return (errors + notes).replace(b"\0", b"").decode(errors="replace")


def _diagnostics(log: str) -> list[Diagnostic]:
    located = diagnostics.ASSEMBLER_MESSAGE.sub(rf"{PTX_FILE}(\1): \2: ", log)
    return diagnostics.parse(located, [PTX_FILE])[: diagnostics.MAX_DIAGNOSTICS]
