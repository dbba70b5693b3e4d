"""Builds a source's device code with NVRTC. One run is the rule; a failed one may show what else to leave out."""

import re
from collections import defaultdict
from pathlib import Path

from launchbay.compiler import diagnostics, nvrtc, toolkit
from launchbay.compiler.options import DEFAULT_DEVICE
from launchbay.compiler.source.base_build import NAME_MAP, SourceBuild
from launchbay.compiler.source.explanations import (
    ONLY_DECLARED,
    UNANNOTATED,
    UNDEFINED_FUNCTION,
    Explainer,
    with_way_out,
)
from launchbay.compiler.source.headers import libraries, precompiled, standins
from launchbay.compiler.source.interface import signatures
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.text import WORD, words
from launchbay.compiler.source.rewriting.attributes import Attributes
from launchbay.compiler.source.rewriting.pruning import Pruning
from launchbay.compiler.source.rewriting.translation import Translation
from launchbay.protocol.code import Code
from launchbay.protocol.results import Diagnostic

_MAX_RUNS = 16
_NO_IMPLIED_ZEROS = "--diag-error=20044"  # NVRTC takes a constant that is only declared for a zero
_NO_IGNORED_ATTRIBUTES = "--diag-error=1835,1866"
_ERROR_LIMIT = "limit reached"
_BAD_EXPRESSION = re.compile(r'Input name expression was: "(.*)"')
_UNDEFINED = re.compile(
    r'(?:identifier|name) "(\w+)" is undefined|"(\w+)[\w:]*" has no member|must be a class or namespace name'
)
_FINAL = re.compile(f"{UNANNOTATED}|static assertion failed|#error directive|open source file")


class NvrtcBuild(SourceBuild):
    def __init__(self, code: Code, arch: str, wanted: list[str], scratch: Path | None) -> None:
        super().__init__(code, arch, wanted, scratch)
        roots = [
            WORD.sub(lambda word: "" if word[0] in self.parsed.kernel_names else word[0], one) for one in self.instances
        ]
        self._pruning = Pruning(self.parsed, roots, default_device=DEFAULT_DEVICE in self.flags)
        self._translation = Translation(self.parsed, self._pruning, standard=20 if "--std=c++20" in self.flags else 17)
        self.words = self._pruning.words
        self._fixed = ["--no-cache", "--device-int128", _NO_IMPLIED_ZEROS]
        self._fixed += [f"--include-path={folder}" for folder in toolkit.include_dirs()]
        if any(map(Attributes(self.parsed.macros).are_appended_by_a_macro, self.parsed.files)):
            self._fixed.append(_NO_IGNORED_ATTRIBUTES)
        if any(name.startswith(libraries.CUTLASS) for name in self.parsed.unsent):
            self._fixed.append(DEFAULT_DEVICE)  # many of its constexpr functions have no execution space
        self._causes: dict[Declaration, list[Diagnostic]] = defaultdict(list)

    def run(self) -> nvrtc.CompilerOutput:
        for runs_left in reversed(range(_MAX_RUNS)):
            output = self._compile(debug=self._debug)
            log = diagnostics.tidied(output.log.replace(standins.PREFIX, ""), self.files, self._is_local)
            found = diagnostics.parse(log, self.files)
            if output.image:
                return output._replace(log=log)
            if not runs_left or not self._repair([one for one in found if one.severity == "error"], output.log):
                break
        if diagnostics.ASSEMBLER_MESSAGE.search(log):
            ptx = self._compile(debug=self._debug, assemble=False).ptx
            log = diagnostics.with_source_lines(log, ptx, self.files)
        own = [one for one in diagnostics.parse(log, self.files) if one.file != NAME_MAP]
        explainer = Explainer(self.parsed, output.log)
        failure = diagnostics.failure(explainer.explain(own, self._causes), log)
        raise with_way_out(failure)

    def _compile(self, *, debug: bool, assemble: bool = True, bodies: bool = True) -> nvrtc.CompilerOutput:
        unit = self._translation.unit({} if bodies else signatures.without_kernel_bodies(self.parsed))
        target = self._arch if assemble else self._arch.replace("sm", "compute")
        flags = [f"--gpu-architecture={target}", *self._fixed, *self._common_flags(debug=debug), *unit.flags]
        job = nvrtc.NvrtcInput(unit.source, unit.headers, list(dict.fromkeys(flags)), self._expressions())
        return precompiled.run(job, unit.leading, None if self.parsed.computes_includes else self._scratch)

    def _is_local(self, file: str, line: int) -> bool:
        return any(found.span.function for found in self._pruning.compiled_at(file, line))

    def _repair(self, errors: list[Diagnostic], log: str) -> bool:
        """Changes what the next run is given. False if no safe change is left."""
        missed = _undefined_names(errors)
        if missed and self._translation.widen(missed):
            return True
        errors = [error for error in errors if error.file != NAME_MAP]
        if not errors:
            return self._refuse_expressions(log)
        if _ERROR_LIMIT not in log and self._relax(errors):
            return True
        blamed: dict[Declaration, list[Diagnostic]] = defaultdict(list)
        marked = diagnostics.marked_words(log)
        for error in errors:
            if not _FINAL.search(error.message) and not UNDEFINED_FUNCTION.search(error.message):
                on_line = self._pruning.compiled_at(error.file, error.line)
                word = marked.get((error.file or "", error.line or 0))
                for declaration in [found for found in on_line if word in words(found.code)] or on_line:
                    blamed[declaration].append(error)
        given_up = [found for found in blamed if self._pruning.give_up(found)]
        for declaration in given_up:
            self._causes[declaration] += blamed[declaration]
        return bool(given_up)

    def _relax(self, errors: list[Diagnostic]) -> bool:
        """Switches off a check once all that it objects to is harmless."""
        if DEFAULT_DEVICE not in self._fixed and all(UNANNOTATED in error.message for error in errors):
            # These are methods of local classes, or come from macros. No host variable is left for the flag to adopt.
            self._fixed.append(DEFAULT_DEVICE)
            return True
        harmless = (
            ONLY_DECLARED in one.message and self._pruning.is_device_variable_at(one.file, one.line) for one in errors
        )
        if _NO_IMPLIED_ZEROS in self._fixed and all(harmless):
            self._fixed.remove(_NO_IMPLIED_ZEROS)  # nvcc too defines these, and a launch can set them
            return True
        return False

    def _refuse_expressions(self, log: str) -> bool:
        reasons = {}
        reason = ""
        for error in diagnostics.parse(log.replace(standins.PREFIX, ""), [NAME_MAP]):
            if refused := _BAD_EXPRESSION.search(error.message):
                reasons[refused[1]], reason = reason, ""
            elif error.severity == "error":
                reason = reason or error.message
        # The log may not say which are at fault.
        return self._refuse(reasons) or self._refuse(dict.fromkeys(self._expressions(), reason))


def _undefined_names(errors: list[Diagnostic]) -> set[str]:
    """Has "" for an error that misses a name without saying which."""
    return {match[1] or match[2] or "" for error in errors if (match := _UNDEFINED.search(error.message))}
