"""Each module has `run(bench)`, which yields the rows of one table."""
