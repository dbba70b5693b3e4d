"""Binds a whole launch: kernel, reference, checks and outputs."""

from msgspec import Struct

from launchbay.binding.calls import BoundCall, CallTree, NeededModule
from launchbay.binding.checks import bind_checks
from launchbay.binding.inputs import Inputs
from launchbay.binding.launch_sites import geometry_warnings
from launchbay.binding.layout import Area
from launchbay.binding.plan import Array, Download, KernelLaunch, LauncherCall, Measurement, Plan, Staged, has_operators
from launchbay.binding.program_binder import ProgramBinder, assign
from launchbay.protocol.errors import ArgumentMismatch, InvalidRequest, LaunchbayError, OutOfMemory, Unsupported, blame
from launchbay.protocol.requests import LaunchRequest, VerifiedRequest
from launchbay.protocol.results import DeviceInfo, Dim3, Notice
from launchbay.protocol.signatures import Artifact
from launchbay.protocol.values import InlineArray, NamedArray, StructValue, Value

LARGEST_UNASKED_OUTPUT = 1 << 20
Built = tuple[CallTree, list[Artifact]]


class FirstKernel(Struct, frozen=True):
    module: str
    name: str
    grid: Dim3
    block: Dim3


class PreparedLaunch(Struct):
    """A plan, and what it takes to run it and to answer.

    `areas` is the shared memory that it needs beyond its request's earlier variants, and `streamed` says where the
    uploaded bytes go. `outputs` and `keep` pair each array with the place that it is copied to.
    """

    request: VerifiedRequest
    device: DeviceInfo
    inputs: Inputs
    modules: list[NeededModule]
    images: dict[str, bytes]  # by artifact id
    areas: list[Area]
    streamed: list[tuple[Staged, int]]
    plan: Plan
    artifacts: list[Artifact]
    first_kernel: FirstKernel
    outputs: list[tuple[Array, Staged]]
    keep: list[tuple[Array, Staged]]
    omitted: list[str]
    warnings: list[Notice]
    launcher_calls: list[BoundCall]
    entry: str | None
    compile_seconds: float = 0.0
    recorded_bytes: int = 0  # the memory of its launchers' work
    arithmetic: frozenset[str] = frozenset()  # known only where the request counts operations


def _inline_arrays(kernel: ProgramBinder, base: VerifiedRequest) -> dict[str, Value]:
    """The arrays that the request's own `args` give inline, by the tested kernel's names for them."""
    args = base.args or {}
    pending = list(args.items() if isinstance(args, dict) else zip(kernel.names(), args, strict=False))
    arrays: dict[str, Value] = {}
    for name, value in pending:
        if isinstance(value, StructValue):
            pending += [(f"{name}.{member}", inner) for member, inner in value.fields.items()]
        elif isinstance(value, InlineArray):
            arrays[name] = value
    return arrays


def _bind_both(
    kernel: ProgramBinder, reference: ProgramBinder, request: VerifiedRequest, base: VerifiedRequest
) -> None:
    """The reference goes first, because it settles the default dtypes."""
    own = reference.tree.program
    if own.args is not None or own.steps is not None or request.steps is not None:
        reference.table.named = _inline_arrays(kernel, base) | dict(reference.table.named)
        reference.bind()
        kernel.bind()
        return
    names = reference.names()
    try:
        values = assign(reference.kernels[0], names, base.args, reference.table.named)
    except LaunchbayError as error:
        error.detail += " The reference inherits the arguments, and its signature gives their names."
        raise blame(error, "reference") from None
    for name, value in zip(names, values, strict=True):
        if name in (own.arrays or ()) and value is not None and not isinstance(value, NamedArray):
            raise InvalidRequest(
                f'the reference has "{name}" in its "arrays", but inherits an argument of that name. '
                'Give it its own "args", or leave the array out.',
                origin="reference",
            )
    reference.bind((names, values))
    tested = kernel.kernels[0]
    if len(tested.params) < len(names) or (len(tested.params) > len(names) and request.args is base.args):
        raise ArgumentMismatch(
            f"{tested.signature} takes {len(tested.params)} arguments, but the reference "
            f'{reference.kernels[0].signature} takes {len(names)}. To differ, give the reference its own "args".',
            argument=None,
            signature=tested.signature,
            origin="kernel",
        )
    kernel.bind((names + kernel.names()[len(names) :], request.args))


def _check_device(request: VerifiedRequest, device: DeviceInfo) -> None:
    wanted: dict[str, object] = {"benchmark": request.benchmark}
    if isinstance(request, LaunchRequest):
        wanted |= {"sanitize": request.sanitize == "sync", "profile": request.profile}
    given = [name for name, value in wanted.items() if value]
    if given and device.backend != "cuda":
        what = '"sanitize" of "sync"' if given[0] == "sanitize" else f'"{given[0]}"'
        what = what if isinstance(request, LaunchRequest) else "tuning"
        raise Unsupported(
            f"{what} needs a GPU. The device {device.id} checks results, accesses and races.", fields=given[:1]
        )


def _outputs(request: VerifiedRequest, kernel: ProgramBinder, keep: list[int]) -> tuple[list[int], list[str]]:
    """The arrays to return, and the names of those left out for their size."""
    if not isinstance(request, LaunchRequest):
        return [], []
    if request.outputs is not None:
        return [kernel.find(name, "outputs") for name in dict.fromkeys(request.outputs)], []
    arrays = kernel.table.arrays
    returned = {kernel.table.indices[name] for name in kernel.results}
    default = sorted((returned or kernel.table.writable).difference(keep))
    if request.expect is None and request.reference is None and request.benchmark is None:
        return default, []
    large = [index for index in default if arrays[index].size > LARGEST_UNASKED_OUTPUT]
    return [index for index in default if index not in large], [arrays[index].name for index in large]


def bind(
    request: VerifiedRequest,
    base: VerifiedRequest,
    inputs: Inputs,
    device: DeviceInfo,
    built: Built,
    built_reference: Built | None,
) -> PreparedLaunch:
    """`base` is the request before any tuning override: all that the reference may inherit from."""
    _check_device(request, device)
    named = inputs.named if request is base else inputs.named | _overridden(request, base)
    kernel = ProgramBinder(*built, inputs, named, device)
    reference = None
    if built_reference is None:
        kernel.bind()
    else:
        own_arrays = built_reference[0].program.arrays or {}
        reference = ProgramBinder(*built_reference, inputs, inputs.named | own_arrays, device)
        _bind_both(kernel, reference, request, base)
    try:
        checks = bind_checks(request, kernel, reference)
    except LaunchbayError as error:
        raise blame(error, "kernel") from None
    kernel.refuse_stray_arrays()
    kept_names = request.keep if isinstance(request, LaunchRequest) and request.keep else ()
    keep = [kernel.find(name, "keep") for name in dict.fromkeys(kept_names)]
    outputs, omitted = _outputs(request, kernel, keep)

    run, reference_run = kernel.run(), reference.run() if reference else None
    for each in filter(None, (run, reference_run)):
        size = sum(array.size for array in each.arrays)
        if size > device.memory_bytes:
            detail = f"the arrays take {size} bytes, and {device.id} has {device.memory_bytes}."
            raise OutOfMemory(detail, origin=each.origin)
    places = {index: inputs.layout.reserve(run.arrays[index].size) for index in dict.fromkeys(outputs + keep)}
    downloads = tuple(Download(index, place) for index, place in places.items())
    benchmark = request.benchmark
    measurement = None
    untimed = _read_back_warnings(kernel, reference) if benchmark else []
    if benchmark is not None and not untimed:
        patient = "seconds" in benchmark.model_fields_set
        measurement = Measurement(benchmark.cache, benchmark.seconds, patient, inputs.chosen_seeds)
    artifacts = kernel.artifacts + (reference.artifacts if reference else [])
    leaks = device.backend == "cuda" and any(artifact.allocates for artifact in artifacts)
    operators = any(map(has_operators, kernel.steps + reference.steps if reference else kernel.steps))
    areas, streamed = inputs.layout.take()
    return PreparedLaunch(
        request=request,
        device=device,
        inputs=inputs,
        modules=kernel.tree.needs + (reference.tree.needs if reference else []),
        images={artifact.id: artifact.image_for(device) for artifact in artifacts},
        areas=areas,
        streamed=streamed,
        plan=Plan(
            run, reference_run, checks, request.trials, measurement, downloads, request.timeout, leaks, operators
        ),
        artifacts=artifacts,
        first_kernel=_first_kernel(kernel),
        outputs=[(run.arrays[index], places[index]) for index in outputs],
        keep=[(run.arrays[index], places[index]) for index in keep],
        omitted=omitted,
        warnings=inputs.warnings
        + _build_warnings(artifacts)
        + _constant_warnings(kernel, reference)
        + untimed
        + geometry_warnings(kernel),
        launcher_calls=kernel.launcher_calls,
        entry=next((call.launcher.signature.name for call in kernel.tree.calls if call.launcher), None),
    )


def _first_kernel(program: ProgramBinder) -> FirstKernel:
    for index, step in enumerate(program.steps):
        if isinstance(step, KernelLaunch):
            return FirstKernel(
                program.artifacts[step.module].module, program.kernels[index].name, step.grid, step.block
            )
        if isinstance(step, LauncherCall):  # the reply takes the rest from its first launch, if it makes one
            return FirstKernel(program.artifacts[step.module].module, program.kernels[index].name, (0, 0, 0), (0, 0, 0))
    return FirstKernel("", program.tree.calls[0].step.op or "", (0, 0, 0), (0, 0, 0))


def _overridden(request: VerifiedRequest, base: VerifiedRequest) -> dict[str, Value]:
    original = base.arrays or {}
    return {name: value for name, value in (request.arrays or {}).items() if value is not original.get(name)}


def _read_back_warnings(*programs: ProgramBinder | None) -> list[Notice]:
    return [
        Notice(
            "not_timed",
            f"the {program.tree.origin}'s launcher reads device memory back ({call.read_back_at}). Its host code "
            "could do part of the work off the clock, so the launch is run and verified, but not timed.",
        )
        for program in filter(None, programs)
        for call in program.launcher_calls
        if call.read_back_at
    ]


def _constant_warnings(*programs: ProgramBinder | None) -> list[Notice]:
    return [
        Notice(
            "unset_constant",
            f'the {program.tree.origin} reads the __constant__ "{name}", which holds only zeros. '
            'Host code is not run: set it in "globals".',
        )
        for program in filter(None, programs)
        for name in program.unset_constants()
    ]


def _build_warnings(artifacts: list[Artifact]) -> list[Notice]:
    """Warnings about a module as a whole. Those about a line are in its description."""
    return [
        Notice("compiler", diagnostic.message)
        for artifact in artifacts
        for diagnostic in artifact.diagnostics
        if diagnostic.severity == "warning" and diagnostic.line is None
    ]
