"""Finds a module's kernels and variables by the names that people give them."""

import re
from collections.abc import Sequence

from launchbay.compiler import mangling
from launchbay.protocol.errors import UnknownKernel
from launchbay.protocol.signatures import Artifact, KernelSignature, VariableSignature
from launchbay.protocol.wording import nearest

_MAX_NAME = 4096
_LISTED = 8
_TOKEN = re.compile(r"\w+|\S")
_LITERAL_SUFFIX = re.compile(r"\b(\d+)[uUlL]+\b")
_IGNORED_IN_TYPES = frozenset(("__restrict__", "__restrict", "restrict", "const", "volatile", "struct"))
_SYNONYMS = {"half": "__half", "nv_bfloat16": "__nv_bfloat16", "size_t": "unsigned long", "uint": "unsigned"}


def is_instance(name: str | None) -> bool:
    """Whether a launch's kernel name is a template instance, which the compiler must be asked for."""
    return name is not None and "<" in name


def find_kernel(artifact: Artifact, name: str | None) -> KernelSignature:
    """The one kernel that `name` means. None will do where the module has only one."""
    kernels = artifact.kernels
    if name is None:
        matches = list(kernels)
    else:
        symbol = artifact.instances.get(name, name)
        matches = [kernel for kernel in kernels if kernel.symbol == symbol or kernel.name == name]
        if len(matches) != 1 and len(name) <= _MAX_NAME:
            matches = _search(artifact, name)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise unknown_kernel(name, kernels, artifact.templates)
    signatures = [kernel.signature for kernel in matches]
    if name is None:
        detail = f'the module has {len(matches)} kernels: {_listing([k.name for k in matches])}. Set "kernel" to one.'
    else:
        detail = (
            f'"kernel" is {name!r}, which matches {len(matches)} kernels: {_listing(signatures)}. '
            f"Give its full name with the parameter list, or its symbol, such as {matches[0].symbol}."
        )
    raise UnknownKernel(detail, kernels=signatures, fields=["kernel"])


def unknown_kernel(
    name: str | None, kernels: Sequence[KernelSignature], templates: Sequence[str], reason: str = ""
) -> UnknownKernel:
    """The error for a name that matches nothing."""
    names = list(dict.fromkeys(kernel.name for kernel in kernels))
    if name is None:
        detail = "the module has no kernel that is ready to launch."
    else:
        detail = f"no kernel is named {name[:200]!r}{reason and ': ' + reason}."
        if found := nearest(name, names):
            detail += f" Did you mean {found[:200]}?"
    if names:
        detail += f" The module has {_listing(names)}."
    if templates:
        example = next((template for template in templates if name and ends_with(template, name)), templates[0])
        detail += f' To launch a template ({_listing(templates)}), set "kernel" to an instance: "{example}<...>".'
    if not names and not templates:
        detail += " A kernel is a __global__ function, or a PTX .entry."
    return UnknownKernel(detail, kernels=[kernel.signature for kernel in kernels], fields=["kernel"])


def find_variable(artifact: Artifact, name: str) -> VariableSignature | None:
    """The one variable with this plain, qualified or mangled name."""
    matches = [variable for variable in artifact.variables if name in (variable.name, variable.symbol)]
    matches = matches or [variable for variable in artifact.variables if ends_with(variable.name, name)]
    return matches[0] if len(matches) == 1 else None


def _search(artifact: Artifact, name: str) -> list[KernelSignature]:
    """The closest kind of match wins: the full name, then without namespaces, then without template arguments."""
    for asked, symbol in artifact.instances.items():
        if _compact(asked) == _compact(name):
            return [kernel for kernel in artifact.kernels if kernel.symbol == symbol]
    wanted, parameters = mangling.split_parameters(name)
    wanted = _compact(wanted)
    named = [(_compact(kernel.name), kernel) for kernel in artifact.kernels]
    if parameters is not None:
        named = [(known, kernel) for known, kernel in named if _takes(kernel, parameters)]
    return (
        [kernel for known, kernel in named if known == wanted.removeprefix("::")]
        or [kernel for known, kernel in named if ends_with(known, wanted)]
        or [kernel for known, kernel in named if ends_with(known.partition("<")[0], wanted)]
    )


def _takes(kernel: KernelSignature, parameters: str) -> bool:
    """Whether a parameter list, with or without names, is the kernel's."""
    spellings = [param.type.spelling for param in kernel.params]
    names = {param.name for param in kernel.params}
    given = [token for token in _type_tokens(parameters) if token not in names]
    forms = (spellings, mangling.parameter_types(kernel.symbol) or spellings)
    return any(given == _type_tokens(",".join(form)) for form in forms)


def _type_tokens(text: str) -> list[str]:
    text = re.sub(r"\w+", lambda word: _SYNONYMS.get(word[0], word[0]), text).replace("unsigned int", "unsigned")
    tokens = [token for token in _TOKEN.findall(text) if token not in _IGNORED_IN_TYPES]
    return [] if tokens == ["void"] else tokens


def _compact(name: str) -> str:
    return "".join(_LITERAL_SUFFIX.sub(r"\1", name).split())


def ends_with(qualified: str, name: str) -> bool:
    return f"::{qualified}".endswith(f"::{name}")


def base_name(name: str) -> str:
    """Without namespaces, template arguments or parameters."""
    return re.split("[<(]", name)[0].rpartition("::")[2]


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(name[:200] for name in names[:_LISTED])
    return shown if len(names) <= _LISTED else f"{shown} and {len(names) - _LISTED} more"
