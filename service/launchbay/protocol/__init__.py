"""All that the client and the server share: errors, dtypes, results and wire formats."""
