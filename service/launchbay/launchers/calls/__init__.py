"""What the functions do that the stand-in headers only declare. Importing a module adds its functions to the table."""

from launchbay.launchers.calls import layers, library, operators, runtime, tensors
from launchbay.launchers.calls.table import resolve

__all__ = ["layers", "library", "operators", "resolve", "runtime", "tensors"]
