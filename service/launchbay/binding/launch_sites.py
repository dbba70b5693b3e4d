"""Warns where a request's own geometry is not what the source's host code would have chosen."""

from launchbay.binding import plan
from launchbay.binding.program_binder import ProgramBinder
from launchbay.compiler.site_geometry import evaluate
from launchbay.protocol.dtypes import INTEGERS
from launchbay.protocol.results import Notice
from launchbay.protocol.signatures import Artifact, KernelSignature, LaunchSite, Scalar

GEOMETRY_DIFFERS = "geometry_differs"


def geometry_warning(artifact: Artifact, kernel: KernelSignature, launch: plan.KernelLaunch) -> list[Notice]:
    """Only where every `<<<>>>` of the kernel is known to differ."""
    found = [_difference(site, kernel, launch) for site in artifact.sites if site.launches(kernel)]
    return [Notice(GEOMETRY_DIFFERS, found[0])] if found and all(found) else []


def geometry_warnings(program: ProgramBinder) -> list[Notice]:
    notices: dict[str, Notice] = {}
    for index, step in enumerate(program.steps):
        if isinstance(step, plan.KernelLaunch) and (artifact := program.artifacts[step.module]).sites:
            notices |= {each.message: each for each in geometry_warning(artifact, program.kernels[index], step)}
    return list(notices.values())


def _difference(site: LaunchSite, kernel: KernelSignature, launch: plan.KernelLaunch) -> str:
    values = {
        f"_{index}": int.from_bytes(value, "little", signed=not param.type.dtype.startswith("u"))
        for index, (param, value) in enumerate(zip(kernel.params, launch.params, strict=True))
        if isinstance(value, bytes) and isinstance(param.type, Scalar) and param.type.dtype in INTEGERS
    }
    grid, block = ([evaluate(each, values) for each in sizes] for sizes in (site.grid, site.block))
    if all(theirs in (None, ours) for theirs, ours in zip(grid + block, launch.grid + launch.block, strict=True)):
        return ""
    theirs = f"grid {grid} and block {block}".replace("None", "?")
    mend = "main is not run" if site.function == "main" else f'Set "entry" to {site.function} to launch as it does'
    return (
        f"{kernel.name} ran with grid {list(launch.grid)} and block {list(launch.block)}, but {site.function} "
        f"(line {site.line}) would give it {theirs}. {mend}."
    )
