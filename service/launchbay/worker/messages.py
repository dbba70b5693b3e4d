"""Everything that the scheduler and a worker say to each other. Array bytes travel beside these, in shared memory."""

import mmap
import struct
from importlib.resources import files
from typing import Any, Literal

from msgspec import Struct

from launchbay.binding.plan import Origin, Plan
from launchbay.protocol.errors import LaunchbayError, Timeout, blame
from launchbay.protocol.results import DeviceInfo, Notice, RecordedLaunch, Verification

# The status file, which the scheduler reads when a worker is silent. Its first page has the job in hand, whose
# kernels are running and when their time is up (0 while none are). The device writes the running step's number to
# the second page. A worker that crashes appends its traceback.
STATUS = struct.Struct("<Q?d")
HURRIED_AT = STATUS.size  # a byte that the scheduler sets while other jobs wait for the device
PAGE_BYTES = 1 << 16
STATUS_BYTES = 2 * PAGE_BYTES
NO_STEP, IN_GRAPH = 0xFFFFFFFF, 0xFFFFFFFE
# The service's own modules, which a worker asks for by name, and their files in the folder `kernels`.
TOOLS = {"arrays": ("generate.cu", "compare.cu"), "timing": ("timing.cu",), "heap": ("heap.cu",), "copy": ("copy.cu",)}
TOOL_PREFIX = "__launchbay_tool_"  # of those kernels' symbols, which the sanitizer and the profiler skip


def marker(status: mmap.mmap) -> int:
    return int.from_bytes(status[PAGE_BYTES : PAGE_BYTES + 4], "little")


def marked_step(status: mmap.mmap) -> int | None:
    return None if (number := marker(status)) in (NO_STEP, IN_GRAPH) else number


def timed_out(seconds: float, origin: Origin, step: int | None) -> LaunchbayError:
    detail = f'the {origin} ran for more than its "timeout" of {seconds:g} s. Raise it, or look for an endless loop.'
    return blame(Timeout(detail, fields=["timeout"]), origin, step)


def held_too_long(plan: Plan, work: str) -> LaunchbayError:
    detail = (
        f"{work} took all the {plan.allowance:g} s for which the request may hold the device, counting the time to "
        'make and compare arrays. Raise "timeout", or ask for fewer "trials" or smaller arrays.'
    )
    return blame(Timeout(detail, fields=["timeout", "trials"]), "kernel")


def tools_source(name: str) -> str:
    folder = files("launchbay.worker") / "kernels"
    return "\n".join((folder / file).read_text() for file in ("common.cuh", *TOOLS[name]))


class Message(Struct, array_like=True, tag=True):
    pass


class Job(Message):
    serial: int
    plan: Plan
    segments: list[int]  # by the numbers that the plan gives them
    session: int | None  # a tuning request, whose jobs share inputs and the reference's results
    borrow: bool  # large stored buffers may be passed read-only in place of a copy, and long loops run as graphs
    images: dict[str, bytes]  # of modules that are new to the worker, which would else have to ask for them
    early: bool  # sent while another job ran, and to be skipped without an answer unless that one ends `quickly`


class Image(Message):
    data: bytes


class Memory(Message):
    """Comes with a file descriptor: a segment's, or a stored buffer's."""

    offset: int
    size: int
    sealed: bool = False


class Refusal(Message):
    problem: dict[str, Any]


class Forget(Message):
    segments: list[int] = []
    sessions: list[int] = []


class Trim(Message):
    """Give back unused device memory, and with `buffers` the cached ones too. Answered by Status."""

    buffers: bool


class Attach(Message):
    """The first message, with the status file's descriptor."""


class Quit(Message):
    """Exit in good order, so that a tool that runs the worker writes its report."""


ToWorker = Quit | Attach | Job | Image | Memory | Refusal | Forget | Trim


class Opened(Message):
    device: DeviceInfo
    gpus: int
    driver: str | None
    runtime: str | None


class Status(Message):
    """The worker is ready for a job."""

    free_memory_bytes: int


class Need(Message):
    """Answered by Image, Memory or Refusal."""

    kind: Literal["tools", "image", "segment", "buffer"]
    id: str | int


class Timings(Struct, array_like=True):
    samples_us: list[float]
    occupancy: float
    operator_us: float | None = None


class Done(Message):
    stdout: str
    warnings: list[Notice]
    run_ms: float
    trial: int  # which draw of the random inputs the verdict and the outputs are of
    verification: Verification | None
    timings: Timings | None
    reference_timings: Timings | None
    launches: dict[int, list[RecordedLaunch]] = {}  # of launchers that ran live, by step
    quickly: bool = False


class Failed(Message):
    """The job failed, or the device could not be opened."""

    problem: dict[str, Any]
    fatal: bool  # the worker can run nothing more
    borrowed: bool = False  # perhaps only because a kernel wrote to a borrowed buffer
    in_graph: bool = False  # only a run without graphs can tell which step it was
    running: bool = False  # its kernel holds the device until the process has ended


FromWorker = Opened | Status | Need | Done | Failed
