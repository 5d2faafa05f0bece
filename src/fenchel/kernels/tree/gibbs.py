"""The log-partition of dependency trees, with its marginals and their derivative."""

from dataclasses import dataclass

from fenchel.kernels.primitive import Primitive


@dataclass(frozen=True)
class MatrixTree(Primitive):
    """strength · log Σ exp(⟨θ, y⟩ / strength) over the trees y. The context is the lengths."""

    single_root: bool
    strength: float
