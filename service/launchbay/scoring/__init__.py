"""`launchbay score`: problems, candidates, and the confined processes that record their Python."""
