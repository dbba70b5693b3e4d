"""Finds the line of the user's own code that an instruction came from."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from launchbay.devices.base import Place
from launchbay.devices.cpu.ptx.syntax import Instruction, Location
from launchbay.devices.cpu.shape import coordinates
from launchbay.devices.cpu.state import Batch, Frame

# The include folders of a CUDA toolkit or wheel, and the compiler's stand-ins for standard headers.
_LIBRARY = re.compile(
    r"/(cuda[-_][^/]*|cuda|cu\d+|curand|[^/]*-linux)/(bin/\.\./+)?include/|/launchbay/[^/]*\.h$"
    r"|__nv_nvrtc_builtin_header\.h$"
    r"|^/(cuda_(pipeline|awbarrier)_helpers\.h$|cub/)"  # the compiler's edited copies have no folder
)


def place_of(batch: Batch, thread: int, path: Sequence[Instruction]) -> Place:
    launch = batch.grid.launch
    block, rank = divmod(thread, batch.shape.block_size)
    where = coordinates(rank, launch.block), coordinates(batch.first_block + block, launch.grid)
    return Place(*line_of(batch.kernel.files, path), *where)


def source_line(files: dict[int, str], frame: Frame, instruction: Instruction) -> tuple[str | None, int]:
    return line_of(files, (instruction, *frame.calls))


def line_of(files: dict[int, str], path: Sequence[Instruction]) -> tuple[str | None, int]:
    """The file and the line, or no file and the line of the PTX where it has no line information."""
    places = [(files.get(place.file, ""), place.line) for place in _places(path) if place.line]
    if not places:
        return None, path[0].line
    name, line = next((place for place in places if not _LIBRARY.search(place[0])), places[-1])
    # The compiler makes every name absolute, with a folder that means nothing to the user.
    file, folder = PurePosixPath(name), PurePosixPath(places[-1][0]).parent
    return str(file.relative_to(folder)) if file.is_relative_to(folder) else file.name, line


def _places(path: Sequence[Instruction]) -> Iterator[Location]:
    """The source line of an instruction, then those of the calls that led to it, inlined or not."""
    for instruction in path:
        location = instruction.location
        while location is not None:
            yield location
            location = location.inlined_at
