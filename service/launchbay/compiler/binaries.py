"""Builds a module from a cubin or a fatbin."""

from collections.abc import Callable

from cuda.bindings import nvjitlink
from msgspec.structs import replace

from launchbay.compiler import cubin, fatbin, ptx
from launchbay.compiler.architectures import cubin_runs_on, number, ptx_builds_for
from launchbay.compiler.assembler import artifact_of, assemble, link
from launchbay.compiler.mangling import with_signature
from launchbay.protocol.signatures import Artifact


def build_binary(binary: bytes, arch: str) -> Artifact:
    """Only mangled names give parameter types, so a request means the same whichever entry of a fatbin is used."""
    if binary.startswith(cubin.MAGIC):
        artifact = _from_cubin(binary, arch, None)
    elif binary.startswith(fatbin.MAGIC):
        artifact = _from_fatbin(fatbin.entries(binary), arch)
    else:
        raise cubin.bad_binary('is neither a cubin nor a fatbin (PTX text goes in "ptx")')
    return replace(artifact, kernels=tuple(map(with_signature, artifact.kernels)))


def _from_fatbin(entries: list[fatbin.Entry], arch: str) -> Artifact:
    machine_code = _best([entry for entry in entries if not entry.is_ptx], arch, cubin_runs_on)
    portable = _best([entry for entry in entries if entry.is_ptx], arch, ptx_builds_for)
    text = ptx.clean(portable.content().decode(errors="replace")) if portable else None
    if machine_code and (
        cubin_runs_on(machine_code.arch, arch) or not portable or not ptx_builds_for(portable.arch, arch)
    ):
        return _from_cubin(machine_code.content(), arch, text)
    if text is None:
        raise cubin.bad_binary("is a fatbin with no cubin and no PTX in it (link-time code from -dlto cannot be used)")
    return assemble(text, arch)


def _best(entries: list[fatbin.Entry], arch: str, suits: Callable[[str, str], bool]) -> fatbin.Entry | None:
    """The latest entry that suits `arch`, or else the earliest of all."""
    entries = sorted(entries, key=lambda entry: (number(entry.arch), entry.arch.endswith("a"), entry.arch))
    suited = [entry for entry in entries if suits(entry.arch, arch)]
    return suited[-1] if suited else next(iter(entries), None)


def _from_cubin(image: bytes, arch: str, text: str | None) -> Artifact:
    info = cubin.inspect_cubin(image)
    if info.relocatable:
        image, _ = link(image, nvjitlink.InputType.CUBIN, info.arch)
        info = cubin.inspect_cubin(image)
    # PTX for another architecture may come from other branches of the source.
    same_code = text is not None and number(ptx.header(text).target) == number(info.arch)
    artifact = artifact_of(info, image if cubin_runs_on(info.arch, arch) else None, text if same_code else None)
    return replace(artifact, ptx=text)
