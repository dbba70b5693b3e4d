"""What there is to say about each kind of reply. The client's objects and the command line both show these."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from launchbay.client.arrays import Array
from launchbay.client.display import Block, Line, Table, Tone
from launchbay.protocol import results
from launchbay.protocol.code import PTX_FILE, SOURCE_FILE
from launchbay.protocol.errors import LaunchbayError

_MAIN_NAMES = (None, SOURCE_FILE, PTX_FILE)
_EDGE_VALUES = 3
_TOP_ROWS = 10
MOST_SHOWN_VALUES = 4 * _EDGE_VALUES
_MAX_LISTED = 20
_MAX_SOURCE_LINE = 200
_TONES: dict[str, Tone] = {"error": "bad", "warning": "warning", "note": "plain"}


def devices(found: Iterable[results.DeviceInfo], versions: results.Versions) -> list[Block]:
    rows = [
        [
            *(device.id, device.name, device.compute_capability, str(device.multiprocessors)),
            *(size(device.memory_bytes), size(device.free_memory_bytes), size(device.max_shared_bytes)),
        ]
        for device in found
    ]
    known = [f"{name} {version}" for name, version in msgspec.structs.asdict(versions).items() if version]
    heads = ["device", "name", "capability", "SMs", "memory", "free", "shared per block"]
    return [Table(heads, rows), Line(", ".join(known), "faint")]


def module(info: results.ModuleInfo, code: Mapping[str, Any], file: str | None = None) -> list[Block]:
    blocks = diagnostics(info.diagnostics, code, file)
    blocks.append(Line(f"module {info.module} for {info.arch}{', cached' if info.cached else ''}", "strong"))
    rows = [
        [
            _signature(kernel),
            *(str(kernel.registers), size(kernel.shared_bytes), size(kernel.local_bytes)),
        ]
        for kernel in info.kernels
    ]
    if rows:
        blocks.append(Table(["kernel", "registers", "shared", "local"], rows))
    if info.entries:
        blocks.append(Table(["entry"], [[_signature(entry)] for entry in info.entries]))
    if info.globals:
        rows = [[variable.name, variable.type, variable.space, size(variable.size)] for variable in info.globals]
        blocks.append(Table(["variable", "type", "space", "size"], rows))
    if info.templates:
        blocks.append(Line(f"templates, to be named with their arguments: {', '.join(info.templates)}"))
    elif not info.kernels:
        blocks.append(Line("The code has no kernel.", "warning"))
    return blocks


def _signature(function: results.KernelInfo | results.EntryInfo) -> str:
    return f"{function.name}({', '.join(f'{param.type} {param.name}' for param in function.params)})"


def diagnostics(found: Sequence[results.Diagnostic], code: Mapping[str, Any], file: str | None) -> list[Block]:
    """Each message above the line that it is about. `file` is the user's name for the main text."""
    blocks: list[Block] = []
    for diagnostic in found[:_MAX_LISTED]:
        place, quoted = _locate(diagnostic.file, diagnostic.line, code, file)
        blocks += [Line(f"{place}{diagnostic.severity}: {diagnostic.message}", _TONES[diagnostic.severity]), *quoted]
    return blocks + _more(found)


def _locate(name: str | None, line: int | None, code: Mapping[str, Any], file: str | None) -> tuple[str, list[Block]]:
    if line is None:
        return "", []
    text = (code.get("headers") or {}).get(name)
    if text is None and name in _MAIN_NAMES:
        text, name = code.get("source") or code.get("ptx"), file or name
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if isinstance(text, str) else []
    quoted = [Line(f"{line:>6} | {found[:_MAX_SOURCE_LINE]}") for found in lines[line - 1 : line]]
    return f"{name}:{line}: " if name else f"line {line}: ", [*quoted]


def error(failure: LaunchbayError, request: Mapping[str, Any], files: Mapping[str, str]) -> list[Block]:
    """What an error's extra fields add to its message. `files` may name the code of the "kernel" and "reference"."""
    extra = failure.extra
    code = _code_at_fault(extra, request)
    file = files.get("kernel" if code is request else "reference")
    blocks = diagnostics(msgspec.convert(extra.get("diagnostics", []), list[results.Diagnostic]), code, file)
    if isinstance(extra.get("line"), int) and not blocks:
        blocks += _locate(extra.get("file"), extra["line"], code, file)[1]
    if "verification" in extra:
        blocks += verification(msgspec.convert(extra["verification"], results.Verification))
    for finding in extra.get("findings", [])[:_MAX_LISTED]:
        place, quoted = _locate(finding.get("file"), finding.get("line"), code, file)
        who = f" in thread {finding['thread']} of block {finding['block']}" if finding.get("thread") else ""
        blocks += [Line(f"{place}{finding.get('message') or finding['kind']}{who}", "bad"), *quoted]
    return blocks + _more(extra.get("findings", [])) + _printed(extra.get("stdout", ""))


def _code_at_fault(extra: Mapping[str, Any], request: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of the request that has the code, or nothing where that is in doubt."""
    launch = request.get("reference", {}) if extra.get("origin") == "reference" else request
    if _steps_have_code(launch):
        return {}
    return launch if _has_code(launch) else request


def _has_code(launch: Mapping[str, Any]) -> bool:
    return not launch.keys().isdisjoint(("source", "ptx", "binary", "module"))


def _steps_have_code(launch: Mapping[str, Any]) -> bool:
    steps = launch.get("steps")
    return isinstance(steps, list) and any(
        _has_code(step) or _steps_have_code(step) for step in steps if isinstance(step, Mapping)
    )


def launch(reply: results.LaunchResult, outputs: Mapping[str, Array]) -> list[Block]:
    geometry = f"grid {_extent(reply.grid)}, block {_extent(reply.block)}"
    blocks: list[Block] = [Line(f"{reply.kernel} on {reply.device}: {geometry}", "strong")]
    if reply.entry is not None:
        blocks = [Line(f"{reply.entry} on {reply.device}", "strong"), *_launches(reply.launches or [])]
    blocks += _printed(reply.stdout)
    rows = [[name, array.dtype.name, _extent(array.shape), _preview(array)] for name, array in outputs.items()]
    if rows:
        blocks.append(Table(["output", "dtype", "shape", "values"], rows))
    for label, entries in (("seeds", reply.seeds), ("kept", reply.buffers)):
        if entries:
            blocks.append(Line(f"{label}: {settings(entries)}", "faint"))
    if reply.omitted:
        blocks.append(Line(f"not returned, unless named in outputs: {', '.join(reply.omitted)}", "faint"))
    if reply.benchmark:
        blocks += _benchmark(reply.benchmark)
    if reply.profile:
        blocks.append(Table(["metric", "value"], _flatten(reply.profile)))
    timing = reply.timing
    spent = f"queue {timing.queue_ms:.1f} ms, compile {timing.compile_ms:.1f} ms, run {timing.run_ms:.2f} ms"
    blocks += [Line(f"{spent}, total {timing.total_ms:.1f} ms", "faint"), *_warnings(reply.warnings)]
    return blocks + (verification(reply.verification) if reply.verification else [])


def _launches(made: Sequence[results.RecordedLaunch]) -> list[Block]:
    rows = [[each.kernel, _extent(each.grid), _extent(each.block), size(each.shared_bytes)] for each in made]
    if not rows:
        return [Line("It launched no kernel.", "warning")]
    return [Table(["launch", "grid", "block", "shared"], rows[:_MAX_LISTED]), *_more(rows)]


def verification(verdict: results.Verification) -> list[Block]:
    blocks: list[Block] = []
    trial = "" if verdict.trial is None else f" in trial {verdict.trial}"
    for name, found in sorted(verdict.outputs.items(), key=lambda item: not item[1].passed):
        errors = f"max error {_number(found.max_abs_error)}, rtol {found.rtol:.3g}, atol {found.atol:.3g}"
        if found.passed:
            blocks.append(Line(f"passed: {name} ({errors})", "good" if verdict.passed else "plain"))
            continue
        count = f"{found.mismatches:,} wrong value{'' if found.mismatches == 1 else 's'}"
        rows = [[miss.place, _number(miss.got, 9), _number(miss.expected, 9)] for miss in found.first]
        blocks.append(Line(f"MISMATCH: {name} has {count}{trial} ({errors})", "bad"))
        blocks.append(Table(["index", "got", "expected"], rows))
    return blocks


def first_mismatch(verdict: results.Verification) -> str:
    """A failed verification in one short line."""
    name, found = next(item for item in verdict.outputs.items() if not item[1].passed)
    wrong = [f"{name}{each.place} is {_number(each.got, 9)}, not {_number(each.expected, 9)}" for each in found.first]
    return f"MISMATCH: {wrong[0] if wrong else name} ({found.mismatches:,} wrong)"


def _benchmark(timed: results.Benchmark) -> list[Block]:
    spread = f"min {duration(timed.min_us)}, sd {duration(timed.stddev_us)}, {timed.samples} samples"
    lines = [f"median {duration(timed.median_us)} ({spread}, {timed.cache} cache), occupancy {timed.occupancy:.0%}"]
    lines += rates(timed)
    if timed.reference_us is not None and timed.speedup is not None:
        interval = " ({:.2f} to {:.2f})".format(*timed.speedup_interval) if timed.speedup_interval else ""
        took = duration(timed.reference_us)
        lines.append(f"{timed.speedup:.2f}x the speed of the reference{interval}, which took {took}")
    return [Line(text, "strong") for text in lines]


def rates(timed: results.Benchmark) -> list[str]:
    """Each rate, with its share of a peak only where that peak can be named."""
    lines = []
    for rate, peak, unit, limit in (
        (timed.flops_per_second, timed.peak_flops_per_second, "GFLOP/s", timed.arithmetic),
        (timed.bytes_per_second, timed.peak_bytes_per_second, "GB/s", "memory"),
    ):
        if rate is None:
            continue
        line = f"{rate / 1e9:,.2f} {unit}"
        if peak and rate > peak:
            line += f", above the {limit} peak of {peak / 1e9:,.0f}: a cache serves some, or fewer bytes move"
        elif peak:
            line += f", {rate / peak:.1%} of the {limit} peak of {peak / 1e9:,.0f}"
        lines.append(line)
    return lines


def tuning(reply: results.TuneResult, space_size: int | None = None) -> list[Block]:
    """The fastest variants, and the first of each kind of failure."""
    correct = [variant for variant in reply.variants if variant.status == "ok"]
    failed = {variant.status: variant for variant in reversed(reply.variants) if variant.status != "ok"}
    shown = reply.variants if len(reply.variants) <= _TOP_ROWS else [*correct[:_TOP_ROWS], *failed.values()]
    names, fastest = labels(shown), _median(reply.best)
    rows = []
    for variant, label in zip(shown, names, strict=True):
        median = _median(variant)
        times = [duration(median), f"{median / fastest:.2f}x"] if median and fastest else ["", ""]
        rows.append([label, *times, _outcome(variant)])
    blocks: list[Block] = [Table(["variant", "median", "relative", "status"], rows)]
    if len(shown) < max(len(reply.variants), space_size or 0):
        counts = ", ".join(f"{count:,} {status}" for status, count in Counter(v.status for v in reply.variants).items())
        of_space = f" of {space_size:,}" if (space_size or 0) > len(reply.variants) else ""
        blocks.append(Line(f"tried {len(reply.variants):,}{of_space}: {counts}", "faint"))
    verdict = Line(f"best: {names[0]}", "good") if reply.best else Line("NO VARIANT IS CORRECT", "bad")
    return [*blocks, *_warnings(reply.warnings), verdict]


def sweep(tunings: Iterable[tuple[Mapping[str, Any], results.TuneResult]]) -> list[Block]:
    rows = [
        [settings(size), labels(each.variants)[0], duration(_median(each.best) or 0)]
        if each.best
        else [settings(size), f"NO VARIANT IS CORRECT ({_outcome(each.variants[0])})", ""]
        for size, each in tunings
    ]
    return [Table(["size", "best", "median"], rows)]


def _median(variant: results.Variant | None) -> float | None:
    return variant.benchmark.median_us if variant and variant.benchmark and variant.status == "ok" else None


def labels(variants: Sequence[results.Variant]) -> list[str]:
    """Where settings that are cut short would look alike, as two sources do, each has its index too."""
    texts = [settings(variant.settings) for variant in variants]
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"#{each.index} {text}" for each, text in zip(variants, texts, strict=True)]


def _outcome(variant: results.Variant) -> str:
    if variant.error:
        return f"{variant.status}: {variant.error.get('detail', ''):.160}"
    compared = variant.verification.outputs if variant.verification else {}
    wrong = [f"{found.mismatches:,} in {name}" for name, found in compared.items() if not found.passed]
    return f"{variant.status}: {', '.join(wrong)}" if wrong else variant.status


def settings(overrides: Any) -> str:
    """A variant's overrides on one line, such as "TILE=16 block=16x16"."""
    if not isinstance(overrides, Mapping):
        return str(overrides)
    words = []
    for name, value in overrides.items():
        if name in ("defines", "args") and isinstance(value, Mapping):
            words.append(settings(value))
        elif name in ("grid", "block", "threads", "cluster") and isinstance(value, list | tuple):
            words.append(f"{name}={_extent(value)}")
        else:
            words.append(f"{name}={' '.join(str(value).split()):.60}")
    return " ".join(words) or "(as given)"


def duration(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds / 1e3:.2f} ms" if microseconds >= 1e3 else f"{microseconds:.2f} us"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _extent(lengths: Sequence[int]) -> str:
    return "x".join(map(str, lengths)) or "scalar"


def _number(value: object, digits: int = 3) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)


def _preview(array: Array) -> str:
    flat = array.reshape(-1)
    if flat.size <= MOST_SHOWN_VALUES:
        return " ".join(_number(value, 6) for value in flat.tolist())
    return f"{_preview(flat[:_EDGE_VALUES])} ... {_preview(flat[-_EDGE_VALUES:])}"


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> list[list[str]]:
    rows = []
    for name, value in tree.items():
        nested = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(nested, Mapping):
            rows += _flatten(nested, f"{prefix}{name}.")
        else:
            rows.append([f"{prefix}{name}", _number(value, 6)])
    return rows


def _printed(stdout: str) -> list[Block]:
    return [Line(stdout.removesuffix("\n"))] if stdout else []


def _warnings(notices: Iterable[results.Notice]) -> list[Block]:
    return [Line(f"warning: {notice.message}", "warning") for notice in notices]


def _more(found: Sequence[object]) -> list[Block]:
    return [Line(f"and {len(found) - _MAX_LISTED} more", "faint")] if len(found) > _MAX_LISTED else []
