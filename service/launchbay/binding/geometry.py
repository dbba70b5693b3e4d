"""Grid, block, cluster and shared memory, checked against the kernel and the device."""

from collections.abc import Sequence
from math import prod
from operator import gt, mod
from typing import NamedTuple

from launchbay.compiler.site_geometry import evaluate_dim3
from launchbay.protocol.errors import InvalidLaunch, InvalidRequest, Unsupported
from launchbay.protocol.requests import Step
from launchbay.protocol.results import DeviceInfo, Dim3
from launchbay.protocol.signatures import KernelSignature, LaunchSite

_DEFAULT_BLOCKS = {1: (256, 1, 1), 2: (16, 16, 1), 3: (8, 8, 4)}
_MAX_CLUSTER = 16
_SIZES = ["threads", "grid", "block"]


class Geometry(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None
    cooperative: bool


def _dim3(extents: list[int]) -> Dim3:
    return (*extents, 1, 1)[:3]  # type: ignore[return-value]


def register_limit(kernel: KernelSignature, device: DeviceInfo) -> int:
    """Registers are given out to each warp in units of 256, from four equal files."""
    per_warp = max(1, -(-kernel.registers // 8)) * 256
    return device.registers_per_block // 4 // per_warp * 4 * 32


def _block(step: Step, kernel: KernelSignature) -> Dim3:
    if step.block is not None:
        return _dim3(step.block)
    if kernel.required_block is not None:
        return kernel.required_block
    if step.threads is None:
        raise InvalidRequest('"grid" counts blocks, so it needs "block". Or give "threads" for both.', fields=_SIZES)
    threads = _dim3(step.threads)
    block = list(map(min, threads, _DEFAULT_BLOCKS[3 if threads[2] > 1 else 2 if threads[1] > 1 else 1]))
    while kernel.max_threads and prod(block) > kernel.max_threads:
        longest = block.index(max(block))
        block[longest] = max(block[longest] // 2, block[longest] * kernel.max_threads // prod(block))
    return _dim3(block)


def _check_block(block: Dim3, kernel: KernelSignature, device: DeviceInfo) -> None:
    count = block[0] * block[1] * block[2]
    if count > device.max_threads_per_block:
        reason = f"the device allows {device.max_threads_per_block}"
    elif any(map(gt, block, device.max_block)):
        reason = f"the device allows at most {list(device.max_block)} in each dimension"
    elif kernel.required_block not in (None, block):
        reason = f"{kernel.name} was built for exactly {list(kernel.required_block or ())}"
    elif kernel.max_threads and count > kernel.max_threads:
        reason = f"{kernel.name} has launch bounds of {kernel.max_threads}"
    elif count > (limit := register_limit(kernel, device)):
        reason = (
            f"{kernel.name} uses {kernel.registers} registers a thread, and a block has {device.registers_per_block}, "
            f"enough for {limit} threads. __launch_bounds__ or -maxrregcount would lower its use"
        )
    else:
        return
    raise InvalidLaunch(
        f'"block" {list(block)} has {count} threads, but {reason}. Choose one that fits.', fields=["block"]
    )


def _cluster(step: Step, kernel: KernelSignature, device: DeviceInfo) -> Dim3 | None:
    cluster = kernel.required_cluster if step.cluster is None else _dim3(step.cluster)
    if cluster is None:
        return None
    if not device.clusters:
        raise Unsupported(f"clusters need compute capability 9.0, and {device.id} has {device.compute_capability}.")
    if kernel.required_cluster not in (None, cluster):
        required = list(kernel.required_cluster or ())
        raise InvalidLaunch(
            f'"cluster" is {list(cluster)}, but {kernel.name} was built for exactly {required}.', fields=["cluster"]
        )
    if prod(cluster) > _MAX_CLUSTER:
        raise InvalidLaunch(f'"cluster" {list(cluster)} has more than {_MAX_CLUSTER} blocks.', fields=["cluster"])
    return cluster


def _shared_bytes(step: Step, kernel: KernelSignature, device: DeviceInfo) -> int:
    if step.shared_bytes is None and kernel.dynamic_shared:
        raise InvalidLaunch(
            f'{kernel.name} uses dynamic shared memory (extern __shared__), so it needs "shared_bytes": '
            "the third value in its <<<grid, block, bytes>>>.",
            fields=["shared_bytes"],
        )
    dynamic = step.shared_bytes or 0
    if dynamic + kernel.shared_bytes > device.max_shared_bytes:
        raise InvalidLaunch(
            f'"shared_bytes" {dynamic} and the {kernel.shared_bytes} static bytes of {kernel.name} are more than '
            f"the {device.max_shared_bytes} that a block can have on {device.id}.",
            fields=["shared_bytes"],
        )
    return dynamic


def _what_main_does(kernel: KernelSignature, sites: Sequence[LaunchSite]) -> str:
    site = next((each for each in sites if each.function == "main" and each.launches(kernel)), None)
    if site is None:
        return ""
    grid, block = evaluate_dim3(site.grid, {}), evaluate_dim3(site.block, {})
    if grid is None or block is None:
        return f" The source launches {kernel.name} in main, which is not run."
    sizes = ["x".join(map(str, each)).removesuffix("x1").removesuffix("x1") for each in (grid, block)]
    return f' main is not run. To launch as its line {site.line} does, give "grid" {sizes[0]} and "block" {sizes[1]}.'


def bind_geometry(
    step: Step, kernel: KernelSignature, device: DeviceInfo, sites: Sequence[LaunchSite] = ()
) -> Geometry:
    if (step.grid is None) == (step.threads is None):
        detail = 'give either "threads", or "grid" (which counts blocks) with "block".'
        raise InvalidRequest(detail + _what_main_does(kernel, sites), fields=_SIZES)
    block = _block(step, kernel)
    _check_block(block, kernel, device)
    cluster = _cluster(step, kernel, device)
    grid = _dim3(step.grid or step.threads or [])
    if step.grid is None:
        grid = -(-grid[0] // block[0]), -(-grid[1] // block[1]), -(-grid[2] // block[2])
        if cluster:
            grid = _dim3([blocks + -blocks % unit for blocks, unit in zip(grid, cluster, strict=True)])
    if any(map(gt, grid, device.max_grid)):
        raise InvalidLaunch(f"the grid {list(grid)} is past the device's limit of {list(device.max_grid)} blocks.")
    if cluster and any(map(mod, grid, cluster)):
        raise InvalidLaunch(f'"grid" {list(grid)} must be a multiple of the cluster {list(cluster)}.', fields=["grid"])
    return Geometry(grid, block, _shared_bytes(step, kernel, device), cluster, step.cooperative)
