"""Soft-DTW as a primitive of the two series. The context is their lengths."""

from dataclasses import dataclass

from fenchel.kernels.primitive import Primitive


@dataclass(frozen=True)
class SoftDtw(Primitive):
    """The soft minimum of the paths' costs, for scores x `[n, d]` and y `[m, d]`; DTW at `gamma` 0.

    A third score array `[n, m]`, if there is one, is added to the squared distances, so that the
    gradient in it is the expected alignment. A pair with an empty series has value 0, and one with
    an entry that is not finite has NaN.
    """

    gamma: float
    band: int | None
