"""One class out of k: the simplex."""

from dataclasses import dataclass
from typing import Any

from fenchel.backends.batch import Batch
from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.select import match
from fenchel.kernels.polytope import Polytope
from fenchel.kernels.primitive import Primitive, Routine
from fenchel.kernels.simplex.classes import Classes, SampleClasses
from fenchel.kernels.simplex.tsallis import Entmax
from fenchel.structures.base import Structure
from fenchel.structures.domain import guard_range, guard_sums


@dataclass(frozen=True)
class OneOfK(Structure):
    """One class out of k. Scores are `[..., k]`, and `decode` gives the class `[...]`.

    Examples:
        >>> fy.OneOfK().decode([[0.0, 2.0, 1.0]])
        array([1])
    """

    @property
    def _polytope(self) -> Polytope:
        return Classes()

    def _gibbs(self, strength: float) -> Primitive:
        return Entmax(1.0, strength)

    def _sampler(self, strength: float, count: int) -> Routine:
        return SampleClasses(strength, count)

    def _gini_program(self, strength: float) -> Primitive:
        return Entmax(2.0, strength)

    def _is_decoded(self, batch: Batch, target: Any) -> bool:
        array = match("target", target, batch.scores[0])
        may_be_classes = batch.backend.kind(array) != "f" or 0 in tuple(array.shape)
        return may_be_classes and array.ndim != len(batch.shape) + 1

    def _check_point(self, batch: Batch, name: str, point: Tensors, tolerance: float) -> Tensor:
        in_range = guard_range(batch, name, point[0], 0, 1, tolerance)
        return in_range * guard_sums(batch, f"{name} must sum to 1", batch.total(point[0]), 1, tolerance)

    def _charged(self, batch: Batch, target: Tensors, cost: float) -> Batch:
        # Large scores would round the cost away.
        return super()._charged(self._centred(batch), target, cost)

    def _centred(self, batch: Batch) -> Batch:
        xp, scores = batch.xp, batch.scores[0]
        if scores.shape[1] == 0:
            return batch
        peak = xp.max(batch.backend.stop_gradient(scores), axis=1, keepdims=True)
        return batch.with_scores(scores - xp.where(xp.isfinite(peak), peak, 0))
