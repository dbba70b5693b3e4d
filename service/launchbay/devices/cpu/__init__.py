"""A device that interprets PTX with NumPy. It is for correctness, not for timing."""

from launchbay.devices.cpu.device import CpuDevice

__all__ = ["CpuDevice"]
