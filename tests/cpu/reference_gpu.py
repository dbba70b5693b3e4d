"""The GPU's answers for differential tests.

With LAUNCHBAY_TEST_RECORD set to a folder, they are also saved there. With LAUNCHBAY_TEST_REPLAY set to such a folder,
they are read from it, so that a difference can be studied on a machine without a GPU.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import nvjitlink

from launchbay.compiler.assembler import link

REPLAY = os.environ.get("LAUNCHBAY_TEST_REPLAY")
RECORD = os.environ.get("LAUNCHBAY_TEST_RECORD")
FILE = "answers.npz"
needs_gpu = (lambda test: test) if REPLAY else pytest.mark.gpu


def assemble(ptx, arch):
    return link(ptx.encode() + b"\0", nvjitlink.InputType.PTX, arch)[0]


class ReferenceGpu:
    def __init__(self):
        self.answers = {}
        self.capability = 90
        if REPLAY:
            self.answers = np.load(Path(REPLAY, FILE))
            return
        from launchbay.devices.cuda import CudaDevice

        self.device = CudaDevice("cuda:0")
        self.capability = int(self.device.describe().compute_capability.replace(".", ""))

    def launch(self, ptx, call):
        return call.on(self.device, assemble(ptx, f"sm_{self.capability}"))

    def ask(self, names, compute):
        """The arrays of these names, which `compute` gets from the GPU."""
        if not REPLAY:
            self.answers.update(zip(names, compute(), strict=True))
        return [self.answers.get(name) for name in names]

    def save(self):
        if RECORD and not REPLAY:
            Path(RECORD).mkdir(parents=True, exist_ok=True)
            np.savez_compressed(Path(RECORD, FILE), **self.answers)
