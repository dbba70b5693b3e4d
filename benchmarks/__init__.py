"""Launchbay measured beside its alternatives. Run `python -m benchmarks --help`."""
