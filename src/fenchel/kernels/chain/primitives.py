"""What can be computed on a chain besides its best path."""

from collections.abc import Sequence
from dataclasses import dataclass

from fenchel.kernels.primitive import Primitive, Result, Routine, Shape


@dataclass(frozen=True)
class ChainGibbs(Primitive):
    """The log-partition function: the recursion smoothed by Shannon's entropy."""

    strength: float


@dataclass(frozen=True)
class ChainGini(Primitive):
    """The recursion smoothed by Gini's entropy."""

    strength: float


@dataclass(frozen=True)
class SampleChains(Routine):
    """From scores, mask and seeds to `count` paths drawn from the Gibbs distribution."""

    strength: float
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, shapes[0][0]), "index"),)


@dataclass(frozen=True)
class BestChains(Routine):
    """From scores and mask to the `count` best paths and their scores, padded with -1 and -inf."""

    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return Result((self.count, shapes[0][0]), "index"), Result((self.count,), "real")
