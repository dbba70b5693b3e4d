"""From a request's source to an artifact. One NVRTC run is the rule; a failed one may show what else to leave out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from launchbay.compiler import diagnostics, naming, nvrtc, options, toolkit
from launchbay.compiler.assembler import artifact_of
from launchbay.compiler.cubin import inspect_cubin
from launchbay.compiler.source.explanations import ONLY_DECLARED, UNANNOTATED, UNDEFINED_FUNCTION, Explainer
from launchbay.compiler.source.headers import precompiled, standins
from launchbay.compiler.source.interface import signatures
from launchbay.compiler.source.interface.launch_sites import find_sites
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import words
from launchbay.compiler.source.rewriting.attributes import Attributes
from launchbay.compiler.source.rewriting.pruning import Pruning
from launchbay.compiler.source.rewriting.translation import Translation
from launchbay.protocol.code import Code
from launchbay.protocol.results import Diagnostic
from launchbay.protocol.signatures import Artifact

_MAX_RUNS = 16
_DEFAULT_DEVICE, _DEBUG = "--device-as-default-execution-space", "--device-debug"
_NO_IMPLIED_ZEROS = "--diag-error=20044"  # NVRTC takes a constant that is only declared for a zero
_NO_IGNORED_ATTRIBUTES = "--diag-error=1835,1866"
_ERROR_LIMIT = "limit reached"
_NAME_MAP = "__nv_name_map"
_BAD_EXPRESSION = re.compile(r'Input name expression was: "(.*)"')
_UNDEFINED = re.compile(
    r'(?:identifier|name) "(\w+)" is undefined|"(\w+)[\w:]*" has no member|must be a class or namespace name'
)
_FINAL = re.compile(f"{UNANNOTATED}|static assertion failed|#error directive|open source file")


def build_source(
    code: Code, arch: str, instances: Sequence[str], scratch: Path | None, pointees: bool = False
) -> Artifact:
    """Raises CompileError, or UnknownKernel for an instance that names no kernel.

    `instances` are wanted beside `code.kernels`. `scratch` is a folder of the API key's own, for precompiled headers.
    """
    wanted = list(dict.fromkeys([*code.kernels, *instances]))
    build = _Build(code, arch, wanted, scratch)
    output, found = build.run()
    described = signatures.SignatureReader(build.parsed, build.pruning, output, build.probes)
    plain = artifact_of(inspect_cubin(output.image), output.image, output.ptx)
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


class _Build:
    def __init__(self, code: Code, arch: str, wanted: list[str], scratch: Path | None) -> None:
        self.flags, macros = options.translate(code)
        self._arch = arch
        self._scratch = scratch
        self._fixed = ["--no-cache", "--device-int128", _NO_IMPLIED_ZEROS]
        self._fixed += [f"--include-path={folder}" for folder in toolkit.include_dirs()]
        self.parsed = ParsedSource(code.source or "", code.headers, macros)
        if any(map(Attributes(self.parsed.macros).are_appended_by_a_macro, self.parsed.files)):
            self._fixed.append(_NO_IGNORED_ATTRIBUTES)
        names = [name for name in wanted if naming.is_instance(name) and options.is_one_line(name)]
        self.instances = {name: signatures.instance_probe(self.parsed, name) for name in names}
        self.probes = [*self.instances.values(), *signatures.probes(self.parsed)]
        roots = words(" ".join(names)) - self.parsed.kernel_names
        self.pruning = Pruning(self.parsed, roots, default_device=_DEFAULT_DEVICE in self.flags)
        self._translation = Translation(self.parsed, self.pruning)
        self._files = {file.name for file in self.parsed.files}
        self._refused: dict[str, str] = {}  # why, by name expression without its spaces
        self._causes: dict[Declaration, list[Diagnostic]] = defaultdict(list)

    def run(self) -> tuple[nvrtc.CompilerOutput, list[Diagnostic]]:
        for runs_left in reversed(range(_MAX_RUNS)):
            output = self._compile(debug=_DEBUG in self.flags)
            log = diagnostics.tidied(output.log.replace(standins.PREFIX, ""), self._files, self._is_local)
            found = diagnostics.parse(log, self._files)
            if output.image:
                return output._replace(log=log), found
            if not runs_left or not self._repair([one for one in found if one.severity == "error"], output.log):
                break
        if diagnostics.ASSEMBLER_MESSAGE.search(log):
            ptx = self._compile(debug=_DEBUG in self.flags, assemble=False).ptx
            log = diagnostics.with_source_lines(log, ptx, self._files)
        own = [one for one in diagnostics.parse(log, self._files) if one.file != _NAME_MAP]
        raise diagnostics.failure(Explainer(self.parsed, output.log).explain(own, self._causes), log)

    def debug_image(self) -> bytes:
        return self._compile(debug=True).image

    def refusal(self, instance: str) -> str:
        return self._refused.get(_compact(self.instances[instance].symbol), "")

    def _compile(self, *, debug: bool, assemble: bool = True) -> nvrtc.CompilerOutput:
        unit = self._translation.unit()
        target = self._arch if assemble else self._arch.replace("sm", "compute")
        flags = [
            f"--gpu-architecture={target}",
            *self._fixed,
            *self.flags,
            *unit.flags,
            _DEBUG if debug else "--generate-line-info",
        ]
        expressions = [name for probe in self.probes for name in probe if _compact(name) not in self._refused]
        job = nvrtc.NvrtcInput(unit.source, unit.headers, list(dict.fromkeys(flags)), list(dict.fromkeys(expressions)))
        return precompiled.run(job, unit.leading, None if self.parsed.computes_includes else self._scratch)

    def _is_local(self, file: str, line: int) -> bool:
        return any(found.span.function for found in self.pruning.compiled_at(file, line))

    def _repair(self, errors: list[Diagnostic], log: str) -> bool:
        """Changes what the next run is given. False if no safe change is left."""
        missed = _undefined_names(errors)
        if missed and self._translation.widen(missed):
            return True
        errors = [error for error in errors if error.file != _NAME_MAP]
        if not errors:
            return self._refuse_expressions(log)
        if _ERROR_LIMIT not in log and self._relax(errors):
            return True
        blamed: dict[Declaration, list[Diagnostic]] = defaultdict(list)
        for error in errors:
            if not _FINAL.search(error.message) and not UNDEFINED_FUNCTION.search(error.message):
                for declaration in self.pruning.compiled_at(error.file, error.line):
                    blamed[declaration].append(error)
        given_up = [found for found, own in blamed.items() if self.pruning.give_up(found, _undefined_names(own))]
        for declaration in given_up:
            self._causes[declaration] += blamed[declaration]
        return bool(given_up)

    def _relax(self, errors: list[Diagnostic]) -> bool:
        """Switches off a check once all that it objects to is harmless."""
        if _DEFAULT_DEVICE not in self._fixed and all(UNANNOTATED in error.message for error in errors):
            # These are methods of local classes, or come from macros. No host variable is left for the flag to adopt.
            self._fixed.append(_DEFAULT_DEVICE)
            return True
        harmless = (
            ONLY_DECLARED in one.message and self.pruning.is_device_variable_at(one.file, one.line) for one in errors
        )
        if _NO_IMPLIED_ZEROS in self._fixed and all(harmless):
            self._fixed.remove(_NO_IMPLIED_ZEROS)  # nvcc too defines these, and a launch can set them
            return True
        return False

    def _refuse_expressions(self, log: str) -> bool:
        count = len(self._refused)
        reason = ""
        for error in diagnostics.parse(log.replace(standins.PREFIX, ""), [_NAME_MAP]):
            if refused := _BAD_EXPRESSION.search(error.message):
                self._refused[_compact(refused[1])], reason = reason, ""
            elif error.severity == "error":
                reason = reason or error.message
        if len(self._refused) == count:  # the log does not say which are at fault
            self._refused |= {_compact(name): reason for probe in self.probes for name in probe}
        return len(self._refused) > count


def _undefined_names(errors: list[Diagnostic]) -> set[str]:
    """Has "" for an error that misses a name without saying which."""
    return {match[1] or match[2] or "" for error in errors if (match := _UNDEFINED.search(error.message))}


def _compact(expression: str) -> str:
    return "".join(expression.replace(standins.PREFIX, "").split())
