"""Under default settings, no wrong kernel passes and no right one fails.

The labels "right" and "wrong" are model-labelled. A GPU tries 20 seeds, and the CPU device one, or as many as the
environment variable VERDICT_SEEDS says.
"""

import os

import pytest

from judging.labelled import cancelling, elements, mixed, numerics, sums
from launchbay import Client

TASKS = sums.TASKS + elements.TASKS + mixed.TASKS + cancelling.TASKS + numerics.TASKS
CASES = [
    pytest.param(device, task, id=f"{device}-{task.name}", marks=[pytest.mark.gpu] * (device == "gpu"))
    for device in ("cpu", "gpu")
    for task in TASKS
    if device == "gpu" or not task.gpu_only
]


def test_there_are_sixty_of_each_for_any_device():
    labels = [right for task in TASKS if not task.gpu_only for _, right, _ in task.bodies()]
    assert min(labels.count(True), labels.count(False)) >= 60


@pytest.mark.filterwarnings("ignore::launchbay.LaunchbayWarning")
@pytest.mark.parametrize(("kind", "task"), CASES)
def test_every_verdict_is_as_labelled(request, kind, task):
    seeds = range(20 if kind == "gpu" else int(os.environ.get("VERDICT_SEEDS", 1)))
    launch = {"source": task.source(), "threads": task.threads, "reference": {"kernel": "exact"}, "outputs": []}
    misjudged = {}
    with Client(request.getfixturevalue(f"{kind}_server").url) as client:
        for number, (label, right, _) in enumerate(task.bodies()):
            for seed in seeds:
                verdict = client.launch(**launch, kernel=f"k{number}", args=task.seeded(seed)).verification
                if verdict.passed != right:
                    misjudged.setdefault(label, []).append((seed, verdict))
    assert not misjudged, "\n".join(f"{label}, {len(all)} seeds: {all[0]!s:.420}" for label, all in misjudged.items())
