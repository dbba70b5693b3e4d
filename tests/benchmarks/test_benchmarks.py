import itertools
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


class Careless:
    """A peer that gets its last element wrong."""

    def launch(self, kernel, a, b):
        c = a + b
        c[-1] += 1
        return c


class Forgetful:
    """A peer that answers every request with its first reply."""

    reply = None

    def launch(self, kernel, a, b):
        if self.reply is None:
            self.reply = a + b
        return self.reply


def test_a_quick_run_on_the_cpu_device_checks_every_row_and_outlives_a_failed_peer(tmp_path):
    suites = "stored,wide,judging,accuracy,roundtrip,throughput,launchers,faults,footprint"
    options = ["--quick", "--devices", "cpu", "--only", suites, "--peers", "hand-built", "--out", tmp_path]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-m", "benchmarks", *options], cwd=ROOT, env=env, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr

    tables = {suite["name"]: suite["rows"] for suite in json.loads((tmp_path / "results.json").read_text())["suites"]}
    assert list(tables) == suites.split(",")
    markdown = (tmp_path / "results.md").read_text()
    for row in itertools.chain(*tables.values()):
        assert row["launchbay"]["value"] is not None or row["launchbay"]["problem"] in ("needs a GPU", "not offered")
        assert f"| {row['work']} |" in markdown
    smallest = tables["roundtrip"][0]
    assert smallest["launchbay"]["samples"] >= 3
    assert smallest["peers"]["hand-built"]["failed"]
    assert smallest["peers"]["KCoral"]["problem"] == "left out"
    assert smallest["met"] is None
    assert "Traceback" in (tmp_path / "logs/hand-built.log").read_text()
    assert ElementTree.parse(tmp_path / "results.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("peer", [Careless, Forgetful])
def test_a_wrong_answer_gets_no_time(importable, peer):
    from benchmarks.timing import WrongResult, latency
    from benchmarks.workloads import additions

    with pytest.raises(WrongResult):
        latency(additions(peer), 0, warmups=0)


def test_an_unreported_fault_is_a_wrong_result(importable):
    from benchmarks.timing import WrongResult
    from benchmarks.workloads import must_fault

    with pytest.raises(WrongResult):
        must_fault(lambda: None).milliseconds()


def test_a_client_process_that_fails_fails_the_reading(importable, cpu_server):
    from benchmarks.timing import rate
    from benchmarks.workloads import LaunchbayCaller, additions

    callers = [partial(LaunchbayCaller, url) for url in (cpu_server.url, f"{cpu_server.url}/nowhere")]
    with pytest.raises(RuntimeError, match="no such route"):
        rate([partial(additions, caller) for caller in callers], 0.1)


def test_a_lost_row_stays_in_the_table_and_the_chart(importable, tmp_path):
    from benchmarks.rows import RATE, Reading, Row

    from benchmarks import report

    rows = [
        Row("Slower", "ms", Reading(4), {"peer": Reading(2)}).beat("peer", 1),
        Row("More", RATE, Reading(4), {"peer": Reading(2)}).beat("peer", 2).reach(5),
    ]
    report.write(tmp_path, {"Devices": "a <device>", "Host": "a host"}, [report.Table("suite", "About.", rows)])
    markdown = (tmp_path / "results.md").read_text()
    assert "| Slower | 4 ms | 2 ms | 0.5x peer | 1x peer | NOT met |" in markdown
    assert "| More | 4 /s | 2 /s | 2x peer | 2x peer; at least 5 /s | met; NOT met |" in markdown
    assert {"0.5x peer", "2x peer"} <= set(ElementTree.parse(tmp_path / "results.svg").getroot().itertext())


def test_the_chart_has_a_bar_for_every_peer(importable):
    from benchmarks.bench import PEER_PACKAGES
    from benchmarks.chart import draw

    chart = ElementTree.fromstring(draw([("Work", dict.fromkeys(PEER_PACKAGES, 2))], "a host"))
    assert {f"2x {peer}" for peer in PEER_PACKAGES} <= set(chart.itertext())
