"""Scores candidate kernels against one reference, and prints a line of JSON for each as it finishes.

The task's folder holds reference.cu, request.json and candidates/*.cu. A score is fit to show to the candidate's
author: it holds no value that the candidate read or computed.
"""

import argparse
import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from launchbay import AsyncClient, LaunchbayError

# These are found before the kernel runs, so their text cannot quote its inputs.
EXPLAINED = ("compile_error", "unknown_kernel", "argument_mismatch", "invalid_launch")


def read_code(path: Path) -> str:
    """As text. Given a Path, the client would also send the local files that a candidate includes."""
    return path.read_text(encoding="utf-8", errors="replace")


async def score(gpu: AsyncClient, task: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        result = await gpu.launch(source=source, **task)
    except LaunchbayError as error:
        if error.status not in (413, 422):
            raise  # the service's trouble, and no verdict on the candidate
        if error.extra.get("origin") == "reference":
            return {"status": "not_scored"}
        if error.code in EXPLAINED:
            return {"status": error.code, "feedback": error.extra.get("log") or error.detail}
        return {"status": error.code}
    if not result.verification.passed:
        return {"status": "mismatch"}
    if result.benchmark is None:
        return {"status": "ok"}
    return {"status": "ok", "median_us": result.benchmark.median_us, "speedup": round(result.benchmark.speedup, 3)}


async def prepare(gpu: AsyncClient, folder: Path) -> dict[str, Any]:
    """The launch fields that all candidates share. The reference must first pass them itself."""
    task = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    reference = read_code(folder / "reference.cu")
    task["reference"] = task.get("reference", {}) | {"source": reference}
    task["outputs"] = []
    if all(device.backend == "cuda" for device in await gpu.devices()):
        task.setdefault("benchmark", True)
    else:
        task.pop("benchmark", None)
    await gpu.launch(source=reference, **task | {"strict": True})
    return task


async def score_in_turn(gpu: AsyncClient, task: dict[str, Any], candidates: Iterator[Path]) -> None:
    for path in candidates:
        print(json.dumps({"candidate": path.name} | await score(gpu, task, read_code(path))), flush=True)


async def score_folder(folder: Path, jobs: int) -> None:
    """The jobs share one iterator, so at most `jobs` candidates are in memory or in flight."""
    candidates = iter(sorted(folder.glob("candidates/*.cu")))
    async with AsyncClient() as gpu:
        task = await prepare(gpu, folder)
        await asyncio.gather(*(score_in_turn(gpu, task, candidates) for _ in range(jobs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=8, help="launches in flight at once (default: 8)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error(f"--jobs is {arguments.jobs}, and must be at least 1")
    if not any(arguments.folder.glob("candidates/*.cu")):
        parser.error(f"{arguments.folder} has no candidates/*.cu")
    try:
        asyncio.run(score_folder(arguments.folder, arguments.jobs))
    except (LaunchbayError, OSError, json.JSONDecodeError) as error:
        sys.exit(f"Scoring stopped: {error}")


if __name__ == "__main__":
    main()
