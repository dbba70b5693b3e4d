"""Code from files, with the local headers that it includes."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from launchbay.protocol.errors import InvalidRequest

FilePath = str | os.PathLike[str]

# Comments and strings are matched only so that what looks like an include inside one is passed over.
_INCLUDE = re.compile(
    r"""(?P<directive>\#[ \t]*include[ \t]*) (?: "(?P<quoted>[^"\r\n]+)" | <(?P<angled>[^<>\r\n]+)> )
    | //[^\r\n]* | /\*.*?(?:\*/|\Z) | '\\?.' | "(?:\\.|[^"\\\r\n])*"?""",
    re.VERBOSE | re.DOTALL,
)
_SYSTEM_HEADER = re.compile(
    r"""(?!.*\.(h|hh|hpp|hxx|cu|cuh|inc|inl|ipp|tpp)$).* | (.*/)?\.git/.*
    | (cuda|cub|thrust|cooperative_groups|crt|sys|torch|ATen|c10)/.*
    | (assert|complex|ctype|errno|fenv|float|inttypes|limits|malloc|math|memory|signal|stdarg|stdbool|stddef|stdint
      |stdio|stdlib|string|time|unistd|cuda|cuda_(runtime(_api)?|fp\d+|bf16|pipeline)|cuComplex|curand(_kernel)?|mma
      |cooperative_groups|math_constants|vector_types|device_launch_parameters)\.h""",
    re.VERBOSE,
)


def read_bytes(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}.") from None


def text(code: str | bytes | os.PathLike[str]) -> str:
    """Code as text, given itself, its bytes or its Path."""
    if isinstance(code, os.PathLike):
        code = read_bytes(code)
    if isinstance(code, bytes):
        return code.decode("utf-8-sig", errors="replace")
    if not isinstance(code, str):
        raise InvalidRequest(f"give text or a Path, not {type(code).__name__}.")
    return code


def read_source(
    path: FilePath, include: Iterable[FilePath] = (), headers: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The fields `source` and `headers` for a CUDA C++ file.

    Headers are looked for as a compiler does: beside the file that names them in quotes, then in the `include`
    folders. Those in `headers` come before both. One that is in neither place is looked for in the file's parent
    folders and their `include` folders, up to the root of its Git repository and never outside it.
    """
    finder = _HeaderFinder([Path(folder) for folder in include], _repository_folders(Path(path)), headers or {})
    code: dict[str, Any] = {"source": finder.read(Path(path), "")}
    while finder.pending:
        file, name = finder.pending.pop()
        finder.headers[name] = finder.read(file, name)
    return code | {"headers": finder.headers} if finder.headers else code


def _repository_folders(file: Path) -> list[Path]:
    """From the file's own folder to the root of its repository. Outside a repository there are none."""
    folders = list(file.resolve().parents)
    return next((folders[: index + 1] for index, each in enumerate(folders) if os.path.exists(each / ".git")), [])


class _HeaderFinder:
    """A request knows a header by one name, where on disk a file has many and a name may mean several files.

    So each file gets a name of its own, and an include that would not lead to that name is rewritten in its line.
    """

    def __init__(self, folders: list[Path], parents: list[Path], given: Mapping[str, Any]) -> None:
        self.headers = {name: text(code) for name, code in given.items()}
        self.pending: list[tuple[Path, str]] = []
        self._given = given
        self._folders = folders
        self._parents = parents
        self._names: dict[Path, str] = {}

    def read(self, file: Path, name: str) -> str:
        return _INCLUDE.sub(lambda match: self._resolve(match, file, name), text(file))

    def _resolve(self, match: re.Match[str], includer: Path, includer_name: str) -> str:
        spelling = match["quoted"] or match["angled"]
        if not spelling or spelling in self._given:
            return match[0]
        relative = spelling.replace("\\", "/")
        here = posixpath.dirname(includer_name)
        beside = [(includer.parent, here)] if match["quoted"] else []
        for folder, prefix in chain(beside, ((each, "") for each in chain(self._folders, self._guesses(relative)))):
            if os.path.isfile(folder / relative):
                name = self._name(folder / relative, posixpath.normpath(posixpath.join(prefix, relative)).lstrip("/"))
                if name == (posixpath.normpath(posixpath.join(here, relative)) if match["quoted"] else spelling):
                    return match[0]
                # A name in quotes would first be looked for beside this header.
                return match["directive"] + (f"<{name}>" if here else f'"{name}"')
        return match[0]

    def _guesses(self, name: str) -> Iterator[Path]:
        """Folders that nobody named, so they must not lead out of the repository, or hide a system header."""
        if not _SYSTEM_HEADER.fullmatch(name):
            for folder in (each for parent in self._parents for each in (parent, parent / "include")):
                if os.path.isfile(folder / name) and (folder / name).resolve().is_relative_to(self._parents[-1]):
                    yield folder

    def _name(self, file: Path, wanted: str) -> str:
        real = file.resolve()
        if real not in self._names:
            name = wanted if wanted not in self.headers else f"{wanted}~{len(self.headers)}"
            self._names[real], self.headers[name] = name, ""
            self.pending.append((file, name))
        return self._names[real]
