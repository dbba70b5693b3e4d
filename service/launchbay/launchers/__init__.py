"""Runs a source's own host functions without running host code: compiled as device code, interpreted, recorded."""
