"""Builds a source as it is with nvcc. Only its #include lines are changed, to find the headers that were sent."""

import re
from collections import defaultdict
from pathlib import Path

from launchbay.compiler import diagnostics, nvcc, nvrtc
from launchbay.compiler.scratch import temporary_folder
from launchbay.compiler.source.base_build import NAME_MAP, SourceBuild
from launchbay.compiler.source.explanations import Explainer
from launchbay.compiler.source.headers.standins import PREFIX
from launchbay.compiler.source.interface import signatures
from launchbay.compiler.source.parsing.text import Edit, Text, words
from launchbay.compiler.source.rewriting.translation import TYPE_PROBE
from launchbay.protocol.code import SOURCE_FILE, Code
from launchbay.protocol.errors import Unavailable

# nvcc has no name expressions. So each gets a kernel that stores the address, and the symbol is read from its PTX.
_PROBE = f"{PREFIX}probe_"
_PROBE_ENTRY = re.compile(
    rf"^(?:\.\w+ )?\.entry (?:{_PROBE}(\d+)|_Z\d+{TYPE_PROBE}I\w+)\s*\([^()]*\)\s*(?:;|\{{.*?^\}})\n",
    re.MULTILINE | re.DOTALL,
)
_PROBE_COMMENT = re.compile(rf"\t// \.\w+\t\w*{PREFIX}.*\n")
_ADDRESS = re.compile(r"(mov\.[ub]64\s+%\w+, )([A-Za-z_$][\w$]*)")
_MAY_ANNOTATE_LAMBDA = re.compile(r"\][\s\\]*[A-Za-z_]|extended[-_]lambda", re.IGNORECASE)
_PLAIN_PATH = re.compile(r"(?!launchbay-)(?:\w[\w+-]*/){0,16}[\w+-]+\.[\w.+-]+", re.ASCII)


class NvccBuild(SourceBuild):
    def __init__(self, code: Code, arch: str, wanted: list[str], scratch: Path | None) -> None:
        super().__init__(code, arch, wanted, scratch)
        text = " ".join([*(file.masked for file in self.parsed.files), *self.parsed.defines.values()])
        self.words = words(text)
        # This option makes nvcc read much of the standard library, which adds half to a small build.
        self._lambda_flags = (
            ["--extended-lambda"] if _MAY_ANNOTATE_LAMBDA.search(" ".join([text, *code.options])) else []
        )

    def run(self) -> nvrtc.CompilerOutput:
        while True:
            expressions = self._expressions()
            output = self._compile(debug=self._debug)
            log = diagnostics.with_source_lines(output.log.replace(PREFIX, ""), output.ptx, self.files)
            log = diagnostics.tidied(log, self.files, lambda file, line: True)
            if output.image:
                return output._replace(log=log)
            found = diagnostics.parse(log, self.files)
            errors = [one for one in found if one.severity == "error"]
            numbered = dict(enumerate(expressions, 1))
            reasons = {numbered[one.line]: one.message for one in reversed(errors) if one.line in numbered}
            if any(one.file != NAME_MAP for one in errors) or not self._refuse(reasons):
                own = [one for one in found if one.file != NAME_MAP]
                raise diagnostics.failure(Explainer(self.parsed, log, nvrtc=False).explain(own, {}), log)

    def _compile(self, *, debug: bool, bodies: bool = True) -> nvrtc.CompilerOutput:
        if self._scratch is None:
            raise Unavailable("nvcc needs room in the server's temporary folder, and there is none.")
        flags = [f"--gpu-architecture={self._arch}", *self._common_flags(debug=debug), *self._lambda_flags]
        expressions = self._expressions()
        with temporary_folder(self._scratch) as folder:
            ptx, log = nvcc.write_ptx(folder, self._texts(expressions, bodies=bodies), flags)
            if not ptx:
                return nvrtc.CompilerOutput(log)
            ptx, symbols = _without_probes(ptx, expressions, debug=debug)
            image, more = nvcc.assemble(folder, ptx, flags)
        return nvrtc.CompilerOutput(log + more, ptx, image, symbols)

    def _texts(self, expressions: list[str], *, bodies: bool) -> dict[str, str]:
        """By file name. A header's own name never becomes a path, unless a macro names it and it is a plain one."""
        parsed = self.parsed
        paths = {name: f"launchbay-sent/{number}.h" for number, name in enumerate(parsed.headers)}
        edits: dict[Text, list[Edit]] = defaultdict(list, {} if bodies else signatures.without_kernel_bodies(parsed))
        for include in parsed.includes:
            if include.sent is not None:
                text = "1" if include.test else f'#include "{paths[include.sent]}"'
                edits[include.file].append(Edit(include.start, include.end, text))
        edited = {file: f'#line 1 "{file.name}"\n{file.edited(edits[file])}' for file in parsed.files}
        texts = {paths[name]: edited[file] for name, file in parsed.headers.items()}
        if parsed.computes_includes:
            plain = (name for name in paths if len(name) < 256 and _PLAIN_PATH.fullmatch(name))
            texts |= {name: f'#include "{paths[name]}"\n' for name in plain}
        texts[SOURCE_FILE] = edited[parsed.main] + _probes(expressions)
        texts[nvcc.MACROS_FILE] = "".join(f"#define {name} {value}\n" for name, value in parsed.defines.items())
        return texts


def _probes(expressions: list[str]) -> str:
    """Line N is about expression N."""
    if not expressions:
        return ""
    lines = ["", f"template <class> __global__ void {TYPE_PROBE}() {{}}", f'#line 1 "{NAME_MAP}"']
    for number, expression in enumerate(expressions):
        kernel = f'extern "C" __global__ void {_PROBE}{number}(void** {PREFIX}) {{ *{PREFIX} = (void*){expression}; }}'
        lines.append(kernel)
    return "\n".join(lines) + "\n"


def _without_probes(ptx: str, expressions: list[str], *, debug: bool) -> tuple[str, dict[str, str]]:
    """The PTX, and the symbols by expression. Debugging information refers to the probes, so there they stay."""
    symbols = {}

    def emptied(entry: re.Match[str]) -> str:
        if entry[1] and int(entry[1]) < len(expressions) and (address := _ADDRESS.search(entry[0])):
            symbols[expressions[int(entry[1])]] = address[2]
        return _ADDRESS.sub(r"\g<1>0", entry[0]) if debug else ""

    return _PROBE_COMMENT.sub("", _PROBE_ENTRY.sub(emptied, ptx)), symbols
