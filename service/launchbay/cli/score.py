"""`launchbay score`."""

import asyncio
import contextlib
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from launchbay.cli import ERROR, INTERRUPTED, SUCCESS
from launchbay.cli.console import show, show_json
from launchbay.client.asynchronous import AsyncClient
from launchbay.client.display import Line, Table
from launchbay.client.errors import LaunchbayWarning
from launchbay.client.progress import Progress
from launchbay.protocol.errors import InvalidRequest, UnknownDevice
from launchbay.scoring import problems
from launchbay.scoring.problems import Candidate
from launchbay.scoring.scorer import BrokenProblem, Scorer, Settings
from launchbay.scoring.verdicts import UNSETTLED, Score, summary

_FEEDBACK_COLUMNS = 100


def main(options: Namespace) -> int:
    for name in ("jobs", "trials", "timeout", "python_seconds"):
        if (value := getattr(options, name)) is not None and not value > 0:
            raise InvalidRequest(f"--{name.replace('_', '-')} must be above 0.")
    warnings.simplefilter("ignore", LaunchbayWarning)
    candidates = problems.find(options.problem, options.candidates)
    with _results_file(options.resume) as (known, keep), contextlib.closing(Progress()) as progress:
        scores: list[Score] = []

        def on_score(score: Score) -> None:
            scores.append(score)
            keep(score)
            if options.json:
                show_json(score)
                sys.stdout.flush()
            if not (options.json and sys.stdout.isatty()):
                right = sum(each.status == "ok" for each in scores)
                progress.update(f"{len(scores)} of {len(candidates)}, {right} right", len(scores), len(candidates))

        progress.update(f"0 of {len(candidates)}", 0, len(candidates))
        try:
            asyncio.run(_score_all(options, candidates, known, on_score))
        except asyncio.CancelledError:
            return INTERRUPTED
    if not options.json:
        show([_table(scores)])
    show([Line(summary(scores), "strong")], sys.stderr if options.json else sys.stdout)
    return ERROR if any(score.status in UNSETTLED for score in scores) else SUCCESS


@contextlib.contextmanager
def _results_file(path: Path | None) -> Iterator[tuple[dict[str, Score], Callable[[Score], None]]]:
    """The scores that the file holds, and a function that adds one."""
    if path is None:
        yield {}, lambda _: None
        return
    with path.open("a+b") as file:
        file.seek(0)
        *lines, unfinished = file.read().split(b"\n")
        try:
            earlier = [msgspec.json.decode(line, type=Score) for line in lines if line.strip()]
            if not b'{"candidate":'.startswith(unfinished[:13]):
                raise ValueError("its last line is something else")
        except ValueError as error:
            raise InvalidRequest(f"{path} is not a file of scores: {error}. Give --resume a new file.") from None
        file.truncate(file.tell() - len(unfinished))
        known = {score.fingerprint: score for score in earlier if score.status not in UNSETTLED}
        written = {(score.candidate, score.fingerprint) for score in known.values()}

        def keep(score: Score) -> None:
            if score.status not in UNSETTLED and (score.candidate, score.fingerprint) not in written:
                file.write(msgspec.json.encode(score) + b"\n")
                file.flush()

        yield known, keep


def _note(text: str) -> None:
    show([Line(text, "warning")], sys.stderr)


async def _settings(gpu: AsyncClient, options: Namespace) -> Settings:
    """Where a server's devices differ, all launches go to one, so that their times can be compared."""
    devices = await gpu.devices()
    device = next((each for each in devices if options.device in (None, each.id)), None)
    if device is None:
        raise UnknownDevice(f"the server has no device {options.device}. It has {', '.join(d.id for d in devices)}.")
    tolerance = {name: value for name in ("rtol", "atol") if (value := getattr(options, name)) is not None}
    pinned = options.device or any(each.name != device.name for each in devices)
    fields = {"tolerance": tolerance or None, "trials": options.trials, "timeout": options.timeout}
    fields["device"] = device.id if pinned else None
    given = {name: value for name, value in fields.items() if value is not None}
    return Settings(given, device, timed=device.backend == "cuda", python_seconds=options.python_seconds)


def _cancel_when_terminated() -> None:
    """As an interrupt does, so that recording processes and their folders are removed. `nohup` keeps its effect."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            task.get_loop().add_signal_handler(number, task.cancel)


async def _score_all(
    options: Namespace, candidates: list[Candidate], known: dict[str, Score], on_score: Callable[[Score], None]
) -> None:
    waiting, left = enumerate(candidates), Counter(candidate.problem for candidate in candidates)
    reported = set()

    async def work(scorer: Scorer) -> None:
        for number, candidate in waiting:
            if (later := number + 2 * options.jobs) < len(candidates):
                scorer.expect(candidates[later], known)
            try:
                on_score(await scorer.score(candidate, known))
            except BrokenProblem as error:
                if len(left) == 1:
                    raise BrokenProblem(error.detail) from None
                if candidate.problem not in reported:
                    reported.add(candidate.problem)
                    _note(error.detail)
                on_score(error.score)
            left[candidate.problem] -= 1
            if not left[candidate.problem]:
                scorer.forget(candidate.problem)

    async with contextlib.AsyncExitStack() as stack:
        pool = None
        if any(problem.kind != "request" for problem in left):
            from launchbay.scoring.pool import RecordingPool

            pool = stack.enter_context(contextlib.closing(RecordingPool(options.python_seconds, trusted=options.trust)))
            _cancel_when_terminated()
        url = options.url or os.environ.get("LAUNCHBAY_URL")
        gpu = await stack.enter_async_context(AsyncClient(url) if url else AsyncClient.local())
        scorer = Scorer(gpu, pool, await _settings(gpu, options), _note)
        try:
            async with asyncio.TaskGroup() as group:
                if pool is not None and not known:  # a resumed run may have nothing left to launch
                    group.create_task(scorer.load_operators())
                for _ in range(min(options.jobs, len(candidates))):
                    group.create_task(work(scorer))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            for problem in left:
                scorer.forget(problem)


def _table(scores: list[Score]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    def gist(feedback: str | None) -> str:
        lines = (feedback or "").splitlines()
        return next((line for line in lines if "rror" in line), "".join(lines[:1])).strip()[:_FEEDBACK_COLUMNS]

    ranked = sorted(scores, key=lambda each: (each.problem, each.status != "ok", each.median_us or 0, each.candidate))
    columns = {
        "problem": [each.problem for each in ranked] if len({each.problem for each in ranked}) > 1 else [],
        "candidate": [each.candidate for each in ranked],
        "status": [each.status for each in ranked],
        "time": [shown(each.median_us, "{:,.2f} us") for each in ranked],
        "reference": [shown(each.reference_us, "{:,.2f} us") for each in ranked],
        "speed-up": [shown(each.speedup, "{:.2f}x") for each in ranked],
        "own kernels": [shown(each.own_share, "{:.0%}") for each in ranked],
        "feedback": [gist(each.feedback) for each in ranked],
    }
    filled = {head: cells for head, cells in columns.items() if any(cells)}
    return Table(list(filled), list(zip(*filled.values(), strict=True)))
