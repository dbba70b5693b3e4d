"""Leaves out host code, and edits the rest so that it means to NVRTC what it means to nvcc."""
