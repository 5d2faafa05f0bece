"""The smoothed dynamic programs on a graph. The context is the edges `[batch, E, 2]`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fenchel.kernels.primitive import Primitive, Result, Routine, Shape


@dataclass(frozen=True)
class SmoothedDag(Primitive):
    """The best path's score with each max smoothed: by Gini's entropy if `sparse`, else by Shannon's."""

    strength: float
    sparse: bool


@dataclass(frozen=True)
class SampleDagPaths(Routine):
    """From scores, edges and seeds to `count` boolean paths per example."""

    strength: float
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, *shapes[0]), "bool"),)
