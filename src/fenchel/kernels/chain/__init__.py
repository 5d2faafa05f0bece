"""Linear chains. Scores are unary `[batch, T, K]` and transition `[batch, 1 or T-1, K, K]`; the context is a mask."""

# The hot loops here are explicit vectors, which LLVM's unrolling only makes slower to compile.
OPTIMISE_FOR_SIZE = True
