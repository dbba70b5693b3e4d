"""Problems that are a folder with request.json, and all of the command that does not depend on a problem's form."""

import json
import shutil

import pytest

from harness import Server
from launchbay import InvalidRequest
from launchbay.scoring import problems
from launchbay.scoring.verdicts import Score, summary
from scoring.scoring_kit import ROOT, on_gpu, score, scores, statuses, write

EXAMPLE = ROOT / "examples/scoring"
HEAD = "__global__ void rms_norm(const float* x, float* y, int columns)"


@pytest.fixture
def task(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "task", ignore=shutil.ignore_patterns("candidates"))
    (folder / "candidates").mkdir()
    return folder


def test_the_sample_candidates(server):
    found = scores(server, EXAMPLE)
    assert statuses(found) == {
        "misspelt.cu": "compile_error",
        "copies_input.cu": "mismatch",
        "overruns.cu": "out_of_bounds",
        "warp_shuffle.cu": "ok",
        "shared_memory.cu": "ok",
    }
    assert '"colums" is undefined' in found["misspelt.cu"]["feedback"]
    timed = [found["warp_shuffle.cu"][field] for field in ("median_us", "reference_us", "speedup", "own_share")]
    assert all(timed) if on_gpu(server) else timed == [None] * 4
    ending = score(server, EXAMPLE).stdout.splitlines()[-1]
    assert ending.startswith("2 of 5 right (40.0%), " + ("fast_1" if on_gpu(server) else "no fast_p"))


def test_a_score_holds_nothing_that_the_candidate_read(server, task):
    bodies = {
        "prints.cu": 'if (threadIdx.x == 0) printf("%f", x[0]);',
        "asserts.cu": 'if (threadIdx.x == 0) printf("%f", x[0]); assert(x[0] > 100);',
        "points.cu": "y[-1 - int(10 * fabsf(x[0]))] = 1;",
    }
    write(task / "candidates", {name: f"{HEAD} {{ {body} }}" for name, body in bodies.items()})
    found = scores(server, task, "--jobs", "2")
    assert statuses(found) == {"prints.cu": "mismatch", "asserts.cu": "kernel_fault", "points.cu": "out_of_bounds"}
    assert not any(character.isdigit() for line in found.values() for character in line["feedback"])
    assert scores(server, task) == found, "other inputs give the same lines"


def test_candidates_that_cannot_start_are_told_why(cpu_server, task):
    sources = {
        "includes.cu": '#include "../reference.cu"',
        "renamed.cu": HEAD.replace("rms_norm", "norm") + " {}",
        "short.cu": "__global__ void rms_norm(float* y) {}",
    }
    found = scores(cpu_server, task, write(task / "candidates", sources), "--jobs", "1")
    assert [line["status"] for line in found.values()] == ["compile_error", "unknown_kernel", "argument_mismatch"]
    assert all(line["feedback"] and "squares" not in line["feedback"] for line in found.values())


def test_a_broken_reference_scores_nobody_and_spares_the_other_problems(cpu_server, task, tmp_path):
    shutil.copy(EXAMPLE / "candidates/warp_shuffle.cu", task / "candidates")
    shutil.copytree(task, tmp_path / "sound")
    shutil.copy(EXAMPLE / "candidates/overruns.cu", task / "reference.cu")
    alone = score(cpu_server, task, status=2)
    assert alone.stdout == "" and "the problem task cannot be run" in alone.stderr
    both = scores(cpu_server, tmp_path, status=2).values()
    assert {line["problem"]: line["status"] for line in both} == {"sound": "ok", "task": "not_scored"}


def test_a_refused_key_is_no_verdict():
    with Server(env={"LAUNCHBAY_KEYS": "right"}) as server:
        assert len(scores(server, EXAMPLE, key="right")) == 5
        refused = score(server, EXAMPLE, key="another", status=2)
        assert refused.stdout == "" and "API key" in refused.stderr


def test_resuming_launches_only_what_is_new_or_changed(cpu_server, task, tmp_path):
    def launched(*options):
        before = cpu_server.metric('launchbay_request_seconds_count{route="/launch"}')
        found = scores(cpu_server, task, "--resume", results, *options)
        return statuses(found), cpu_server.metric('launchbay_request_seconds_count{route="/launch"}') - before

    results, right = tmp_path / "scores.jsonl", (EXAMPLE / "candidates/warp_shuffle.cu").read_text()
    write(task / "candidates", {"a.cu": right, "b.cu": f"{HEAD} {{}}"})
    first = {"a.cu": "ok", "b.cu": "mismatch"}
    assert launched() == (first, 3)  # with the reference's own
    assert launched() == (first, 0)
    results.write_bytes(results.read_bytes()[:-20])  # as after a kill
    assert launched() == (first, 2)
    write(task / "candidates", {"b.cu": right + "\n"})
    assert launched() == ({"a.cu": "ok", "b.cu": "ok"}, 2)
    assert launched("--trials", "1")[1] == 3
    assert len([json.loads(line) for line in results.read_text().splitlines()]) == 5
    assert launched("--python-seconds", "600")[1] == 3


@pytest.mark.parametrize("text", ["notes\n", "notes"])
def test_another_file_is_not_taken_for_scores(cpu_server, tmp_path, text):
    (tmp_path / "notes.txt").write_text(text)
    assert "not a file of scores" in score(cpu_server, EXAMPLE, "--resume", tmp_path / "notes.txt", status=2).stderr
    assert (tmp_path / "notes.txt").read_text() == text


def test_candidates_find_their_problem_by_name_or_number(tmp_path):
    write(
        tmp_path / "set", dict.fromkeys(["1_Add.py", "19_ReLU.py", "deep/7_Color_inversion.py"], "def get_inputs(): 0")
    )
    wanted = {"19_ReLU.py": "19_ReLU", "1_Add/a.cu": "1_Add", "level_1_problem_19_sample_0_kernel.py": "19_ReLU"}
    wanted["Color Inversion/b.py"] = "7_Color_inversion"
    runs = write(tmp_path / "runs", dict.fromkeys([*wanted, ".hidden/c.py", "notes.txt"], ""))
    found = problems.find(tmp_path / "set", [runs, runs / "19_ReLU.py"])
    assert [(str(each.path.relative_to(runs)), each.problem.name) for each in found] == sorted(
        wanted.items(), key=lambda pair: (pair[1], pair[0])
    )
    for candidates, cause in [([write(tmp_path / "odd", {"x.py": ""})], "no problem of"), ([], "no candidate")]:
        with pytest.raises(InvalidRequest, match=cause):
            problems.find(tmp_path / "set", candidates)
    with pytest.raises(InvalidRequest, match="is no problem"):
        problems.find(runs / "19_ReLU.py", [runs])


def test_fast_p_is_a_share_of_all_that_were_scored():
    outcomes = [("ok", 0.5), ("ok", 1.0), ("ok", 1.5), ("ok", 3.0), ("mismatch", None), ("not_scored", None)]
    found = [
        Score(candidate="", problem="", fingerprint="", status=status, speedup=ratio) for status, ratio in outcomes
    ]
    assert summary(found) == "4 of 5 right (80.0%), fast_1 40.0%, fast_2 20.0%, 1 not scored"
