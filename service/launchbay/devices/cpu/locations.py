"""Finds the line of the user's own code that an instruction came from."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from launchbay.devices.cpu.ptx.syntax import Instruction, Location
from launchbay.devices.cpu.state import Frame

# The include folders of a CUDA toolkit or wheel, and the compiler's stand-ins for standard headers.
_LIBRARY = re.compile(r"/(cuda[-_][^/]*|cuda|cu\d+|curand|[^/]*-linux)/(bin/\.\./+)?include/|/launchbay/[^/]*\.h$")


def source_line(files: dict[int, str], frame: Frame, instruction: Instruction) -> tuple[str | None, int]:
    """The file and the line, or no file and the line of the PTX where it has no line information."""
    places = [(files.get(place.file, ""), place.line) for place in _places(frame, instruction) if place.line]
    if not places:
        return None, instruction.line
    name, line = next((place for place in places if not _LIBRARY.search(place[0])), places[-1])
    # The compiler makes every name absolute, with a folder that means nothing to the user.
    path, folder = PurePosixPath(name), PurePosixPath(places[-1][0]).parent
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else path.name, line


def _places(frame: Frame, instruction: Instruction) -> Iterator[Location]:
    """The source line of an instruction, then those of the calls that led to it, inlined or not."""
    while True:
        location = instruction.location
        while location is not None:
            yield location
            location = location.inlined_at
        if frame.caller is None:
            return
        instruction, frame = frame.caller.instruction, frame.caller.frame
