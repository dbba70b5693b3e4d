"""Builds CUDA C++, as people write it, into a module whose kernels have names and types."""

from launchbay.compiler.source.build import build_source

__all__ = ["build_source"]
