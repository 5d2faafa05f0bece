"""The primitives on the CPU: Numba over flat, contiguous, batch-first NumPy arrays."""
