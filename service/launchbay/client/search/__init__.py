"""Tuning over the product of lists of settings: the space, the choice of what to try next, and the rounds."""
