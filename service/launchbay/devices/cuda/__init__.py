"""NVIDIA GPUs, through the driver API."""

from launchbay.devices.cuda.device import CudaDevice

__all__ = ["CudaDevice"]
