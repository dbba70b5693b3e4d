"""What is known of the headers that programs include but do not send."""

import errno
import re
from functools import cache

from launchbay.compiler import toolkit

_C = "assert ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdbool stddef"
_C += " stdint stdio stdlib string tgmath time uchar wchar wctype"
_CPP = """algorithm any array atomic barrier bit bitset charconv chrono codecvt compare complex concepts
condition_variable deque exception execution filesystem format forward_list fstream functional future initializer_list
iomanip ios iosfwd iostream istream iterator latch limits list locale map memory memory_resource mutex new numbers
numeric optional ostream queue random ranges ratio regex scoped_allocator semaphore set shared_mutex source_location
span sstream stack stdexcept stop_token streambuf string string_view system_error thread tuple type_traits typeindex
typeinfo unordered_map unordered_set utility valarray variant vector version"""
_POSIX = """aio alloca argp byteswap complex cxxabi dirent dlfcn endian err error execinfo fcntl features fnmatch getopt
glob grp ifaddrs libgen malloc memory netdb omp poll pthread pwd regex sched semaphore spawn stdatomic strings sysexits
syslog termios unistd values wordexp bits/stdc++ arpa/inet netinet/in netinet/tcp"""
_STANDARD = frozenset(
    [*_CPP.split(), *(f"c{name}" for name in _C.split()), *(f"{name}.h" for name in f"{_C} {_POSIX}".split())]
)

# Host libraries: a pattern for their headers, and one for the macros that those define.
_HOST_LIBRARIES = {
    r"(torch|ATen|c10|THC|TH)/.*": r"(TORCH|AT|ATEN|C10|CAFFE2)_.*",
    r"(pybind11|nanobind|numpy)/.*|Python\.h": r"(PYBIND11|PY|NPY|NB)_.*",
    r"cublas(_v2|_api|Lt|Xt)?\.h": r"CUBLAS_.*",
    r"cudnn\w*\.h": r"CUDNN_.*",
    r"(cufft|cusparse|cusolver|cutensor|cupti|cufile|cudla)\w*\.h|curand(_mtgp32_host)?\.h": r"CU[A-Z]+_VER.*",
    r"(nccl|nvml|nvrtc|nvJitLink|nvjpeg|npp\w*|nvToolsExt\w*|nvsci\w+)\.h|nvtx3/.*": r"(NCCL|NVML|NVTX|NPP)_.*",
    r"(cuda_(profiler_api|occupancy|\w+_interop)|cuda(Profiler|GL|EGL|VDPAU)|driver_functions)\.h": "",
    r"mpi\.h": r"(MPI|OMPI|MPICH)_.*",
    r"(GL|GLFW|GLUT|OpenGL|EGL|GLES\d|glad|X11|SDL2?|vulkan)/.*|(gl|glut|glew|SDL)\.h": r"(GL|GLEW|GLUT|SDL|VK)_.*",
    r"opencv2?/.*": r"CV_.*",
    r"(gtest|gmock|gflags|glog|catch2|benchmark|fmt|spdlog|nlohmann|boost|tbb)/.*": r"(BOOST|FMT|TBB|GTEST)_.*",
    r"(cblas|lapacke|mkl|fftw3|hdf5|zlib|png|jpeglib|numa|stb_image\w*|[a-z]*mmintrin|x86intrin|arm_neon)\.h": "",
    r"(?i:windows|winsock2|conio|direct|io|process|tchar|intrin|crtdbg|d3d\w+|dxgi\w*|wrl)\.h": "",
    r"helper_(cuda|cuda_drvapi|functions|timer|string|image|gl)\.h": "",
    r"cub/device/.*|cub/util_allocator\.cuh|cutlass/(util/.*|cluster_launch\.hpp)": "",
    r"thrust/(?!(functional|pair|tuple|swap|version)\.h).*": "",
}
_HOST_HEADERS = [(re.compile(headers), macros) for headers, macros in _HOST_LIBRARIES.items()]
TORCH = ("torch/", "ATen/", "c10/", "THC/")
SYSTEM_FOLDERS = ("sys/", "linux/", "asm/", "bits/", "experimental/", "ext/", "tr1/")
CUTLASS = ("cute/", "cutlass/")

# The standard library's macros that have no stand-in: those that nvcc always defines, and then others by header.
_IMPLICIT_MACROS = (
    r"_*GLIBC(XX)?_\w+|__GLIBC__|_POSIX_(?!C_SOURCE|SOURCE)\w+|"
    r"(BOOL|[SU]?CHAR|U?(SHRT|INT|L?LONG))_WIDTH|U?LONG_LONG_M(IN|AX)|(LONG|WORD)_BIT|HUGE_VAL(L|_F\d+X?)|SNAN[FL]?"
    r"|M_(E|PI(_\d)?|\d_(SQRT)?PI|LN\d+|LOG\d+E|SQRT\d(_2)?)(l|f\d+x?)|FP_[IL]LOGB(0|NAN)|SEEK_(SET|CUR|END)"
    r"|(BOOL|(FILE|HOST_|LOGIN_)?NAME|LINE|FOPEN|IOV|TMP|MB_(LEN|CUR))_MAX|CLOCK_(MONOTONIC|REALTIME)\w*|PIPE_BUF"
    r"|std(in|out|err)|alloca|hto[bl]e\d\d|[bl]e\d\dtoh|math_errhandling|MATH_ERR(NO|EXCEPT)|FD_SETSIZE|PDP_ENDIAN"
)
_MACROS_BY_HEADER = {
    r"c?float(\.h)?": r"(FLT|L?DBL)_[A-Z\d_]+|DECIMAL_DIG",
    r"c?(stdint|inttypes|wchar)(\.h)?": r"(U?INT_(LEAST|FAST)\d+|WCHAR|WINT)_M(IN|AX)|(PRI|SCN)[diouxX]\w+",
    r"c?errno(\.h)?|[io]*[fs]?stream|string|stdexcept|system_error": "|".join(errno.errorcode.values()),
    r"sys/param\.h": r"MIN|MAX|howmany|roundup|powerof2|NBBY",
}
# What libstdc++ announces up to C++17. Under that standard every other feature-test macro is known to be undefined.
_FEATURES_17 = """addressof_constexpr allocator_traits_is_always_equal any apply array_constexpr as_const bool_constant
atomic_is_always_lock_free boyer_moore_searcher byte chrono chrono_udls clamp complex_udls constexpr_char_traits
constexpr_string enable_shared_from_this exchange_function execution filesystem gcd gcd_lcm generic_associative_lookup
hardware_interference_size has_unique_object_representations hypot incomplete_container_elements integer_sequence
integral_constant_callable invoke is_(aggregate|final|invocable|null_pointer|swappable) launder lcm logical_traits
make_(from_tuple|reverse_iterator|unique) (unordered_)?map_try_emplace math_special_functions memory_resource
node_extract nonmember_container_access not_fn null_iterators optional parallel_algorithm quoted_string_io sample
raw_memory_algorithms result_of_sfinae robust_nonmodifying_seq_ops scoped_lock shared_\\w+ string_(udls|view) to_chars
transformation_trait_aliases transparent_operators tuple_element_t tuples_by_type type_trait_variable_templates
uncaught_exceptions variant void_t"""

# The runtime's headers that declare nothing but what NVRTC has built in, and the API for host code.
_RUNTIME_MACROS = re.compile(r"cuda[A-Z]\w+|__(CUDA_RUNTIME\w+|DRIVER_TYPES_H__|CUDART_API_VERSION)")
_RUNTIME = re.compile(
    r"(cuda_runtime(_api)?|device_(launch_parameters|functions|types|atomic_functions|double_functions)|builtin_types"
    r"|(math|common|vector|texture_fetch|surface|texture_indirect)_functions|(vector|driver|texture|surface)_types"
    r"|sm_\d+_(intrinsics|atomic_functions)|host_(defines|config)|channel_descriptor|cuda_device_runtime_api)\.h"
)

# Device headers of the toolkit, which are skipped until the device code has a word of their library's.
_DEVICE_LIBRARIES = {
    r"cuda\.h|cudaTypedefs\.h": r"CU[a-z_]\w*|CUDA_VERSION|cuuint\w+|__cuda_cuda_h__",
    r"cooperative_groups.*": r"cooperative_groups|_?_?CG_\w+|_COOPERATIVE\w+",
    r"cub/.*": r"cub|_?CUB_\w+",
    r"thrust/.*": r"thrust|THRUST_\w+",
    r"cuda/.*": r"cuda|_*(CCCL|LIBCUDACXX|cccl|NV)_\w+",
    r"(cute|cutlass)/.*": r"cute|cutlass|CUT(E|LASS)_\w+",
    r"curand_\w+\.h": r"(?i:curand)\w*|skipahead\w*",
    r"mma\.h": r"nvcuda|__CUDA_MMA\w+",
}
_LIBRARIES = [(re.compile(headers), re.compile(uses)) for headers, uses in _DEVICE_LIBRARIES.items()]

# Headers that usually arrive by way of a host library's, with the words that call for them.
_IMPLIED = {
    "cuda_fp16.h": re.compile(r"(__)?(nv_)?half2?(_raw)?|__float2half\w*"),
    "cuda_bf16.h": re.compile(r"(__)?nv_bfloat162?(_raw)?|__float2bfloat16\w*"),
    "cuda_fp8.h": re.compile(r"__nv_fp8\w+"),
    "cuComplex.h": re.compile(r"(make_)?cu(Float|Double)?Complex"),
    "math_constants.h": re.compile(r"CUDART_(?!VERSION|CB)\w+"),
    "cuda_runtime.h": re.compile(r"cuda[A-Z]\w+|CUDA_[RC]_\w+"),
    "cuda.h": re.compile(r"CUtensorMap"),
}

_VERSIONS = {r"CUB_\w*VERSION": "cub/version.cuh", r"THRUST_\w*VERSION": "thrust/version.h"}

# Macros by which a program configures the toolkit's headers, or asks whether it has included one yet.
CONFIGURATION = re.compile(
    r"NDEBUG|_*(CUB|CG|CCCL|LIBCUDACXX|THRUST|CURAND|COOPERATIVE_GROUPS)_\w+|QUALIFIERS"
    r"|__CUDA_(?!ARCH)\w+|_*CUDA_(NO|FORCE|API|ENABLE|DISABLE)_\w+|_+NV_\w+"
    r"|CUT(E|LASS)_(?!CHECK|ARCH_\w+_(SUPPORTED|ENABLED))\w+"
)


def is_standard(header: str) -> bool:
    return header in _STANDARD or header.startswith(("sys/", "linux/"))


def host_macros(header: str) -> str | None:
    """A pattern for the macros of a host library's header, or None if it is not one."""
    if header.startswith("curand_") and "curand_kernel.h" not in toolkit_headers():
        return ""
    return next((macros for headers, macros in _HOST_HEADERS if headers.fullmatch(header)), None)


def standard_macros(included: set[str], standard: int) -> str:
    """A pattern for the standard library's macros that may be defined on the host, and that have no stand-in."""
    features = "|".join(_FEATURES_17.split()) if standard <= 17 else r"\w+"
    listing = _MACROS_BY_HEADER.items()
    found = [macros for headers, macros in listing if any(re.fullmatch(headers, name) for name in included)]
    return "|".join([f"__cpp_lib_({features})", _IMPLICIT_MACROS, *found])


def is_for_device(header: str) -> bool:
    """Whether it is one of the toolkit's headers that give device code something."""
    return header in toolkit_headers() and not _RUNTIME.fullmatch(header) and host_macros(header) is None


def implied(words: set[str], tested: set[str]) -> list[str]:
    """The headers that the words call for. nvcc always includes the runtime's, so a test of its macros counts too."""
    found = [header for header, pattern in _IMPLIED.items() if any(map(pattern.fullmatch, words))]
    return [*found, "cuda_runtime.h"] if any(map(_RUNTIME_MACROS.fullmatch, tested)) else found


def version_headers(included: set[str], words: set[str]) -> list[str]:
    """Any header of CUB or Thrust gives the versions of both, even one that is ignored for being host code."""
    if not any(name.startswith(("cub/", "thrust/")) for name in included):
        return []
    return [header for pattern, header in _VERSIONS.items() if any(re.fullmatch(pattern, word) for word in words)]


def unused(headers: set[str], words: set[str]) -> set[str]:
    """Those of the headers whose library none of the words belongs to."""
    found = set()
    for own, uses in _LIBRARIES:
        if (its_own := set(filter(own.fullmatch, headers))) and not any(map(uses.fullmatch, words)):
            found |= its_own
    return found


@cache
def toolkit_headers() -> frozenset[str]:
    """The name of every header that the toolkit has."""
    folders = toolkit.include_dirs()
    return frozenset(str(path.relative_to(folder)) for folder in folders for path in folder.rglob("*"))


def cub_headers(words: set[str] | None) -> list[str]:
    """The parts of <cub/cub.cuh> that are for device code: all of them, or those that the words name."""
    parts = _cub_parts()
    if words is None:
        return list(parts.values())
    named = {"threadoperators", "utilptx"} | {word.lower() for word in words}
    return [header for name, header in parts.items() if name in named]


@cache
def _cub_parts() -> dict[str, str]:
    pattern = re.compile(
        r"cub/(?:block/(block_\w+)|warp/(\w+)|thread/(\w+)|iterator/(?!tex|discard)(\w+)|(util_ptx))\.cuh"
    )
    matches = filter(None, map(pattern.fullmatch, sorted(toolkit_headers())))
    return {match[match.lastindex or 0].replace("_", ""): match[0] for match in matches}
