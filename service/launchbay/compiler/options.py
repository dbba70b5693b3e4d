"""The allow-list of compiler options, in nvcc's and NVRTC's spellings, and checks of a request's other code fields."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.protocol.code import BUILD_FIELDS, Code
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.wording import brief, nearest

MAX_ENTRIES = 4096
DEFAULT_DEVICE = "--device-as-default-execution-space"
_MAX_TEXT = 4096


class _Option(NamedTuple):
    nvrtc: str | None  # None where NVRTC has no use for it
    value: str | None = None  # a pattern, for an option that takes a value
    example: str = ""


_PTXAS = (
    r"-v|--verbose|-O[0-3]|--opt-level=[0-3]|(-dlcm|--def-load-cache)=(ca|cg|cs|lu|cv)"
    r"|(-dscm|--def-store-cache)=(wb|cg|cs|wt)|--?warn-(on-)?(spills|lmem-usage|local-memory-usage|double-usage)"
    r"|--?allow-expensive-optimizations=(true|false)|--?register-usage-level=(\d|10)"
)
_SPELLINGS = {
    "use_fast_math use-fast-math": _Option("--use_fast_math"),
    **{name: _Option(f"--{name}", "true|false", "true") for name in ("ftz", "fmad", "prec-div", "prec-sqrt")},
    "std": _Option("--std", r"c\+\+(11|14|17|20)", "c++17"),
    "maxrregcount": _Option("--maxrregcount", r"[1-9]\d{0,2}", "64"),
    "G device-debug": _Option("--device-debug"),
    "dopt": _Option("--dopt", "on", "on"),
    "restrict": _Option("--restrict"),
    "extra-device-vectorization": _Option("--extra-device-vectorization"),
    "default-device device-as-default-execution-space": _Option(DEFAULT_DEVICE),
    "w disable-warnings": _Option("--disable-warnings"),
    "diag-suppress": _Option("--diag-suppress", r"\d{1,5}(,\d{1,5})*", "177"),
    "Xptxas ptxas-options": _Option("--ptxas-options", f"({_PTXAS})(,({_PTXAS}))*", "-O3"),
    "D define-macro": _Option("-D", ".+", "TILE=16"),
    "U undefine-macro": _Option("-U", r"[A-Za-z_]\w*", "TILE"),
    # These are always in effect, or concern only host code.
    "O optimize": _Option(None, "[0-3]", "3"),
    "lineinfo generate-line-info g debug m64 device-int128 Wall Wextra Wno-deprecated-gpu-targets": _Option(None),
    "expt-relaxed-constexpr extended-lambda expt-extended-lambda": _Option(None),
}
_OPTIONS = {name: option for names, option in _SPELLINGS.items() for name in names.split()}
_REPEATABLE = ("--diag-suppress", "--ptxas-options")
_OTHER_FIELDS = {"arch|gpu-architecture|gencode|generate-code|code": "arch", "I.*|include.*|pre-include": "headers"}

_WORD = re.compile(r"-([DUO])=?\s*(.+)|--?([\w-]+)(?:[= ]\s*(.*))?", re.DOTALL)
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?", re.ASCII)
_BREAKS_LINE = re.compile(r"[\0\r\n]|\\\s*$|/\*")
_HEADER_NAME = re.compile(r'[^\0-\x1f"<>]+')
_ARCH = re.compile(r"sm_[1-9]\d{1,2}[af]?", re.ASCII)


class ParsedOptions(NamedTuple):
    flags: list[str]  # in the spelling that NVRTC and nvcc share
    macros: dict[str, str]  # `defines`, after any -D and -U


def check(code: Code) -> None:
    """Raises InvalidRequest for any field that no compiler should be given."""
    if code.arch is not None and not _ARCH.fullmatch(code.arch):
        raise InvalidRequest(f'"arch" is {brief(code.arch)}. Name an architecture such as "sm_80" or "sm_90a".')
    for field in BUILD_FIELDS:
        if isinstance(entries := getattr(code, field), dict | tuple) and (count := len(entries)) > MAX_ENTRIES:
            raise InvalidRequest(f'"{field}" has {count} entries, and the limit is {MAX_ENTRIES}. Send fewer.')
    for name in code.headers:
        if len(name) > _MAX_TEXT or not _HEADER_NAME.fullmatch(name):
            raise InvalidRequest(
                f'"headers" has the name {brief(name)}. Use the path that #include gives, such as "lib/util.cuh".'
            )
    for name in code.kernels:
        if not is_one_line(name):
            raise InvalidRequest(f'"kernels" has {brief(name)}. Name an instance such as "reduce<float, 256>".')
    flags = translate(code).flags
    if code.compiler == "nvcc" and code.source is None:
        raise InvalidRequest('"compiler" is for "source" alone. Leave it out.', fields=["compiler"])
    if code.compiler == "nvcc" and DEFAULT_DEVICE in flags:
        raise InvalidRequest('nvcc has no -default-device. Leave it out of "options".', fields=["options"])


def is_one_line(text: str) -> bool:
    """Whether the text can stand in a preprocessor directive without running on into the next line."""
    return len(text) <= _MAX_TEXT and not _BREAKS_LINE.search(text)


def translate(code: Code) -> ParsedOptions:
    flags: dict[str, str] = {}
    macros = dict(_macro(name, value, "defines") for name, value in code.defines.items())
    for flag, value in _parse(code.options):
        if flag == "-D":
            name, equals, text = value.partition("=")
            name, text = _macro(name, text if equals else "1", "options")
            if code.defines.get(name, text) != text:
                raise InvalidRequest(f'"defines" and "options" give {name} different values. Keep one of them.')
            macros[name] = text
        elif flag == "-U":
            macros.pop(value, None)
        elif flag in _REPEATABLE:
            flags |= {f"{flag}={part}": f"{flag}={part}" for part in value.split(",")}
        else:
            flags[flag] = f"{flag}={value}" if value else flag
    return ParsedOptions(list(flags.values()), macros)


def _macro(name: str, value: str, field: str) -> tuple[str, str]:
    if len(name) > _MAX_TEXT or not _MACRO.fullmatch(name):
        raise InvalidRequest(f'"{field}" defines {brief(name)}, which is no macro name. Use a name such as TILE.')
    if not is_one_line(value):
        raise InvalidRequest(
            f'"{field}" gives {name} the value {brief(value)}. A value is one line of at most {_MAX_TEXT} '
            "characters, with no comment or final backslash. Put longer ones in the source."
        )
    return name, value


def _parse(options: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    words = iter(options)
    for word in words:
        match = _WORD.fullmatch(word.strip()) if len(word) <= _MAX_TEXT else None
        name, value = (match[1] or match[3], match[2] or match[4]) if match else (word[:100], None)
        if not match or name not in _OPTIONS:
            raise InvalidRequest(f'"options" has {brief(word)}, which is not allowed. {_advice(name.lstrip("-"))}')
        option = _OPTIONS[name]
        if option.value and value is None:
            value = next(words, "")
        if len(value or "") > _MAX_TEXT or not re.fullmatch(option.value or "", value or "", re.DOTALL):
            mend = f"Write it like -{name}={option.example}." if option.value else "Send one option in each entry."
            raise InvalidRequest(f'"options" gives -{name} the value {brief(value)}, which is not allowed. {mend}')
        if option.nvrtc:
            yield option.nvrtc, value or ""


def _advice(name: str) -> str:
    for pattern, field in _OTHER_FIELDS.items():
        if re.fullmatch(pattern, name):
            return f'Use the field "{field}" instead.'
    if found := nearest(name, _OPTIONS):
        return f"Did you mean -{found}?"
    return "Options include --use_fast_math, -ftz, -fmad, -prec-div, -prec-sqrt, -std, -maxrregcount, -O3 and -D."
