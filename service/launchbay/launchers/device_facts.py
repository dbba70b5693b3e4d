"""What the runtime tells a launcher of the device, and how many blocks of a kernel fit on a multiprocessor."""

from launchbay.binding.geometry import register_limit
from launchbay.protocol.results import DEFAULT_SHARED_BYTES, DeviceInfo
from launchbay.protocol.signatures import KernelSignature

_WARP = 32


def attributes(device: DeviceInfo) -> dict[int, int]:
    """By their numbers in cudaDeviceAttr, in the order of the int members of the stand-in cudaDeviceProp."""
    major, minor = map(int, device.compute_capability.split("."))
    threads, blocks = device.resident
    return {
        8: DEFAULT_SHARED_BYTES,
        9: 64 << 10,
        81: device.max_shared_bytes + device.reserved_shared_bytes,
        97: device.max_shared_bytes,
        **dict(enumerate((device.max_threads_per_block, *device.max_block, *device.max_grid), start=1)),
        10: _WARP,
        12: device.registers_per_block,
        16: device.multiprocessors,
        38: device.l2_cache_bytes or 0,
        39: threads,
        75: major,
        76: minor,
        82: 64 << 10,
        95: 1,
        106: blocks,
        120: int(device.clusters),
    }


def most_threads(kernel: KernelSignature, device: DeviceInfo) -> int:
    return min(device.max_threads_per_block, register_limit(kernel, device), kernel.max_threads or 1 << 30)


def resident_blocks(kernel: KernelSignature, device: DeviceInfo, threads: int, dynamic_bytes: int) -> int:
    if not 0 < threads <= device.max_threads_per_block:
        return 0
    most, blocks = device.resident
    reserved = device.reserved_shared_bytes
    unit = 128 if reserved else 256
    shared = -(-(kernel.shared_bytes + dynamic_bytes + reserved) // unit) * unit
    by_threads = min(most, register_limit(kernel, device)) // (-(-threads // _WARP) * _WARP)
    return min(blocks, by_threads, (device.max_shared_bytes + reserved) // max(shared, 1))


def best_block(kernel: KernelSignature, device: DeviceInfo, dynamic_bytes: int, limit: int) -> tuple[int, int]:
    """The largest block that fills a multiprocessor as far as any does, and how many of those fill the device."""
    most = min(most_threads(kernel, device), limit or 1 << 30)
    sizes = [min(size, most) for size in range(-(-most // _WARP) * _WARP, 0, -_WARP)]
    block = max(sizes, key=lambda size: size * resident_blocks(kernel, device, size, dynamic_bytes), default=0)
    return block, resident_blocks(kernel, device, block, dynamic_bytes) * device.multiprocessors
