"""Linear chains. Scores are unary `[batch, T, K]` and transition `[batch, 1 or T-1, K, K]`; the context is a mask."""
