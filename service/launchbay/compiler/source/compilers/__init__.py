"""Runs a compiler: text in, PTX and cubin out."""
