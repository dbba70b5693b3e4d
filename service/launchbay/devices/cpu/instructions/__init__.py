"""What each instruction does. Importing a module adds its instructions to the table."""

from launchbay.devices.cpu.instructions import (
    atomic,
    bits,
    collective,
    compare,
    control,
    convert,
    floating,
    integer,
    matrices,
    movement,
    transaction,
    video,
)
from launchbay.devices.cpu.instructions.table import build

__all__ = [
    "atomic",
    "bits",
    "build",
    "collective",
    "compare",
    "control",
    "convert",
    "floating",
    "integer",
    "matrices",
    "movement",
    "transaction",
    "video",
]
