"""What is said about a candidate. None of it holds a value that the candidate read or computed on the device."""

from collections.abc import Sequence

from msgspec import Struct

from launchbay.client.display import inert
from launchbay.protocol.errors import LaunchbayError

NOT_SCORED, INCOMPLETE = "not_scored", "incomplete"
UNSETTLED = (NOT_SCORED, INCOMPLETE)  # which another run may settle
SPEEDUPS = (1, 2)  # the values of p for which fast_p is given

_MOST_FEEDBACK = 4000
_AFTER_RUNNING = {
    "out_of_bounds": "a kernel accessed memory just outside an array.",
    "kernel_fault": "a kernel used an illegal or misaligned address, trapped or failed an assertion.",
    "timeout": "it ran past the time limit on the device.",
    "out_of_memory": "it needs more memory than the device has.",
    "unsupported": "after it had read device memory back, its launcher did something that is not supported.",
}
_KINDS = {
    "race": "a kernel has a race in shared memory.",
    "unwritten": "a kernel's result depends on shared memory that it never wrote.",
    "barrier": "a kernel waits for threads that can never come.",
}
_ABOUT_CODE = {"compile_error", "unknown_kernel", "unsupported", "too_large"}
_ABOUT_CODE |= {"argument_mismatch", "invalid_launch", "invalid_request", "launcher_failed"}


class Verdict(Exception):
    """The candidate is not right, or cannot be scored."""

    def __init__(self, status: str, feedback: str) -> None:
        super().__init__(feedback)
        self.status = status
        self.feedback = inert(feedback[:_MOST_FEEDBACK])[:_MOST_FEEDBACK]


class Score(Struct, kw_only=True):
    """One line of results. `fingerprint` covers all that it depends on, so that a later run can reuse it."""

    candidate: str
    status: str
    feedback: str | None = None
    median_us: float | None = None
    reference_us: float | None = None
    speedup: float | None = None
    own_share: float | None = None
    problem: str
    fingerprint: str


def verdict_of(error: LaunchbayError) -> Verdict:
    """Raises the error if it is neither the candidate's nor the problem's, as with a refused key."""
    if error.code in ("internal_error", "unavailable", "busy"):
        return Verdict(NOT_SCORED, error.detail)
    if error.status not in (413, 422):
        raise error
    if error.extra.get("origin") == "reference":
        return Verdict(NOT_SCORED, f"the reference failed with {error.code}.")
    if error.code in _ABOUT_CODE and not error.extra.get("started"):
        return Verdict(error.code, error.extra.get("log") or error.detail)
    general = _AFTER_RUNNING.get(error.code, "it failed while it ran on the device.")
    return Verdict(error.code, _KINDS.get(error.extra.get("kind", ""), general))


def summary(scores: Sequence[Score]) -> str:
    """KernelBench's fast_p is the share of candidates that are right and more than p times as fast as the reference."""
    scored = [score for score in scores if score.status != NOT_SCORED]
    right = [score for score in scored if score.status == "ok"]
    parts = [f"{len(right)} of {len(scored)} right ({len(right) / max(1, len(scored)):.1%})"]
    if speedups := [score.speedup for score in right if score.speedup is not None]:
        parts += [f"fast_{p} {sum(each > p for each in speedups) / len(scored):.1%}" for p in SPEEDUPS]
        if untimed := len(right) - len(speedups):
            parts.append(f"{untimed} right with no speed-up to count")
    elif right:
        parts.append("no fast_p, as no speed-up was measured")
    if incomplete := sum(score.status == INCOMPLETE for score in scores):
        parts.append(f"{incomplete} passed only the functional tests")
    if skipped := len(scores) - len(scored):
        parts.append(f"{skipped} not scored")
    return ", ".join(parts)
