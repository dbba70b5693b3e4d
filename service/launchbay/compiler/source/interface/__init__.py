"""Finds the declared names and exact types of a built module's kernels and variables."""
