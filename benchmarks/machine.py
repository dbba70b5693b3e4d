"""The hardware and versions that a run was made on."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

import psutil

from launchbay.client.results import DeviceList

_PACKAGES = re.compile(r"cupy.*|fastapi|kcoral|kernel.tuner|numpy|rpyc|torch|uvicorn", re.IGNORECASE)


def used_gpu_bytes(device: str) -> int:
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=" + device.removeprefix("cuda:")]
    return int(subprocess.check_output(["nvidia-smi", *query], timeout=20)) << 20


def describe(devices: DeviceList) -> dict[str, str]:
    versions = devices.versions
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {f"{each.name} {each.version}" for each in distributions() if _PACKAGES.fullmatch(each.name or "")}
    return {
        "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        "Devices": ", ".join(f"{device.name} ({device.id})" for device in devices),
        "Host": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total >> 30} GiB, loopback",
        "Versions": f"Launchbay {versions.launchbay}, CUDA driver {versions.driver or 'none'}, "
        f"NVRTC {versions.nvrtc}, Python {platform.python_version()}, {', '.join(sorted(packages))}",
    }
