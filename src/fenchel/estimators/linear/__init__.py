"""The linear classifier and its solvers."""
