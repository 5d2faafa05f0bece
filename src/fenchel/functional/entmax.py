"""Sparse replacements for softmax."""

import math
from typing import Any, TypeGuard

from numpy.typing import ArrayLike

from fenchel import arguments
from fenchel.backends.annotations import ArrayOf, ArrayT
from fenchel.backends.protocol import Tensor
from fenchel.backends.select import adopt_scores, as_floats, backend_of, cast, match
from fenchel.ops.simplex import ColumnEntmax, Entmax
from fenchel.regularizers.tsallis import Tsallis, is_array


def sparsemax(scores: ArrayOf[ArrayT], dim: int = -1) -> ArrayT:
    """The Euclidean projection of the scores onto the simplex: `entmax` at `alpha=2`.

    Returns:
        Probabilities shaped like the scores, which sum to 1 along `dim`.

    Examples:
        >>> fy.sparsemax([1.0, 0.5, -1.0])
        array([0.75, 0.25, 0.  ])
    """
    return entmax(scores, 2.0, dim)


def entmax(scores: ArrayOf[ArrayT], alpha: float | ArrayLike = 1.5, dim: int = -1) -> ArrayT:
    """Softmax with exact zeros: p = max((α - 1)(scores - τ), 0)^(1 / (α - 1)), with τ such that Σ p = 1.

    Args:
        scores: `-inf` gets probability 0; a row of only `-inf` gives zeros.
        alpha: 1 is softmax and 2 is sparsemax; larger is sparser, and between 0 and 1 the tails are heavier than
            softmax's. A number, or an array that broadcasts against the scores with size 1 on `dim` and may be learned.
        dim: The axis of the classes.

    Returns:
        Probabilities shaped like the scores, which sum to 1 along `dim`.

    Examples:
        >>> fy.entmax([1.0, 0.0, -2.0]).round(4)
        array([0.8307, 0.1693, 0.    ])

    References:
        Peters, Niculae and Martins, Sparse Sequence-to-Sequence Models, 2019.
    """
    backend = backend_of(scores)
    # In the usual call, a regularizer and its batch would take longer than a small kernel.
    if is_usual_alpha(alpha) and type(dim) is int and dim == -1:
        p = backend.predict_rows(Entmax, (float(alpha), 1.0), scores)
        if p is not None:
            return p
    entropy = Tsallis(alpha)
    if arguments.integer("dim", dim) == -1:
        return entropy.predict(scores)
    if not is_array(alpha) and (p := _along_columns(adopt_scores(scores), float(alpha), dim)) is not None:  # type: ignore[arg-type]
        return p
    scores, alpha = classes_last(scores, alpha, dim)
    return backend.move_axis(Tsallis(alpha).predict(scores), -1, dim)


def is_usual_alpha(alpha: Any) -> TypeGuard[float]:
    return type(alpha) in (float, int) and 1 <= alpha <= 2


def _along_columns(scores: Tensor, alpha: float, dim: int) -> Tensor | None:
    """With the classes read where they lie, which saves four transposed copies; None if that cannot be done."""
    backend = backend_of(scores)
    if not (backend.is_packed(scores) and -scores.ndim <= dim < scores.ndim and backend.kind(scores) == "f"):
        return None
    before, (classes, *after) = scores.shape[:dim], scores.shape[dim:]
    columns, primitive = scores.reshape((math.prod(before), classes, math.prod(after))), ColumnEntmax(alpha)
    if not backend.accepts(primitive, (columns,)):
        return None
    _, arrays, dtype = as_floats({"scores": columns})
    return cast(backend, backend.predict(primitive, arrays, ())[0].reshape(scores.shape), dtype)


def classes_last(scores: Any, alpha: Any, dim: int) -> tuple[Tensor, Any]:
    """The scores, and α if it is an array, with axis `dim` moved to the end."""
    scores = adopt_scores(scores)
    backend = backend_of(scores)
    if not -scores.ndim <= dim < scores.ndim:
        raise ValueError(f"dim must be an axis of scores, whose shape is {tuple(scores.shape)}; got {dim}")
    if dim in (-1, scores.ndim - 1):
        return scores, alpha
    if is_array(alpha):
        alpha = match("alpha", alpha, scores)
        if alpha.ndim > scores.ndim:
            raise ValueError(f"alpha must broadcast to shape {tuple(scores.shape)}, got {tuple(alpha.shape)}")
        alpha = backend.xp.moveaxis(alpha.reshape((*[1] * (scores.ndim - alpha.ndim), *alpha.shape)), dim, -1)
    return backend.move_axis(scores, dim, -1), alpha
