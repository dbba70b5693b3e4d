"""The alternatives, each in its best fair set-up, which its docstring describes."""
