"""POST /launch."""

import time

import msgspec
from msgspec.structs import replace

from launchbay.api.bodies import media_type
from launchbay.api.exchange import Answer, Exchange
from launchbay.api.preparation import Recipe
from launchbay.api.recipes import prepare_launch
from launchbay.api.replies import Returned, launch_answer, wants_safetensors
from launchbay.api.stage import Stage
from launchbay.api.timings import summarise
from launchbay.binding.binder import Bound
from launchbay.protocol import safetensors
from launchbay.protocol.errors import VerificationFailed
from launchbay.protocol.results import LaunchResult, Timing, Verification
from launchbay.scheduler.ticket import Ticket

_TOOL_SLOWDOWN, _TOOL_START_SECONDS = 10, 10


def _tool_ticket(exchange: Exchange, stage: Stage, recipe: Recipe) -> Ticket:
    """The kernel alone, for a debugging tool. Outputs and the verdict come from an ordinary run."""
    plan = recipe.bound.plan
    timeout = min(plan.timeout * _TOOL_SLOWDOWN + _TOOL_START_SECONDS, exchange.service.settings.max_timeout)
    alone = replace(plan, reference=None, checks=(), trials=1, measurement=None, downloads=(), timeout=timeout)
    ticket = stage.ticket(recipe, alone)
    ticket.borrow = False
    return ticket


def _refuse(verification: Verification, seeds: dict[str, int] | None) -> VerificationFailed:
    name, report = next((name, report) for name, report in verification.outputs.items() if not report.passed)
    first = report.first[0]
    detail = (
        f'"{name}" has {report.mismatches} wrong elements. '
        f"The first, at {first.index}, is {first.got}, and {first.expected} was expected."
    )
    extra = {"seeds": seeds} if seeds else {}
    return VerificationFailed(detail, verification=msgspec.to_builtins(verification), origin="kernel", **extra)


async def _keep(exchange: Exchange, stage: Stage, bound: Bound) -> dict[str, str]:
    put = exchange.service.store.buffers.put
    ids = {}
    for array, place in bound.keep:
        stored = await stage.in_thread(put, exchange.owner, array.dtype, array.shape, stage.view(place, array.size))
        ids[array.name] = stored.id
    return ids


async def launch(exchange: Exchange) -> Answer:
    """Compile if needed, run, verify and return."""
    request, work, recipe = await prepare_launch(exchange)
    bound, compile_ms = recipe.bound, round(1000 * work.compile_seconds, 3)
    stage = Stage(exchange)
    await stage.fill(recipe)
    lane = work.lane()
    inspector = exchange.service.inspector
    if request.sanitize:
        await inspector.sanitize(lane, _tool_ticket(exchange, stage, recipe), request.sanitize)
    ticket = stage.ticket(recipe, bound.plan)
    done = await lane.run(ticket)
    profile = await inspector.profile(lane, _tool_ticket(exchange, stage, recipe)) if request.profile else None

    seeds = work.seeds(done.trial)
    if request.strict and done.verification is not None and not done.verification.passed:
        raise _refuse(done.verification, seeds)
    buffers = await _keep(exchange, stage, bound) if bound.keep else None
    timing = Timing(
        queue_ms=round(1000 * (ticket.started_at - ticket.queued_at), 3),
        compile_ms=compile_ms,
        run_ms=round(done.run_ms, 3),
        total_ms=round(1000 * (time.monotonic() - exchange.started), 3),
    )
    step = bound.first_step
    result = LaunchResult(
        module=bound.artifacts[0].module,
        kernel=bound.kernel,
        device=lane.id,
        grid=step.grid,
        block=step.block,
        outputs={},
        stdout=done.stdout,
        warnings=bound.warnings + done.warnings,
        timing=timing,
        verification=done.verification,
        benchmark=summarise(done, request.benchmark, work.device),
        seeds=seeds,
        buffers=buffers,
        omitted=bound.omitted or None,
        profile=profile,
    )
    arrays = [
        Returned(array.name, array.dtype, array.shape, stage.view(place, array.size)) for array, place in bound.outputs
    ]
    binary = wants_safetensors(exchange, default=media_type(exchange) == safetensors.MEDIA_TYPE)
    return launch_answer(result, arrays, request.encoding, binary=binary)
