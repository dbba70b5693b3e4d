"""Scores candidates: prepares each problem once, records each candidate, and launches it on the problem's cases."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from launchbay import __version__
from launchbay.client import calls, files
from launchbay.client.asynchronous import AsyncClient
from launchbay.client.results import Result
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import Benchmark, DeviceInfo
from launchbay.recording.program import UNJUDGED, Program
from launchbay.scoring import launches, messages, tolerances
from launchbay.scoring.declarations import check_includes
from launchbay.scoring.messages import Case
from launchbay.scoring.problems import Candidate, Problem
from launchbay.scoring.verdicts import INCOMPLETE, NOT_SCORED, Score, Verdict, verdict_of

if TYPE_CHECKING:
    from launchbay.scoring.pool import RecordingPool

_TRIALS = 5
_MOST_TUNED, _MOST_TUNINGS = 256, 64
_TUNING_SECONDS = 0.1


@dataclass(frozen=True)
class Settings:
    """`fields` are launch fields that replace the problem's own."""

    fields: dict[str, Any]
    device: DeviceInfo
    timed: bool
    python_seconds: float

    @property
    def placement(self) -> dict[str, Any]:
        """The fields that also hold for a launch that judges nothing."""
        return {name: value for name, value in self.fields.items() if name in ("device", "timeout")}


class BrokenProblem(LaunchbayError):
    """Its reference does not run, or does not agree with itself."""

    code = "broken_problem"


class Scorer:
    def __init__(
        self, gpu: AsyncClient, pool: "RecordingPool | None", settings: Settings, note: Callable[[str], None]
    ) -> None:
        self._gpu = gpu
        self._pool = pool
        self._settings = settings
        self._note = note
        self._prepared: dict[Problem, asyncio.Task[list[Case]]] = {}

    def _fingerprint(self, candidate: Candidate, text: str) -> str:
        options = self._settings.fields, self._settings.python_seconds, self._settings.device.name
        facts = __version__, options, candidate.problem.files, text, candidate.path.suffix
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]

    def forget(self, problem: Problem) -> None:
        if task := self._prepared.pop(problem, None):
            task.cancel()

    def expect(self, candidate: Candidate, known: dict[str, Score]) -> None:
        """Begins to prepare its problem, so that the device is not idle between one problem and the next."""
        if not known or self._fingerprint(candidate, files.text(candidate.path)) not in known:
            self._preparation(candidate.problem)

    def _preparation(self, problem: Problem) -> asyncio.Task[list[Case]]:
        if problem not in self._prepared:
            self._prepared[problem] = task = asyncio.create_task(self._prepare(problem))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # the run may end before it is read
        return self._prepared[problem]

    async def _cases(self, problem: Problem) -> list[Case]:
        """Raises BrokenProblem."""
        return await asyncio.shield(self._preparation(problem))

    async def score(self, candidate: Candidate, known: dict[str, Score]) -> Score:
        """Candidates are sent as text, so one that includes a local file, such as the reference, does not get it."""
        problem, text = candidate.problem, files.text(candidate.path)
        fingerprint = self._fingerprint(candidate, text)
        score = Score(candidate=candidate.name, problem=problem.name, fingerprint=fingerprint, status="ok")
        if earlier := known.get(fingerprint):
            return replace(earlier, candidate=score.candidate, problem=score.problem)
        try:
            await self._judge(score, problem, await self._cases(problem), text, candidate.path.suffix == ".py")
        except BrokenProblem as error:
            score.status, score.feedback = NOT_SCORED, "the problem cannot be run."
            raise BrokenProblem(error.detail, score=score) from None
        except (Verdict, LaunchbayError) as error:
            verdict = error if isinstance(error, Verdict) else verdict_of(error)
            score.status, score.feedback = verdict.status, verdict.feedback
            if verdict is not error and verdict.status == "timeout" and self._settings.device.backend == "cpu":
                score.feedback += " The CPU device is far slower than a GPU, so it may be right."
        return score

    async def _judge(self, score: Score, problem: Problem, cases: list[Case], text: str, is_python: bool) -> None:
        if problem.kind == "request":
            result = await self._launch(_request(problem, text), "the problem's inputs", timed=True)
            return _add_times(score, result.benchmark)
        if problem.kind == "challenge" and not is_python:
            check_includes(text)
            programs = [launches.solve_program(case, text) for case in cases]
        else:
            programs = await self._record(problem, cases, text, is_python)
        results = [await self._run(case, program) for case, program in zip(cases, programs, strict=True)]
        if not cases[-1].timed:
            raise Verdict(INCOMPLETE, "it passed the functional tests. The performance test could not be run.")
        _add_times(score, results[-1].benchmark)
        if early := programs[-1].timed_preparation:
            score.feedback = f"{early} of its steps come from its import or its constructor, and count in its time."
        if all("op" in step for step in programs[-1].steps):
            score.own_share = 0.0

    async def _run(self, case: Case, program: Program) -> Result:
        fields = launches.launch_fields(case, program) | ({"trials": _TRIALS} if case.reference else {})
        try:
            return await self._launch(fields, case.name, timed=case.timed)
        except Verdict:
            if (zeroed := launches.with_zeroed_outputs(case)) is None:
                raise
        await self._launch(launches.launch_fields(zeroed, program), case.name, timed=False)
        raise Verdict("mismatch", f"its results for {case.name} are right only if the output starts as zeros.")

    async def _launch(self, fields: dict[str, Any], case: str, *, timed: bool) -> Result:
        benchmark = fields.get("benchmark", True) if timed and self._settings.timed else None
        overrides: dict[str, Any] = self._settings.fields | {"benchmark": benchmark, "outputs": [], "strict": False}
        if fields.get("reference") is None:
            overrides.pop("trials", None)
        result = await self._gpu.launch(**fields | overrides)
        if not result:
            raise Verdict("mismatch", f"its results are wrong for {case}.")
        return result

    async def _record(self, problem: Problem, cases: list[Case], text: str, is_python: bool) -> list[Program]:
        assert self._pool is not None
        model = problem.files["problem.py"] if problem.kind == "model" else None
        job = messages.Record(text, is_python, model, [case.call for case in cases], self._settings.device)
        report = await self._pool.run(job, _Answerer(self._gpu, self._settings, cases).answer)
        if not isinstance(report, messages.Recorded) or len(report.programs) != len(cases):
            raise launches.forged()
        return report.programs

    async def _prepare(self, problem: Problem) -> list[Case]:
        try:
            if problem.kind == "request":
                await self._launch(_request(problem, problem.files["reference.cu"]), "its own reference", timed=False)
                return []
            if problem.kind == "model":
                return await self._checked(await self._describe(problem, "model"))
            return [*await self._describe(problem, "tests"), *await self._performance_test(problem)]
        except (Verdict, LaunchbayError) as error:
            raise BrokenProblem(f"the problem {problem.name} cannot be run: {_cause(error)}") from None

    async def load_operators(self) -> None:
        """The worker imports PyTorch for its first operator. It can do that while this machine imports its own."""
        step = {"op": "aten.neg.default", "args": {"self": {"array": "x"}}, "results": ["y"]}
        arrays = {name: {"dtype": "float32", "shape": [1]} for name in "xy"}
        with contextlib.suppress(LaunchbayError):  # a problem's own launch meets the same error, and reports it
            await self._gpu.launch(arrays=arrays, steps=[step], outputs=[], **self._settings.placement)

    async def _describe(self, problem: Problem, kind: Any) -> list[Case]:
        assert self._pool is not None
        report = await self._pool.run(messages.Describe(kind, problem.files, self._settings.device))
        if not isinstance(report, messages.Described) or not report.cases:
            raise Verdict("python_error", "it has no tests.")
        return report.cases

    async def _checked(self, cases: list[Case]) -> list[Case]:
        """A reference that fails against itself would fail every candidate."""
        for case in cases:
            assert case.reference is not None
            await self._launch(launches.launch_fields(case, case.reference), "its own reference", timed=False)
        return cases

    async def _allowing_for_rounding(self, case: Case) -> Case:
        """Given only `rtol`, the server reports as each `atol` that share of the reference's typical size."""
        assert case.reference is not None and case.tolerance is not None
        fields = launches.launch_fields(case, case.reference) | self._settings.placement
        fields["tolerance"] = {"rtol": tolerances.rounding_rtol(case.tolerance)}
        result = await self._gpu.launch(**fields, strict=False)
        assert result.verification is not None
        rounding = {
            name: result.verification.outputs[name].atol if view["dtype"] == "float32" else 0.0
            for name, view in zip(fields["compare"], case.outputs.values(), strict=True)
        }
        return replace(case, tolerance=tolerances.raised(case.tolerance, rounding))

    async def _performance_test(self, problem: Problem) -> list[Case]:
        """On the device if the reference can be recorded. Otherwise its results are computed here, and uploaded."""
        causes: list[str] = []
        for kind in ("timed on device", "timed on host"):
            try:
                (case,) = await self._describe(problem, kind)
                if case.reference:
                    return await self._checked([await self._allowing_for_rounding(case)])
                self._note(f"the reference of {problem.name} runs on this machine, and gives no speed-up: {causes[0]}")
                return [case]
            except (Verdict, LaunchbayError) as error:
                causes.append(_cause(error))
                if messages.TOO_LARGE in causes:
                    break
        self._note(f"the performance test of {problem.name} cannot be run, so no candidate is ok: {causes[-1]}")
        return []


class _Answerer:
    """Asks the server on a candidate's behalf. The candidate learns shapes and a ranking, and nothing of any value."""

    def __init__(self, gpu: AsyncClient, settings: Settings, cases: Sequence[Case]) -> None:
        self._gpu = gpu
        self._settings = settings
        self._cases = cases
        self._tunings = 0

    async def answer(self, question: messages.Question) -> dict[str, Any]:
        if not 0 <= question.call < len(self._cases):
            raise launches.forged()
        if question.kind == "tune":
            return await self._tune(self._cases[question.call], question.fields.get("variants"))
        launches.check_launcher_call(question.fields)
        return await self._ask("record", question.fields | {"device": self._settings.device.id})

    async def _ask(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        return await self._gpu._drive(calls.answer(self._gpu, kind, fields))

    async def _tune(self, case: Case, variants: Any) -> dict[str, Any]:
        if not isinstance(variants, list) or not variants or not all(isinstance(each, dict) for each in variants):
            raise launches.forged()
        self._tunings += case.timed
        chosen = 0
        if case.timed and self._settings.timed and self._tunings <= _MOST_TUNINGS:
            tried = [launches.joined(case, each.get("arrays"), each.get("steps"), tuning=True) for each in variants]
            fields = UNJUDGED | {"variants": tried[:_MOST_TUNED], "benchmark": {"seconds": _TUNING_SECONDS}}
            chosen = (await self._ask("tune", fields | self._settings.placement))["variants"][0]["index"]
        return {"variants": [{"index": chosen, "status": "ok"}]}


def _request(problem: Problem, source: str) -> dict[str, Any]:
    task: dict[str, Any] = json.loads(problem.files["request.json"])
    return task | {"source": source, "reference": task.get("reference", {}) | {"source": problem.files["reference.cu"]}}


def _cause(error: Verdict | LaunchbayError) -> str:
    """For whoever runs `score`, so in full. Raises an error that is not about what was launched."""
    if isinstance(error, Verdict):
        return error.feedback
    verdict_of(error)
    return error.detail


def _add_times(score: Score, benchmark: Benchmark | None) -> None:
    if benchmark is not None:
        score.median_us, score.reference_us = benchmark.median_us, benchmark.reference_us
        score.speedup = None if benchmark.speedup is None else round(benchmark.speedup, 4)
        score.own_share = round(max(0.0, 1 - (benchmark.operator_us or 0) / benchmark.median_us), 3)
