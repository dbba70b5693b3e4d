"""The bodies of replies. A field that is None by default is left out of the JSON."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Number = int | float | Literal["nan", "inf", "-inf"]
Dim3 = tuple[int, int, int]
CacheState = Literal["cold", "clean", "warm"]


def _is(description: str) -> Meta:
    return Meta(description=description)


class ReplyModel(Struct, omit_defaults=True):
    pass


class Problem(ReplyModel):
    """An error, as RFC 9457 has it. Some codes add fields of their own."""

    title: Annotated[str, _is("The code, in words.")]
    status: Annotated[int, _is("The reply's HTTP status.")]
    code: Annotated[str, _is("The kind of error.")]
    detail: Annotated[str, _is("Names the field, the value, the limit and the mend.")]
    fields: Annotated[list[str] | None, _is("The request's fields that `detail` names in quotes.")] = None
    origin: Annotated[Literal["kernel", "reference"] | None, _is("Whose error it is.")] = None
    step: Annotated[int | None, _is("The step at fault, counted from 0.")] = None


class Health(ReplyModel):
    status: Annotated[Literal["alive", "ready"], _is("What was asked.")]


DEFAULT_SHARED_BYTES = 48 << 10  # what a block may use unless its kernel's attribute allows more
_RESIDENT = {"7.5": (1024, 16), "8.6": (1536, 16), "8.7": (1536, 16), "8.8": (1536, 16), "8.9": (1536, 24)}
_RESIDENT |= dict.fromkeys(("11.0", "12.0", "12.1"), (1536, 24))


class DeviceInfo(ReplyModel):
    id: Annotated[str, _is("For a request's `device`.")]
    backend: Annotated[Literal["cuda", "cpu"], _is("A GPU, or the interpreter.")]
    name: Annotated[str, _is("The model.")]
    compute_capability: Annotated[str, _is("Such as 9.0.")]
    multiprocessors: Annotated[int, _is("How many it has.")]
    memory_bytes: Annotated[int, _is("Its memory.")]
    free_memory_bytes: Annotated[int, _is("What was free when it was last asked.")]
    max_threads_per_block: Annotated[int, _is("The most threads in a block.")]
    max_shared_bytes: Annotated[int, _is("The most shared memory for a block.")]
    max_block: Annotated[Dim3, _is("The longest sides of a block.")]
    max_grid: Annotated[Dim3, _is("The longest sides of a grid.")]
    registers_per_block: Annotated[int, _is("The registers that a block's threads share.")]
    clusters: Annotated[bool, _is("Whether it has clusters and tensor maps.")]
    l2_cache_bytes: Annotated[int | None, _is("Its L2 cache.")] = None
    peak_bytes_per_second: Annotated[float | None, _is("Its memory's bandwidth.")] = None
    peak_float32_flops: Annotated[float | None, _is("Operations a second, without tensor cores.")] = None
    torch: Annotated[str | None, _is("The version of PyTorch that runs operator steps. Absent without one.")] = None

    @property
    def arch(self) -> str:
        return "sm_" + self.compute_capability.replace(".", "")

    @property
    def resident(self) -> tuple[int, int]:
        """The most threads and blocks on a multiprocessor."""
        return _RESIDENT.get(self.compute_capability, (2048, 32))

    @property
    def reserved_shared_bytes(self) -> int:
        """What the system takes for each block."""
        return 0 if self.compute_capability.startswith("7.") else 1024


class Versions(ReplyModel):
    driver: Annotated[str | None, _is("The driver's CUDA version.")]
    runtime: Annotated[str | None, _is("The CUDA runtime.")]
    nvrtc: Annotated[str, _is("The compiler.")]
    ptx: Annotated[str, _is("The newest PTX that it takes.")]
    launchbay: Annotated[str, _is("The service.")]


class Devices(ReplyModel):
    devices: Annotated[list[DeviceInfo], _is("The working devices.")]
    versions: Annotated[Versions, _is("Of the server's software.")]


class Diagnostic(ReplyModel):
    severity: Annotated[Literal["error", "warning", "note"], _is("An error stops the build.")]
    file: Annotated[str | None, _is("The request's own text, or a header.")]
    line: Annotated[int | None, _is("Counted from 1.")]
    message: Annotated[str, _is("What the compiler says.")]


class Notice(ReplyModel):
    """An entry of `warnings`."""

    code: Annotated[str, _is("Its kind, for programs.")]
    message: Annotated[str, _is("For people.")]


class ParamInfo(ReplyModel):
    name: Annotated[str, _is("As declared, or arg0, arg1, ... by position.")]
    type: Annotated[str, _is("As the code spells it.")]
    size: Annotated[int, _is("In bytes.")]
    kind: Annotated[
        Literal["pointer", "scalar", "vector", "struct", "tensor_map", "tensor", "list", "untyped", "unsupported"],
        _is("Which values suit it."),
    ]
    dtype: Annotated[str | None, _is("A scalar's own, or what a pointer or vector holds.")] = None
    const: Annotated[bool | None, _is("Whether a pointer is known only to read.")] = None
    optional: Annotated[bool, _is("Whether it is a launcher's std::optional, which takes null.")] = False


class KernelInfo(ReplyModel):
    name: Annotated[str, _is("Qualified, with template arguments.")]
    symbol: Annotated[str, _is("The mangled name.")]
    params: Annotated[list[ParamInfo], _is("In order.")]
    registers: Annotated[int, _is("For each thread.")]
    shared_bytes: Annotated[int, _is("Static shared memory.")]
    local_bytes: Annotated[int, _is("Local memory for each thread.")]


Returns = Literal["nothing", "number", "tensor", "tensors"]


class EntryInfo(ReplyModel):
    name: Annotated[str, _is("For a launch's `entry`.")]
    params: Annotated[list[ParamInfo], _is("In order.")]
    returns: Annotated[Returns, _is("What kind of result it has.")]
    default: Annotated[bool, _is("Whether it is what a launch with no kernel, entry or geometry calls.")]


class MainLaunch(ReplyModel):
    """A `<<<>>>` in main, which is not run."""

    kernel: Annotated[str, _is("As it is written there.")]
    line: Annotated[int, _is("Counted from 1.")]
    grid: Annotated[Dim3 | None, _is("Where constants alone give it.")] = None
    block: Annotated[Dim3 | None, _is("Where constants alone give it.")] = None
    shared_bytes: Annotated[int | None, _is("Where constants alone give it.")] = None


class GlobalInfo(ReplyModel):
    name: Annotated[str, _is("For a launch's `globals`.")]
    type: Annotated[str, _is("As the code spells it.")]
    size: Annotated[int, _is("In bytes.")]
    space: Annotated[Literal["constant", "device"], _is("Where it is declared.")]


class ModuleInfo(ReplyModel):
    module: Annotated[str, _is("The id that can stand for this code.")]
    cached: Annotated[bool, _is("Whether it was built already.")]
    arch: Annotated[str, _is("What it is built for.")]
    options: Annotated[list[str], _is("The compiler's options.")]
    log: Annotated[str, _is("The compiler's output.")]
    diagnostics: Annotated[list[Diagnostic], _is("Its warnings.")]
    kernels: Annotated[list[KernelInfo], _is("Those that can be launched.")]
    templates: Annotated[list[str], _is("Kernel templates, whose instances can be named.")]
    globals: Annotated[list[GlobalInfo], _is("Its variables.")]
    entries: Annotated[list[EntryInfo], _is("The host functions that launch kernels, other than main.")]
    main_launches: Annotated[list[MainLaunch], _is("The launches that are written in main.")]


class BufferInfo(ReplyModel):
    id: Annotated[str, _is("A hash of its content.")]
    dtype: Annotated[str, _is("Of its elements.")]
    shape: Annotated[tuple[int, ...], _is("In C order.")]


class Buffers(ReplyModel):
    buffers: Annotated[list[BufferInfo], _is("Oldest first.")]
    used_bytes: Annotated[int, _is("What they take.")]
    quota_bytes: Annotated[int, _is("What this key may store.")]


class Output(ReplyModel):
    """A returned array. In a safetensors reply its content is the tensor of the same name."""

    dtype: Annotated[str, _is("Of its elements.")]
    shape: Annotated[tuple[int, ...], _is("In C order.")]
    data: Annotated[Any, _is("A list, nested by the shape.")] = None
    base64: Annotated[str | None, _is("Its bytes, if `encoding` asks for them.")] = None


class Mismatch(ReplyModel):
    """A complex value is a [real, imaginary] pair."""

    index: Annotated[list[int], _is("The element's place.")]
    got: Annotated[bool | Number | list[Number], _is("What the kernel left there.")]
    expected: Annotated[bool | Number | list[Number], _is("What it should be.")]
    field: Annotated[str | None, _is("In records: the field's name. The index is that of its first byte.")] = None

    @property
    def place(self) -> str:
        return f"{self.index} (field {self.field})" if self.field else str(self.index)


class Comparison(ReplyModel):
    passed: Annotated[bool, _is("Whether every element is within the tolerance.")]
    mismatches: Annotated[int, _is("How many are not.")]
    max_abs_error: Annotated[Number, _is("The largest difference.")]
    max_rel_error: Annotated[Number, _is("The largest difference as a share of its expected value.")]
    rtol: Annotated[float, _is("The relative tolerance that was used.")]
    atol: Annotated[float, _is("The absolute tolerance that was used.")]
    first: Annotated[list[Mismatch], _is("The first wrong elements, up to ten.")]


class Verification(ReplyModel):
    passed: Annotated[bool, _is("Whether every comparison passed.")]
    outputs: Annotated[dict[str, Comparison], _is("By array name.")]
    trial: Annotated[int | None, _is("The first that failed, or else the last, counted from 0.")] = None


class Benchmark(ReplyModel):
    median_us: Annotated[float, _is("The typical time, in microseconds.")]
    min_us: Annotated[float, _is("The shortest sample.")]
    mean_us: Annotated[float, _is("The samples' mean.")]
    stddev_us: Annotated[float, _is("Their standard deviation.")]
    samples: Annotated[int, _is("How many were taken.")]
    cache: Annotated[CacheState, _is("The state of the L2 cache before each.")]
    occupancy: Annotated[float, _is("The share of a multiprocessor's warps that can be filled.")]
    flops_per_second: Annotated[float | None, _is("From the request's `flops`.")] = None
    bytes_per_second: Annotated[float | None, _is("From the request's `bytes`.")] = None
    arithmetic: Annotated[str | None, _is("With `flops`: what the kernel computes in, such as float32.")] = None
    peak_flops_per_second: Annotated[float | None, _is("The device's peak in that arithmetic, if known.")] = None
    peak_bytes_per_second: Annotated[float | None, _is("With `bytes`: the bandwidth of the device's memory.")] = None
    share_of_peak_flops: Annotated[float | None, _is("Of `peak_flops_per_second`.")] = None
    share_of_peak_bandwidth: Annotated[float | None, _is("Of `peak_bytes_per_second`.")] = None
    reference_us: Annotated[float | None, _is("The reference's typical time.")] = None
    speedup: Annotated[float | None, _is("The reference's time over the kernel's.")] = None
    speedup_interval: Annotated[tuple[float, float] | None, _is("A 95% confidence interval for `speedup`.")] = None
    operator_us: Annotated[float | None, _is("The part of the time that PyTorch's operators take.")] = None


class Timing(ReplyModel):
    queue_ms: Annotated[float, _is("Waiting for the device.")]
    compile_ms: Annotated[float, _is("Waiting for the compiler.")]
    run_ms: Annotated[float, _is("Running the kernels, on the host's clock.")]
    total_ms: Annotated[float, _is("The whole request.")]


class RecordedLaunch(ReplyModel):
    """A launch that a launcher made."""

    kernel: Annotated[str, _is("Qualified, with template arguments.")]
    grid: Annotated[Dim3, _is("In blocks.")]
    block: Annotated[Dim3, _is("In threads.")]
    shared_bytes: Annotated[int, _is("Dynamic shared memory.")]


class ReturnedTensor(ReplyModel):
    dtype: Annotated[str, _is("Of its elements.")]
    shape: Annotated[tuple[int, ...], _is("Empty for a number.")]
    strides: Annotated[tuple[int, ...], _is("In elements. Those of C order, unless it has an `argument`.")]
    offset: Annotated[int, _is("In elements, from the start of the argument's array.")]
    argument: Annotated[int | None, _is("The position of the argument that it is a view of.")] = None
    own_strides: Annotated[tuple[int, ...] | None, _is("Of a new tensor that is not in C order.")] = None


class RecordResult(ReplyModel):
    """What a launcher would do with these arguments."""

    entry: Annotated[str, _is("The launcher.")]
    launches: Annotated[list[RecordedLaunch], _is("The first 64. None are known of one that reads device memory.")]
    returns: Annotated[Returns, _is("What kind of result it has.")]
    results: Annotated[list[ReturnedTensor], _is("In order.")]
    written: Annotated[list[int], _is("The positions of the arguments that it may write to.")]
    reads_back: Annotated[bool, _is("Whether it reads device memory, so that it cannot be timed.")]
    keeps_state: Annotated[bool, _is("Whether it may leave something on the host for a later step.")]


class LaunchResult(ReplyModel):
    """With `steps`, the fields `module`, `kernel`, `grid` and `block` describe the first kernel.

    Where all steps are operators, `kernel` names the first, `module` is empty, and `grid` and `block` are zeros.
    """

    module: Annotated[str, _is("The id that can stand for this code.")]
    kernel: Annotated[str, _is("The kernel that ran.")]
    device: Annotated[str, _is("Where it ran.")]
    grid: Annotated[Dim3, _is("In blocks.")]
    block: Annotated[Dim3, _is("In threads.")]
    outputs: Annotated[dict[str, Output], _is("By name.")]
    stdout: Annotated[str, _is("What the kernels printed.")]
    warnings: Annotated[list[Notice], _is("What may not be as it was meant.")]
    timing: Annotated[Timing, _is("Where the request's time went.")]
    verification: Annotated[Verification | None, _is("With `expect` or `reference`.")] = None
    benchmark: Annotated[Benchmark | None, _is("With `benchmark`.")] = None
    seeds: Annotated[dict[str, int] | None, _is("Of the random arrays, by name.")] = None
    buffers: Annotated[dict[str, str] | None, _is("The ids of the arrays in `keep`.")] = None
    omitted: Annotated[list[str] | None, _is("Large default outputs that were left out.")] = None
    profile: Annotated[dict[str, Any] | None, _is("Nsight Compute's metrics.")] = None
    entry: Annotated[str | None, _is("The launcher that was called, or the first of them.")] = None
    launches: Annotated[list[RecordedLaunch] | None, _is("The first 64 launches that launchers made.")] = None


class LaunchesResult(ReplyModel):
    """As safetensors, each result is a whole file, as from POST /launch. A problem is the metadata entry `problem`."""

    results: Annotated[list[LaunchResult], _is("In the order of the launches. One that failed has a Problem.")]


class Variant(ReplyModel):
    index: Annotated[int, _is("Its place in the request.")]
    settings: Annotated[dict[str, Any], _is("As the request wrote them.")]
    status: Annotated[str, _is("`ok`, `mismatch`, or the code of the problem in `error`.")]
    benchmark: Annotated[Benchmark | None, _is("Its time, if it is correct.")]
    device: Annotated[str | None, _is("Where it ran.")] = None
    verification: Annotated[Verification | None, _is("How it compared.")] = None
    error: Annotated[dict[str, Any] | None, _is("The problem that stopped it.")] = None


class TuneResult(ReplyModel):
    """As application/x-ndjson, each Variant is a line when it finishes, and this is the last line."""

    variants: Annotated[list[Variant], _is("The correct ones by their time, and then the rest.")]
    best: Annotated[Variant | None, _is("The fastest correct one.")]
    warnings: Annotated[list[Notice], _is("Of every variant.")]
    total_ms: Annotated[float, _is("The whole request.")]
    seeds: Annotated[dict[str, int] | None, _is("Of the random arrays, by name.")] = None


def rank(variants: list[Variant]) -> tuple[list[Variant], Variant | None]:
    """A TuneResult's `variants` and `best`."""
    ranked = sorted(variants, key=lambda each: (0, each.benchmark.median_us) if each.benchmark else (1, each.index))
    return ranked, ranked[0] if ranked[0].status == "ok" else None
