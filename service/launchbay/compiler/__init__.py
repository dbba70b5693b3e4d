"""Turns source, PTX and binaries into described modules, in confined processes that need no GPU."""
