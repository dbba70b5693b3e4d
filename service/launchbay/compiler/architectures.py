"""Which code suits which GPU. An architecture is written "sm_90", "sm_90a" (that chip only) or "sm_100f"."""

CPU_ARCH = "sm_80"


def number(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def cubin_runs_on(arch: str, device: str) -> bool:
    """Machine code runs on the later chips of its own generation."""
    if arch.endswith("a"):
        return number(arch) == number(device)
    return number(arch) // 10 == number(device) // 10 and number(arch) <= number(device)


def ptx_builds_for(target: str, device: str) -> bool:
    """PTX builds for every later chip, unless it uses what only one chip or generation has."""
    return cubin_runs_on(target, device) if target.endswith(("a", "f")) else number(target) <= number(device)
