"""The library's own warning."""


class ConvergenceWarning(UserWarning):
    """An iterative solver stopped short of its tolerance. Its result is still feasible."""
