"""Compile, run, verify and time GPU kernels over HTTP."""

__version__ = "0.1.0"
