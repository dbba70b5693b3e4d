"""Decides which kind of device to serve, without opening any in this process."""

import contextlib
import glob
import os
import re
import subprocess
import sys
from pathlib import Path

from launchbay.processes.forkserver import clean_environment
from launchbay.protocol.errors import InvalidRequest

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_DRIVER_START_SECONDS = 60


def nvidia_gpu_present() -> bool:
    """True also where its driver is missing or broken, which must be an error and not a quiet fall back to the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so*"):
        return True
    return any(
        (device / "vendor").read_text().startswith(_NVIDIA)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def start_driver() -> None:
    """After a reboot, the driver's first user loads its modules and makes /dev/nvidia-uvm. A confined one cannot."""
    command = [sys.executable, "-I", "-S", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, env=clean_environment(), capture_output=True, timeout=_DRIVER_START_SECONDS)


def choose_devices(wanted: list[str]) -> list[str]:
    """Device ids, or just "cuda" for every GPU."""
    if wanted == ["auto"]:
        return ["cuda" if nvidia_gpu_present() else "cpu"]
    valid = all(re.fullmatch(r"cpu|(cpu|cuda):(0|[1-9][0-9]{0,2})", name) for name in wanted)
    if wanted != ["cuda"] and not (valid and 0 < len(wanted) == len(set(wanted))):
        raise InvalidRequest(
            f'the devices are "{",".join(wanted)}". Give auto, cuda, cpu, or different ids such as cuda:0,cuda:1.'
        )
    return wanted
