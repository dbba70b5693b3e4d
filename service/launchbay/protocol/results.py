"""The bodies of replies. A field that is None by default is left out of the JSON."""

from typing import Any, Literal

from msgspec import Struct

Number = int | float | Literal["nan", "inf", "-inf"]
Dim3 = tuple[int, int, int]


class Reply(Struct, omit_defaults=True):
    pass


class DeviceInfo(Reply):
    id: str
    backend: Literal["cuda", "cpu"]
    name: str
    compute_capability: str
    multiprocessors: int
    memory_bytes: int
    free_memory_bytes: int
    max_threads_per_block: int
    max_shared_bytes: int
    max_block: Dim3
    max_grid: Dim3
    registers_per_block: int
    clusters: bool
    l2_cache_bytes: int | None = None
    peak_bytes_per_second: float | None = None
    peak_float32_flops: float | None = None


class Versions(Reply):
    driver: str | None
    runtime: str | None
    nvrtc: str
    ptx: str
    launchbay: str


class Devices(Reply):
    devices: list[DeviceInfo]
    versions: Versions


class Diagnostic(Reply):
    severity: Literal["error", "warning", "note"]
    file: str | None
    line: int | None
    message: str


class Notice(Reply):
    """An entry of `warnings`."""

    code: str
    message: str


class ParamInfo(Reply):
    """`kind` says which values suit it. `dtype` is a scalar's own, or what a pointer or vector holds."""

    name: str
    type: str
    size: int
    kind: Literal["pointer", "scalar", "vector", "struct", "tensor_map", "untyped", "unsupported"]
    dtype: str | None = None
    const: bool | None = None


class KernelInfo(Reply):
    name: str
    symbol: str
    params: list[ParamInfo]
    registers: int
    shared_bytes: int
    local_bytes: int


class GlobalInfo(Reply):
    name: str
    type: str
    size: int
    space: Literal["constant", "device"]


class ModuleInfo(Reply):
    module: str
    cached: bool
    arch: str
    options: list[str]
    log: str
    diagnostics: list[Diagnostic]
    kernels: list[KernelInfo]
    templates: list[str]
    globals: list[GlobalInfo]


class BufferInfo(Reply):
    id: str
    dtype: str
    shape: tuple[int, ...]


class Buffers(Reply):
    buffers: list[BufferInfo]
    used_bytes: int
    quota_bytes: int


class Output(Reply):
    """A returned array. In a safetensors reply its content is the tensor of the same name."""

    dtype: str
    shape: tuple[int, ...]
    data: Any = None
    base64: str | None = None


class Mismatch(Reply):
    """A complex value is a [real, imaginary] pair."""

    index: list[int]
    got: bool | Number | list[Number]
    expected: bool | Number | list[Number]


class Comparison(Reply):
    passed: bool
    mismatches: int
    max_abs_error: Number
    max_rel_error: Number
    rtol: float
    atol: float
    first: list[Mismatch]


class Verification(Reply):
    """With `trials`, `trial` is the one reported, counted from 0: the first that failed, or else the last."""

    passed: bool
    outputs: dict[str, Comparison]
    trial: int | None = None


class Benchmark(Reply):
    median_us: float
    min_us: float
    mean_us: float
    stddev_us: float
    samples: int
    cache: Literal["cold", "warm"]
    occupancy: float
    flops_per_second: float | None = None
    bytes_per_second: float | None = None
    share_of_peak_flops: float | None = None
    share_of_peak_bandwidth: float | None = None
    reference_us: float | None = None
    speedup: float | None = None


class Timing(Reply):
    queue_ms: float
    compile_ms: float
    run_ms: float
    total_ms: float


class LaunchResult(Reply):
    """With `steps`, the fields `module`, `kernel`, `grid` and `block` describe the first one."""

    module: str
    kernel: str
    device: str
    grid: Dim3
    block: Dim3
    outputs: dict[str, Output]
    stdout: str
    warnings: list[Notice]
    timing: Timing
    verification: Verification | None = None
    benchmark: Benchmark | None = None
    seeds: dict[str, int] | None = None
    buffers: dict[str, str] | None = None
    omitted: list[str] | None = None
    profile: dict[str, Any] | None = None


class Variant(Reply):
    """`index` is its place in the request. `status` is "ok", "mismatch", or the code of the problem in `error`."""

    index: int
    settings: dict[str, Any]
    status: str
    benchmark: Benchmark | None
    device: str | None = None
    verification: Verification | None = None
    error: dict[str, Any] | None = None


class TuneResult(Reply):
    """As application/x-ndjson, each Variant is a line when it finishes, and this is the last line."""

    variants: list[Variant]
    best: Variant | None
    warnings: list[Notice]
    total_ms: float
    seeds: dict[str, int] | None = None
