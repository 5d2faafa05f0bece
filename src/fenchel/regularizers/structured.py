"""Regularizers on a structure: their base class, `MAP` and `SmoothedDP`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fenchel.backends.batch import Batch
from fenchel.backends.protocol import Tensor, Tensors
from fenchel.kernels.polytope import BestVertex
from fenchel.kernels.primitive import Primitive
from fenchel.regularizers.base import Regularizer, not_negative
from fenchel.regularizers.tsallis import Gini, Shannon
from fenchel.structures.base import Structure


@dataclass(frozen=True)
class Structured(Regularizer):
    """A regularizer on the convex hull of a structure's vertices."""

    structure: Structure

    def __post_init__(self) -> None:
        if not isinstance(self.structure, Structure):
            raise TypeError(f"structure must be a Structure such as Chain() or Tree(), got {self.structure!r}")

    @property
    def _domain(self) -> Structure:
        return self.structure

    def _partial_loss(self, scores: Any, allowed: Any) -> Tensor:
        """The least loss over the face that `allowed` leaves: the drop in the conjugate."""
        narrow = self.structure._batch(scores)
        mask = narrow.rows("allowed", allowed, narrow.shapes[0])
        if narrow.backend.kind(mask) != "b":
            raise TypeError(f"allowed must be boolean, got dtype {mask.dtype}")
        xp = narrow.xp
        with narrow.backend.quiet():
            batch = self.structure._centred(narrow.widened())
            whole = self._conjugate(batch)
            part = self._conjugate(batch.with_scores(xp.where(mask, batch.scores[0], -xp.inf), *batch.scores[1:]))
            return narrowed(narrow, xp.where((part == -xp.inf) & ~xp.isnan(whole), xp.inf, whole - part))


def narrowed(batch: Batch, values: Tensor) -> Tensor:
    """A difference of conjugates, taken in a wide dtype, as the caller gets it."""
    return batch.unflatten(not_negative(batch, values), batch.scores[0].dtype)


@dataclass(frozen=True)
class MAP(Structured):
    """Ω = 0: the prediction is a best vertex. The loss is the perceptron's, or with `cost` the SVM's.

    Examples:
        >>> float(fy.MAP(fy.OneOfK()).loss([2.0, 1.5, 0.0], 0, cost=1.0))
        0.5
    """

    @property
    def _primitive(self) -> Primitive:
        return BestVertex(self.structure._polytope)

    def _penalty(self, batch: Batch, point: Tensors) -> Tensor:
        return 0 * batch.total(point[0])

    def _slope(self, batch: Batch, point: Tensors) -> Tensors:
        return tuple([0 * part for part in point])


@dataclass(frozen=True)
class SmoothedDP(Structured):
    """A dynamic program with each max replaced by the conjugate of an entropy.

    Args:
        structure: `Chain`, `Alignment`, `Dag` or `OneOfK`.
        entropy: `Shannon()`, which gives the CRF, or `Gini()`, which gives sparse marginals. Its
            strength is the amount of smoothing.

    Examples:
        >>> fy.SmoothedDP(fy.OneOfK(), fy.Gini()).predict([1.0, 0.5, -1.0])
        array([0.75, 0.25, 0.  ])

    References:
        Mensch and Blondel, Differentiable Dynamic Programming for Structured Prediction and
        Attention, 2018.
    """

    entropy: Shannon | Gini

    _has_penalty: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.entropy, Shannon | Gini):
            error = NotImplementedError if isinstance(self.entropy, Regularizer) else TypeError
            raise error(f"entropy must be Shannon() or Gini(), got {self.entropy!r}")
        # Raises now if the structure is no dynamic program.
        self.structure._gini_program(float(self.entropy.strength))

    @property
    def _primitive(self) -> Primitive:
        if isinstance(self.entropy, Shannon):
            return self.structure._gibbs(float(self.entropy.strength))
        return self.structure._gini_program(float(self.entropy.strength))
