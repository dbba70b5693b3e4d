"""`launchbay score` beside KernelBench's own evaluation, on this machine's GPU and cores.

python -m benchmarks.kernelbench CHECKOUT PROBLEMS SOLUTIONS [--copies N] [--builds FOLDER]

CHECKOUT is a clone of KernelBench. PROBLEMS and SOLUTIONS are as for `launchbay score`, with load_inline solutions.
KernelBench evaluates all the solutions at once, each in a process. `score` then gets them, and then copies of them with
their kernels renamed, against a server that starts with an empty cache.
"""

import argparse
import json
import re
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.servers import Server
from launchbay.scoring import problems
from launchbay.scoring.problems import Candidate

_EVALUATE = """
import time
began = time.time()
import os, sys, torch, unittest.mock
checkout, problem, solution, builds = sys.argv[1:]
sys.path.insert(0, f"{checkout}/src")
sys.modules.update(dict.fromkeys(["openai", "litellm"], unittest.mock.Mock()))  # for generating solutions
os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
from kernelbench.eval import eval_kernel_against_ref
result = eval_kernel_against_ref(
    open(problem).read(), open(solution).read(), num_correct_trials=5, num_perf_trials=100, measure_performance=True,
    build_dir=builds, device=torch.device("cuda:0"),
)
verdict = "right" if result.correctness else f"wrong: {str(result.metadata)[-200:]!r}"
print(verdict, f"after {time.time() - began:.0f} s")
"""


def _kernelbench(checkout: Path, candidates: list[Candidate], builds: Path) -> dict[str, str]:
    processes = {}
    for each in candidates:
        arguments = checkout, each.problem.path, each.path, builds / each.path.stem
        command = [sys.executable, "-c", _EVALUATE, *map(str, arguments)]
        processes[each.name] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    return {name: each.communicate()[0].strip().rpartition("\n")[2] for name, each in processes.items()}


def _score(server: Server, problem: Path, solutions: Path) -> dict[str, str]:
    command = [sys.executable, "-m", "launchbay", "score", str(problem), str(solutions), "--json", "--url", server.url]
    lines = subprocess.run(command, stdout=subprocess.PIPE).stdout.splitlines()
    return {score["candidate"]: score["status"] for score in map(json.loads, lines)}


def _write_copies(candidates: list[Candidate], folder: Path, count: int) -> None:
    for each in candidates:
        text = each.path.read_text()
        kernels = "|".join(re.findall(r"__global__\s+void\s+(\w+)", text))
        (place := folder / each.problem.name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            renamed = re.sub(rf"\b({kernels})\b(?=\s*[(<])", rf"\1_{secrets.token_hex(4)}", text) if kernels else text
            (place / f"{number}.{each.name}").write_text(renamed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "problems", "solutions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--copies", type=int, default=30, help="of each solution")
    parser.add_argument("--builds", type=Path, help="KernelBench's build cache. By default it is empty.")
    options = parser.parse_args()
    candidates = problems.find(options.problems, [options.solutions])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _write_copies(candidates, scratch / "copies", options.copies)
        began = time.monotonic()
        theirs = _kernelbench(options.checkout, candidates, options.builds or scratch / "builds")
        their_seconds = time.monotonic() - began
        print(f"KernelBench: {len(theirs)} in {their_seconds:.1f} s")
        server = Server(["launchbay", "serve", "--data-dir", f"{name}/data"], "/readyz", scratch / "server.log", {})
        try:
            server.wait()
            verdicts: dict[str, str] = {}
            for solutions in (options.solutions, scratch / "copies"):
                began = time.monotonic()
                ours = _score(server, options.problems, solutions)
                seconds = time.monotonic() - began
                ratio = len(ours) / seconds / (len(theirs) / their_seconds)
                print(f"launchbay score: {len(ours)} in {seconds:.1f} s, {ratio:.1f} times KernelBench's rate")
                verdicts |= ours
        finally:
            server.stop()
    for name, verdict in theirs.items():
        copies = {verdicts.get(f"{number}.{name}") for number in range(options.copies)}
        print(f"{name}: KernelBench {verdict}; score {verdicts.get(name)}; its copies {copies}")


if __name__ == "__main__":
    main()
