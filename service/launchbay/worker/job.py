"""Carries out one plan: its trials, its benchmark and its outputs."""

from launchbay.protocol.results import Notice
from launchbay.worker.benchmark import Benchmark
from launchbay.worker.contents import Contents, ProtectedArrays
from launchbay.worker.messages import Done, held_too_long
from launchbay.worker.printed import MAX_PRINTED_BYTES
from launchbay.worker.rounds import Rounds


def perform(rounds: Rounds, protected: ProtectedArrays | None) -> Done:
    job, spec, printed = rounds.job, rounds.job.plan, rounds.resources.printed.output
    benchmark = Benchmark(rounds, spec.measurement, protected) if spec.measurement and protected else None
    trials = spec.trials - (benchmark.timed_trials if benchmark else 0)
    started = rounds.resources.now()
    for trial in range(trials):
        if trial and rounds.resources.now() > started + spec.allowance:
            raise held_too_long(spec, f"{trial} of {spec.trials} trials")
        last = trial == trials - 1
        repeats = last and benchmark is not None and not benchmark.redraws
        contents = Contents(rounds.resources, job.segments, trial, protected, repeats=repeats)
        rounds.run_kernel(contents)
        stdout, cut = printed.take()
        verification = rounds.verdict(contents, reported=last or not trial)
        if spec.reference is not None:
            printed.take()
        if verification and not verification.passed:
            break
    done = Done(stdout, [], 1000 * rounds.time_limits["kernel"].used / (trial + 1), trial, verification, None, None)
    done.launches = rounds.runs["kernel"].live_launches()
    if cut:
        message = f"only the first {MAX_PRINTED_BYTES} bytes of printed output are returned."
        done.warnings.append(Notice("stdout_truncated", message))
    passed = verification is None or verification.passed
    if rounds.verifier is not None and verification is not None:
        rounds.verifier.require_meaning()
        if spec.trials > 1:
            verification.trial = spec.trials - 1 if passed else trial
    if benchmark is not None and (passed or job.session is None):
        benchmark.measure(done, contents)
    else:
        rounds.download()
    if rounds.verifier is not None:
        done.warnings += rounds.verifier.warnings.values()
    return done
