"""Runs one prepared launch, and makes its result."""

import time
from collections.abc import Callable

import msgspec

from launchbay.binding.binder import FirstKernel, PreparedLaunch
from launchbay.engine.staged_arrays import StagedArrays
from launchbay.engine.timings import summarise
from launchbay.launchers.messages import LISTED_LAUNCHES
from launchbay.protocol.errors import KernelFault, OutOfBounds, VerificationFailed
from launchbay.protocol.requests import LaunchRequest
from launchbay.protocol.results import LaunchResult, Output, Timing, Verification
from launchbay.scheduler.inspection import as_finding
from launchbay.scheduler.scheduler import Scheduler


class LaunchOutcome(msgspec.Struct, frozen=True):
    """`contents` has the bytes of each of the result's outputs. They are views of shared memory, until `close`."""

    result: LaunchResult
    contents: dict[str, memoryview]
    encoding: str  # that the request asks for, if they are to be written as JSON
    close: Callable[[], None]


def _refuse(verification: Verification, seeds: dict[str, int] | None) -> VerificationFailed:
    name, report = next((name, report) for name, report in verification.outputs.items() if not report.passed)
    first = report.first[0]
    detail = (
        f'"{name}" has {report.mismatches} wrong element{"s" * (report.mismatches != 1)}. '
        f"The first, at {first.place}, is {first.got}, and {first.expected} was expected."
    )
    extra = {"seeds": seeds} if seeds else {}
    return VerificationFailed(detail, verification=msgspec.to_builtins(verification), origin="kernel", **extra)


async def run_launch(
    scheduler: Scheduler, launch: PreparedLaunch, arrays: StagedArrays, started: float
) -> LaunchOutcome:
    """For a launch whose arrays have been filled."""
    request = launch.request
    assert isinstance(request, LaunchRequest)
    device = scheduler.choose(request.device, like=launch.device)
    if request.sanitize and launch.device.backend == "cuda":
        await scheduler.inspector.sanitize(device, arrays.job(launch), request.sanitize)
    job = arrays.job(launch)
    try:
        done = await device.run(job)
    except (KernelFault, OutOfBounds) as error:
        if request.sanitize and "kind" in error.extra:
            raise as_finding(error) from None
        raise
    profile = await scheduler.inspector.profile(device, arrays.job(launch)) if request.profile else None

    seeds = launch.inputs.seeds_of(done.trial)
    if request.strict and done.verification is not None and not done.verification.passed:
        raise _refuse(done.verification, seeds)
    buffers = {array.name: await arrays.keep(array, place) for array, place in launch.keep} if launch.keep else None
    first, launches, stdout = launch.first_kernel, None, done.stdout
    if calls := launch.launcher_calls:
        made = (done.launches.get(call.step.number or 0, call.launches) for call in calls)
        launches = [each for some in made for each in some][:LISTED_LAUNCHES]
        stdout = "".join(call.printed for call in calls) + stdout
        if launches and not any(first.grid):
            first = FirstKernel(first.module, launches[0].kernel, launches[0].grid, launches[0].block)
    outputs, contents = {}, {}
    for array, place in launch.outputs:
        outputs[array.name], contents[array.name] = Output(array.dtype, array.shape), arrays.view(place, array.size)
    result = LaunchResult(
        module=first.module,
        kernel=first.name,
        device=device.id,
        grid=first.grid,
        block=first.block,
        outputs=outputs,
        stdout=stdout,
        warnings=launch.warnings + done.warnings,
        timing=Timing(
            queue_ms=round(1000 * (job.started_at - job.queued_at), 3),
            compile_ms=round(1000 * launch.compile_seconds, 3),
            run_ms=round(done.run_ms, 3),
            total_ms=round(1000 * (time.monotonic() - started), 3),
        ),
        verification=done.verification,
        benchmark=summarise(done, launch) if request.benchmark else None,
        seeds=seeds,
        buffers=buffers,
        omitted=launch.omitted or None,
        profile=profile,
        entry=launch.entry,
        launches=launches,
    )
    return LaunchOutcome(result, contents, request.encoding, arrays.close)
