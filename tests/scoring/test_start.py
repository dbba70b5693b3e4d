"""The process that recording processes are forked from."""

import subprocess
import sys

from launchbay.processes.forkserver import clean_environment
from launchbay.scoring.pool import _ENVIRONMENT
from scoring.scoring_kit import needs_torch

# A CPU build is made to look for a toolkit and a device as one for CUDA does.
START = """
import os, sys, torch

def start_driver():
    sys.exit("the CUDA driver was started")

torch._C._cuda_getDeviceCount = start_driver
if torch.version.cuda is None:
    torch.version.cuda = "13.0"
    askers = ("torch.cuda", "torch.utils.cpp_extension")
    torch.cuda._is_compiled = lambda: sys._getframe(1).f_globals["__name__"] in askers
import launchbay.scoring.process
print(torch.cuda.is_available(), len(os.listdir("/proc/self/task")))
"""


@needs_torch
def test_it_is_silent_and_has_one_thread_and_no_driver(tmp_path):
    variables = clean_environment() | {"CUDA_HOME": str(tmp_path), "CUDA_PATH": str(tmp_path)} | _ENVIRONMENT
    done = subprocess.run([sys.executable, "-c", START], env=variables, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False 1\n", "")
