"""The smoothed dynamic programs on a grid. The context is the row and the column lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

from fenchel.kernels.primitive import Primitive, Result, Routine, Shape


@dataclass(frozen=True)
class GibbsAlignment(Primitive):
    """strength · log Σ exp(a path's score / strength), for scores `[n, m]`."""

    strength: float
    band: int | None


@dataclass(frozen=True)
class GiniAlignment(Primitive):
    """The same recursion with each max smoothed by Gini's entropy."""

    strength: float
    band: int | None


@dataclass(frozen=True)
class SampleAlignments(Routine):
    """From scores, lengths and seeds to `count` boolean paths per example."""

    strength: float
    band: int | None
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, *shapes[0]), "bool"),)
