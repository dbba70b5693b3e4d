"""Tensor cores: products of tiles that a warp's registers hold, and the loads and stores of such tiles."""

from launchbay.devices.cpu.instructions.matrices import moves, products
from launchbay.devices.cpu.instructions.table import builds
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import InstructionStep

NAMES = ("mma", "wmma", "ldmatrix", "stmatrix", "movmatrix")


@builds(*NAMES)
def _matrix_instruction(site: Site) -> InstructionStep:
    if site.opcode.name == "mma" or "mma" in site.opcode.flags:
        return products.multiply(site)
    return moves.move_fragment(site) if site.opcode.name == "wmma" else moves.move_rows(site)
