"""The kernels in shared_memory/, which use shared memory rightly or wrongly."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpu.cpu_kit import Call, compile_source

FOLDER = Path(__file__).with_name("shared_memory")


@dataclass(frozen=True)
class SharedKernel:
    name: str
    file: str
    marked_lines: frozenset

    def ptx(self, *options):
        return compile_source((FOLDER / self.file).read_text(), f"-I{FOLDER}", *options)

    def call(self):
        x = (np.arange(4096) * 1237 % 4096 + 1).astype("f4")
        return Call([x, np.zeros_like(x)], grid=2, block=128, shared_bytes=4096, kernel=self.name)


def _kernels(file):
    marked = {}
    for number, line in enumerate((FOLDER / file).read_text().splitlines(), 1):
        if start := re.match(r"KERNEL\((\w+)\)", line):
            lines = marked[start[1]] = set()
        elif line.endswith("// here"):
            lines.add(number)
    return [SharedKernel(name, file, frozenset(lines)) for name, lines in marked.items()]


BUGGY = _kernels("buggy.cu")
RIGHT = _kernels("barriers.cu") + _kernels("signals.cu")
