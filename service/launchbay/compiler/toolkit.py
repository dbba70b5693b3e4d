"""The installed CUDA compiler and its headers. Nothing here needs a GPU."""

import hashlib
import re
from functools import cache
from importlib.metadata import distributions, version
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc

from launchbay.compiler import architectures
from launchbay.compiler.nvrtc import NvrtcInput, run
from launchbay.protocol.errors import Unsupported

# Each part of the toolkit: a file that it holds, and its folder in the CUDA 12 wheels.
_PARTS = {
    "cudart": ("cuda_runtime.h", "cuda_runtime"),
    "cccl": ("cuda/std/version", "cuda_cccl"),
    "nvcc": ("crt/mma.h", "cuda_nvcc"),
}
_CURAND = ("curand_kernel.h", "curand")
_OLDEST_IN_CUDA_12 = 50
_CUTLASS_PACKAGE = "nvidia-cutlass"
_CUTLASS_FOLDERS = ("cutlass_library/source/include", "cutlass_library/source/tools/util/include")


@cache
def nvrtc_version() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


@cache
def supported_archs() -> list[int]:
    return list(nvrtc.nvrtcGetSupportedArchs()[1])


def require_card(arch: str) -> None:
    """Raises Unsupported, and names the stack to install, if the compiler has no code for a card."""
    if (card := architectures.number(arch)) in (known := supported_archs()):
        return
    if card < known[0]:
        mend = "Install Launchbay with its cuda12 extra." if card >= _OLDEST_IN_CUDA_12 else "The card is too old."
    elif nvrtc_version().startswith("12."):
        mend = "Install Launchbay with its cuda13 extra, in a new environment (`make install CUDA=13`)."
    else:
        mend = "Upgrade the package cuda-toolkit."
    raise Unsupported(f"the card is {arch}, which CUDA {nvrtc_version()} cannot compile for. {mend}")


@cache
def ptx_version() -> str:
    """The newest PTX ISA, which is the one that NVRTC writes."""
    flags = ["--no-cache", "--minimal", f"-arch=compute_{supported_archs()[-1]}"]
    return str(re.findall(r"\.version (\S+)", run(NvrtcInput("", {}, flags)).ptx)[0])


@cache
def include_dirs() -> list[Path]:
    """Every folder that a compile may read. A part of the toolkit that is not installed is left out."""
    found = [_beside_nvrtc(*place) or _anywhere(part) for part, place in _PARTS.items()]
    return list(dict.fromkeys(folder for folder in (*found, *library_dirs()) if folder))


@cache
def library_dirs() -> list[Path]:
    """The headers of cuRAND and CUTLASS, which do not come with a compiler."""
    found = [_beside_nvrtc(*_CURAND)]
    for package in distributions(name=_CUTLASS_PACKAGE):
        found += [Path(str(package.locate_file(folder))).resolve() for folder in _CUTLASS_FOLDERS]
    return [folder for folder in found if folder and folder.is_dir()]


def program_dirs() -> list[str]:
    """Where the programs that were installed with the loaded library would be."""
    root = _library().parents[1]
    return [str(root / "bin"), str(root.parent / "cuda_nvcc/bin")]


@cache
def fingerprint() -> str:
    """Changes whenever the same source might build differently."""
    library = _library().stat()
    cutlass = [package.version for package in distributions(name=_CUTLASS_PACKAGE)]
    facts = (nvrtc_version(), library.st_size, version("tree-sitter-cuda"), cutlass, include_dirs())
    digest = hashlib.sha256(repr(facts).encode())
    for path in sorted(Path(__file__).parent.rglob("*")):
        if path.suffix in (".py", ".h"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _library() -> Path:
    nvrtc_version()  # the bindings choose the library, and pathfinder then reports the loaded one
    return Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path).resolve()


def _beside_nvrtc(header: str, wheel: str) -> Path | None:
    """Headers installed with the loaded library are sure to match it."""
    root = _library().parents[1]
    folders = (root / "include", root / "include/cccl", root.parent / wheel / "include")
    return next((folder for folder in folders if (folder / header).is_file()), None)


def _anywhere(part: str) -> Path | None:
    """Headers from any other installation of the same major version."""
    if not (found := pathfinder.find_nvidia_header_directory(part)):
        return None
    folder = Path(found).resolve()
    for api in (folder / "cuda_runtime_api.h", folder.parent / "cuda_runtime_api.h"):
        if api.is_file() and (number := re.search(rb"#define CUDART_VERSION\s+(\d+)", api.read_bytes())):
            return folder if nvrtc_version().startswith(f"{int(number[1]) // 1000}.") else None
    return folder
