import subprocess
import sys
from pathlib import Path


def test_short_soak_has_only_right_answers_and_no_growth():
    options = ["--device=cpu", "--launches=600", "--clients=6", "--keys=3", "--disruptions=9", "--seed=1"]
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "3 kernel_fault, 3 kill, 3 timeout" in run.stdout
    assert " 0 wrong or failed" in run.stdout
