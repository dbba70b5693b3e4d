"""What the clients' methods return."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

from launchbay.client import charts, reports
from launchbay.client.arrays import Array, as_torch
from launchbay.client.display import Block, Printable, as_text, inert
from launchbay.client.errors import MismatchWarning, warn
from launchbay.client.handles import Buffer
from launchbay.protocol.results import DeviceInfo, Devices, LaunchResult, TuneResult, Verification

Rebuild = Callable[["Result"], Any]  # what a function returned, from the outputs
_MOST_PLOTS = 8


class Result(Printable):
    """A finished launch. `result["c"]` is an output, and the attributes are the fields of `reply`.

    After a mismatch the result is false. It also warns if its outputs are read, or it is dropped, before the
    program has looked at `verification`, tested the result or printed it.
    """

    def __init__(self, reply: LaunchResult, outputs: dict[str, Array], rebuild: Rebuild | None = None) -> None:
        self.reply = reply
        self._rebuild = rebuild
        self.module = reply.module
        self.kernel = reply.kernel
        self.device = reply.device
        self.grid = reply.grid
        self.block = reply.block
        self.entry = reply.entry
        self.launches = reply.launches or []
        self.stdout = reply.stdout
        self.warnings = reply.warnings
        self.timing = reply.timing
        self.benchmark = reply.benchmark
        self.profile = reply.profile
        self.seeds = reply.seeds or {}
        self.omitted = reply.omitted or []
        self.buffers = {name: Buffer(stored) for name, stored in reply.buffers.items()} if reply.buffers else {}
        self._outputs = outputs
        self._alarm = None
        if reply.verification and not reply.verification.passed:
            self._alarm = MismatchWatch.alarm_for(self, reply.verification)

    @property
    def verification(self) -> Verification | None:
        """None unless the launch had `expect` or `reference`."""
        self._acknowledge()
        return self.reply.verification

    @property
    def outputs(self) -> dict[str, Array]:
        if self._alarm:
            self._alarm()
        return self._outputs

    def __getitem__(self, name: str) -> Array:
        if name not in self._outputs:
            returned = ", ".join(self._outputs) or "nothing"
            if not isinstance(name, str):
                raise KeyError(
                    f"outputs go by their parameters' names, not by position. The launch returned {returned}."
                )
            raise KeyError(f"{name} was not returned: name it in outputs=[...]. The launch returned {returned}.")
        return self.outputs[name]

    def torch(self, name: str) -> Any:
        """An output as a PyTorch tensor on the CPU."""
        return as_torch(self[name])

    @property
    def value(self) -> Any:
        """What the function of a `call` returned, with its tensors on the CPU."""
        if self._rebuild is None:
            raise AttributeError("only the result of `call` has a value. A launch's outputs go by name: result[name].")
        return self._rebuild(self)

    def __contains__(self, name: str) -> bool:
        return name in self._outputs

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __bool__(self) -> bool:
        return self.verification is None or self.verification.passed

    def __reduce__(self) -> tuple[type["Result"], tuple[Any, ...]]:
        self._acknowledge()  # the copy takes over the duty to warn
        return Result, (self.reply, self._outputs, self._rebuild)

    def report(self) -> list[Block]:
        self._acknowledge()
        return reports.launch(self.reply, self._outputs)

    def pictures(self) -> dict[str, str]:
        compared = self.verification.outputs if self.verification else {}
        large = [name for name, array in self._outputs.items() if array.size > reports.MOST_SHOWN_VALUES]
        large.sort(key=lambda name: name not in compared or compared[name].passed)
        pictures = {
            f"Plot of {name}": charts.array(name, self._outputs[name], compared[name].first if name in compared else ())
            for name in large[:_MOST_PLOTS]
        }
        roofline = charts.roofline(self.benchmark, self.kernel)
        return pictures | {"Roofline": roofline} if roofline else pictures

    def __repr__(self) -> str:
        """A mismatch comes first, since test runners and debuggers show only the start."""
        verdict = self.verification
        return f"{inert(reports.first_mismatch(verdict))}\n{self}" if verdict and not verdict.passed else str(self)

    def _acknowledge(self) -> None:
        if self._alarm:
            self._alarm.detach()


class MismatchWatch:
    """Takes the place of the warnings for the results that are made while it is entered, in any thread."""

    _entered: ClassVar[list["MismatchWatch"]] = []

    def __init__(self) -> None:
        self._alarms: list[Callable[[], object]] = []
        self._missed: list[MismatchWarning] = []

    def __enter__(self) -> Self:
        self._entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.remove(self)

    @classmethod
    def alarm_for(cls, result: Result, verification: Verification) -> "weakref.finalize[..., Result]":
        if not cls._entered:
            return weakref.finalize(result, _report_mismatch, warn, result.kernel, verification)
        watch = cls._entered[-1]
        alarm = weakref.finalize(result, _report_mismatch, watch._missed.append, result.kernel, verification)
        watch._alarms.append(alarm)
        return alarm

    def unnoticed(self) -> str:
        """The mismatches that nobody has looked at so far, whether their results are still held or not."""
        for alarm in self._alarms:
            alarm()
        return "\n".join(map(str, self._missed))


def _report_mismatch(report: Callable[[MismatchWarning], object], kernel: str, verification: Verification) -> None:
    advice = "Check result.verification, or pass strict=True."
    report(
        MismatchWarning(f"{kernel} failed its verification. {advice}\n{as_text(reports.verification(verification))}")
    )


class Tuning(Printable, TuneResult):
    """The variants, with the correct ones first and fastest first. False if none is correct."""

    space_size: int | None = None  # the combinations that a search chose from

    def __bool__(self) -> bool:
        return self.best is not None

    def report(self) -> list[Block]:
        return reports.tuning(self, self.space_size)

    def pictures(self, subject: str = "variants") -> dict[str, str]:
        roofline = self.best and charts.roofline(self.best.benchmark, reports.settings(self.best.settings))
        return {"Ranking": charts.ranking(self, subject)} | ({"Roofline": roofline} if roofline else {})


class Sweep(Printable, list[tuple[dict[str, Any], Tuning]]):
    """Each combination of sizes, with its tuning."""

    def report(self) -> list[Block]:
        return reports.sweep(self)


class DeviceList(Printable, list[DeviceInfo]):
    def __init__(self, reply: Devices) -> None:
        super().__init__(reply.devices)
        self.reply = reply
        self.versions = reply.versions

    def report(self) -> list[Block]:
        return reports.devices(self, self.versions)
