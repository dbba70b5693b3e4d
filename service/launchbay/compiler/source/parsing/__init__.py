"""Reads a source and its headers into directives, macros and declarations, without preprocessing them."""
