"""Damaged requests get a clear refusal: never a 500, a crash or a hang. FUZZ_ROUNDS and FUZZ_SEED search further."""

import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from harness import Server
from safety.mutations import BUFFERS, LAUNCHES, MUTATORS, ROUNDS, SEED, TUNES
from safety.safety_kit import settings, settled


@pytest.fixture(scope="module")
def fuzzed():
    with Server(env=settings(staging_bytes="64MiB", max_timeout=10)) as server:
        yield server


def test_the_samples_are_valid(fuzzed):
    for path, samples in (("/launch", LAUNCHES), ("/buffers", BUFFERS)):
        for sample in samples:
            fuzzed.post(path, **sample)
    for sample in TUNES:
        assert "needs a GPU" in fuzzed.refused("unsupported", "/tune", **sample)["detail"]


@pytest.mark.parametrize("kind", MUTATORS)
def test_mutated_requests(fuzzed, kind):
    chance, statuses, failures = random.Random(SEED), Counter(), []
    for _ in range(ROUNDS):
        path, form, body = MUTATORS[kind](chance)
        content = iter([body]) if chance.random() < 0.2 else body
        reply = fuzzed.http.post(path, content=content, headers={"Content-Type": form.encode("latin-1")})
        statuses[reply.status_code] += 1
        if reply.status_code >= 500 or (reply.status_code != 200 and not reply.json()["detail"]):
            failures.append(f"{path} {form} {body[-900:]!r}\n{reply.text}")
    assert not failures, "\n\n".join(failures[:10])
    assert statuses[422] and (statuses[200] or kind == "tune")
    settled(fuzzed)


def test_schemathesis_finds_nothing_against_the_openapi_document(fuzzed, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{fuzzed.url}/openapi.json", f"--checks={checks}"]
    command += ["--phases=fuzzing", f"--max-examples={ROUNDS // 60}", f"--seed={SEED}", "--suppress-health-check=all"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    assert run.returncode == 0, run.stdout + run.stderr
