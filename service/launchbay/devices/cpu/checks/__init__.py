"""Checks of shared memory: the bounds of each array, races, and the use of what was never written."""
