"""From a request's source to an artifact, with either compiler."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from launchbay.compiler import diagnostics, naming
from launchbay.compiler.assembler import artifact_of
from launchbay.compiler.cubin import inspect_cubin
from launchbay.compiler.source.interface import signatures
from launchbay.compiler.source.interface.launch_sites import find_sites
from launchbay.compiler.source.nvcc_build import NvccBuild
from launchbay.compiler.source.nvrtc_build import NvrtcBuild
from launchbay.protocol.code import Code
from launchbay.protocol.signatures import Artifact

_CUTLASS_CONSTANT = re.compile(r"_ZN(\d+_INTERNAL_\w+?)?(4cute|7cutlass)")


def build_source(
    code: Code, arch: str, instances: Sequence[str], scratch: Path | None, pointees: bool = False
) -> Artifact:
    """Raises CompileError, or UnknownKernel for an instance that names no kernel.

    `instances` are wanted beside `code.kernels`. `scratch` is a folder of the API key's own, for temporary files.
    """
    wanted = list(dict.fromkeys([*code.kernels, *instances]))
    build = (NvccBuild if code.compiler == "nvcc" else NvrtcBuild)(code, arch, wanted, scratch)
    output = build.run()
    found = diagnostics.parse(output.log, build.files)
    described = signatures.SignatureReader(build.parsed, build.words, output, build.probes)
    info = inspect_cubin(output.image)
    plain = artifact_of(info, output.image, output.ptx)
    kernels, variables = described.describe(plain, build.debug_image, pointees)
    artifact = replace(
        plain,
        arch=arch,
        options=tuple(build.flags),
        log=diagnostics.shortened_log(output.log),
        diagnostics=tuple(found[: diagnostics.MAX_DIAGNOSTICS]),
        kernels=tuple(kernels),
        templates=tuple(signatures.templates(build.parsed)),
        variables=tuple(variables),
        stateful=bool(variables) or not all(map(_CUTLASS_CONSTANT.match, info.state)),
        instances={name: output.symbols.get(probe.symbol, "") for name, probe in build.instances.items()},
        sites=find_sites(build.parsed),
    )
    symbols = {kernel.symbol for kernel in kernels}
    for name in wanted:
        if name not in artifact.instances:
            naming.find_kernel(artifact, name)
        elif artifact.instances[name] not in symbols:
            raise naming.unknown_kernel(name, kernels, artifact.templates, build.refusal(name))
    return artifact
