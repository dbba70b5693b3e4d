"""Turns what a Python function would do on a GPU into the steps of one launch. Only `program` works without torch."""
