"""Finds problems and candidates on disk, and pairs them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from launchbay.client import files
from launchbay.protocol.errors import InvalidRequest

_SUFFIXES = (".cu", ".py")
_BASE = "core/challenge_base.py"
_NUMBERED = re.compile(r"problem_(\d+)(?!\d)")  # as in KernelBench's level_1_problem_19_sample_0_kernel.py
_STATED_NAME = re.compile(r'\bname ?= ?"([^"]+)"')
_FORMS = "a KernelBench file, a folder with challenge.py, a folder with request.json and reference.cu"


@dataclass(frozen=True, eq=False)
class Problem:
    """`files` are its texts by name, and the first is the one that defines it."""

    name: str
    path: Path
    kind: Literal["model", "challenge", "request"]
    files: dict[str, str]


@dataclass(frozen=True)
class Candidate:
    name: str
    path: Path
    problem: Problem


def _challenge_files(folder: Path) -> dict[str, str]:
    texts = {"challenge.py": files.text(folder / "challenge.py")}
    base = next((each / _BASE for each in (folder / "_").resolve().parents if (each / _BASE).is_file()), None)
    if base is None and "challenge_base" in texts["challenge.py"]:
        raise InvalidRequest(f"{folder} needs {_BASE}, in it or in a folder above it. Copy that from the challenges.")
    return texts | ({_BASE: files.text(base)} if base else {})


def _request_files(folder: Path) -> dict[str, str]:
    texts = {name: files.text(folder / name) for name in ("request.json", "reference.cu")}
    try:
        request = json.loads(texts["request.json"])
    except ValueError as error:
        raise InvalidRequest(f"{folder / 'request.json'}: {error}") from None
    if not isinstance(request, dict) or not isinstance(request.get("reference", {}), dict):
        raise InvalidRequest(f"{folder / 'request.json'} must hold a launch's fields, as an object.")
    return texts


def _problems_at(path: Path) -> Iterator[Problem]:
    folder = path.parent if path.name in ("challenge.py", "request.json") else path
    if (folder / "challenge.py").is_file():
        yield Problem(folder.resolve().name, folder, "challenge", _challenge_files(folder))
    elif (folder / "request.json").is_file():
        yield Problem(folder.resolve().name, folder, "request", _request_files(folder))
    elif path.is_dir():
        for inner in sorted(path.glob("[!.]*")):
            yield from _problems_at(inner)
    elif path.suffix == ".py" and "get_inputs" in (text := files.text(path)) and "class ModelNew" not in text:
        yield Problem(path.stem, path, "model", {"problem.py": text})


def _candidate_files(path: Path) -> list[Path]:
    if path.is_dir():
        found = (each for each in sorted(path.rglob("*")) if each.suffix in _SUFFIXES and each.is_file())
        return [each for each in found if not any(part.startswith(".") for part in each.relative_to(path).parts)]
    if not path.is_file():
        raise InvalidRequest(f"cannot read {path}: there is no such file or folder.")
    if path.suffix not in _SUFFIXES:
        raise InvalidRequest(f"{path} is no candidate: those are .cu and .py files.")
    return [path]


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _problem_of(path: Path, problems: dict[str, list[Problem]]) -> Problem:
    """By the name of the file, or else of the nearest folder that has a problem's."""
    for name in (path.stem, *(folder.name for folder in path.absolute().parents)):
        numbered = _NUMBERED.search(name)
        found = problems.get(_key(name)) or (numbered and problems.get(numbered[1]))
        if found and len(found) > 1:
            raise InvalidRequest(f"{path} could be for {found[0].path} or {found[1].path}. Give a smaller set.")
        if found:
            return found[0]
    raise InvalidRequest(f"{path} belongs to no problem of the set. Give it, or its folder, the name of its problem.")


def _by_key(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    """A problem called 19_ReLU is also known as 19 and as ReLU, and a challenge by the name that it states."""
    keyed: dict[str, list[Problem]] = {}
    for problem in problems:
        number, _, title = _key(problem.name).partition("_")
        stated = _STATED_NAME.findall(problem.files.get("challenge.py", ""))[:1]
        for key in {_key(problem.name), *map(_key, stated), *((number, title) if number.isdigit() and title else ())}:
            keyed.setdefault(key, []).append(problem)
    return keyed


def find(problem_path: Path, candidate_paths: Sequence[Path]) -> list[Candidate]:
    """The candidates, with those of one problem together."""
    if not problem_path.exists():
        raise InvalidRequest(f"cannot read {problem_path}: there is no such file or folder.")
    problems = list(_problems_at(problem_path))
    if not problems:
        raise InvalidRequest(f"{problem_path} is no problem. Give {_FORMS}, or a folder of those.")
    places = candidate_paths or [each.path / "candidates" for each in problems if (each.path / "candidates").is_dir()]
    own = {
        (each.path / name if each.path.is_dir() else each.path).resolve() for each in problems for name in each.files
    }
    paths = {
        path.resolve(): path
        for place in places
        for path in _candidate_files(place)
        if path == place or path.resolve() not in own
    }.values()
    if not paths:
        raise InvalidRequest("there is no candidate. After the problem, name .cu or .py files, or folders of them.")
    single = problems[0].path in (problem_path, problem_path.parent)
    keyed, uses = _by_key(problems), Counter(path.name for path in paths)
    candidates = [
        Candidate(
            path.name if len(uses) == len(paths) else str(path),
            path,
            problems[0] if single else _problem_of(path, keyed),
        )
        for path in paths
    ]
    for candidate in candidates:
        if candidate.problem.kind == "request" and candidate.path.suffix == ".py":
            raise InvalidRequest(f"{candidate.path} is Python, and a problem with request.json takes only .cu files.")
    order = {problem: number for number, problem in enumerate(problems)}
    return sorted(candidates, key=lambda candidate: order[candidate.problem])
