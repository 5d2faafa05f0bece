"""Linear chains, one position at a time."""
