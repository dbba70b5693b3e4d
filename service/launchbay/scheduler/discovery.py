"""Decides which kind of device to serve, without opening any."""

import glob
import os
import re
from pathlib import Path

from launchbay.protocol.errors import InvalidRequest

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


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
