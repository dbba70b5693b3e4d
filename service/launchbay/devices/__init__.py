"""Devices allocate, copy, load and launch. Only worker processes open one."""
