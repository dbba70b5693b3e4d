"""Runs Launchbay beside its peers, checks every result, and writes results.json, results.md and results.svg.

The exit status is 1 if Launchbay failed or gave a wrong result. A missed target or a failed peer is only reported.
"""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from benchmarks import machine, report
from benchmarks.bench import LAUNCHBAY, PEER_PACKAGES, QUICK, Bench, Scale
from benchmarks.rows import Row

# In running order. The peers' servers start during the first few, which need none, and the last stops every server.
_SUITES = (
    "stored",
    "wide",
    "judging",
    "tune",
    "search",
    "steps",
    "accuracy",
    "roundtrip",
    "throughput",
    "compile",
    "nvcc",
    "cute",
    "launchers",
    "recorded",
    "faults",
    "footprint",
)


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        wanted = set(text.lower().split(",")) - {"none"}
        if unknown := wanted - {name.lower() for name in known}:
            raise argparse.ArgumentTypeError(f'"{min(unknown)}" is not one of {", ".join(known).lower()}')
        return [name for name in known if name.lower() in wanted]

    return parse


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", type=_some_of(_SUITES), default=_SUITES, help=f"some of {','.join(_SUITES)}")
    peers = ",".join(PEER_PACKAGES).lower()
    parser.add_argument("--peers", type=_some_of(PEER_PACKAGES), default=[*PEER_PACKAGES], help=f"none, or {peers}")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="the folder for results and logs")
    parser.add_argument("--devices", default="auto", help="as for launchbay serve; the peers use the first GPU")
    parser.add_argument("--quick", action="store_true", help="little work, to try the harness or the CPU device")
    parser.add_argument("--whole-space", action="store_true", help="also try all the search's variants: 90 s more")
    return parser.parse_args()


def _run_suite(bench: Bench, name: str, suite: ModuleType) -> report.Table:
    table = report.Table(name, str(suite.__doc__).strip())
    began = time.monotonic()
    try:
        for row in suite.run(bench):
            table.rows.append(row)
    except Exception as error:
        table.rows.append(
            Row("The rest of the suite" if table.rows else "The whole suite", "", bench.explain(LAUNCHBAY, error))
        )
    table.seconds = time.monotonic() - began
    return table


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
    logs = options.out.resolve() / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    suites = {name: import_module(f"benchmarks.suites.{name}") for name in options.only}
    tables = []
    with tempfile.TemporaryDirectory(prefix="launchbay-benchmarks-", ignore_cleanup_errors=True) as scratch:
        scale = replace(QUICK if options.quick else Scale(), whole_space=options.whole_space)
        bench = Bench(options.devices, options.peers, scale, logs, Path(scratch))
        try:
            command = f"python -m benchmarks --only {','.join(suites)}" + " --quick" * options.quick
            command += " --whole-space" * options.whole_space
            facts = {"Command": command} | machine.describe(bench.devices)
            print(f"{facts['Devices']}; {facts['Host']}", flush=True)
            bench.start_peers(peer for suite in suites.values() for peer in getattr(suite, "SERVERS", ()))
            for name, suite in suites.items():
                tables.append(_run_suite(bench, name, suite))
                report.write(options.out, facts, tables)
                print(report.summary(tables[-1]), flush=True)
        finally:
            bench.stop_servers()
    return any(row.launchbay.failed for table in tables for row in table.rows)


if __name__ == "__main__":
    sys.exit(main())
