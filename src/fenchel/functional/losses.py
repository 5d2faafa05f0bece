"""Sparse replacements for `cross_entropy`."""

import math
from typing import Any

from numpy.typing import ArrayLike

from fenchel import arguments
from fenchel.backends.annotations import ArrayOf, ArrayT
from fenchel.backends.batch import Batch
from fenchel.backends.protocol import Tensor
from fenchel.backends.select import adopt_scores, backend_of, cast, match
from fenchel.functional.entmax import classes_last, is_usual_alpha
from fenchel.ops.simplex import ClassLoss
from fenchel.regularizers.entropy import weighed
from fenchel.regularizers.precision import not_negative
from fenchel.regularizers.tsallis import Tsallis, class_batch, is_array
from fenchel.structures.domain import guard_range
from fenchel.structures.one_of_k import OneOfK, SoftTargets

REDUCTIONS = ("mean", "sum", "none")
# Stands for an `ignore_index` that is an array. It is no class, and int32 holds it.
_IGNORED = 1 - 2**31


def sparsemax_loss(
    scores: ArrayOf[ArrayT],
    target: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    ignore_index: int | ArrayLike = -100,
    reduction: str = "mean",
    label_smoothing: float | ArrayLike = 0.0,
) -> ArrayT:
    """The loss of `sparsemax` for scores `[N, C, ...]`: `entmax_loss` at `alpha=2`, with its arguments and result.

    Examples:
        >>> float(fy.sparsemax_loss([[0.0, 0.0], [3.0, 0.0]], [0, 0]))
        0.125
    """
    return entmax_loss(
        scores,
        target,
        2.0,
        weight=weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def entmax_loss(
    scores: ArrayOf[ArrayT],
    target: ArrayLike,
    alpha: float | ArrayLike = 1.5,
    *,
    weight: ArrayLike | None = None,
    ignore_index: int | ArrayLike = -100,
    reduction: str = "mean",
    label_smoothing: float | ArrayLike = 0.0,
) -> ArrayT:
    """The loss of `entmax`, called as `torch.nn.functional.cross_entropy` is.

    Its gradient is the prediction minus the target, and at `alpha=1` it is `cross_entropy`'s. With
    probabilities or smoothing the value includes Ω(target), so that its minimum is 0.

    Args:
        scores: `[C]`, `[N, C]` or `[N, C, ...]`.
        target: Classes, without the class axis; or probabilities shaped like the scores. Each example's
            probabilities sum to 1, up to the rounding of half precision, or are all zeros.
        alpha: As in `entmax`.
        weight: One per class. A distribution y becomes w·y / ⟨w, y⟩, and its example weighs ⟨w, y⟩.
        ignore_index: A class whose examples count for nothing, as an int or an array of one. If all are
            ignored, the mean is 0.
        reduction: `"mean"`, `"sum"` or `"none"`. For classes, the mean divides by their weights' sum.
        label_smoothing: The share of the target that is spread over the classes that are not `-inf`.

    Returns:
        A scalar; with `reduction="none"`, each example's loss, shaped like the scores without the class axis.

    Examples:
        >>> fy.entmax_loss([[1.0, 0.0], [5.0, 0.0]], [0, 0], reduction="none").round(4)
        array([0.0617, 0.    ])
    """
    check_loss_options(ignore_index, reduction, label_smoothing)
    is_plain = weight is None and type(label_smoothing) is float and not label_smoothing
    if is_plain and type(ignore_index) is int and is_usual_alpha(alpha):
        loss = backend_of(scores).class_loss(scores, target, float(alpha), ignore_index, reduction)
        if loss is not None:
            return loss
    scores = adopt_scores(scores)
    target = match("target", target, scores)
    axis = 1 if scores.ndim > 1 else -1
    is_distribution = tuple(target.shape) == tuple(scores.shape)
    if scores.ndim > 2:
        scores, alpha = classes_last(scores, alpha, axis)
        target = classes_last(target, None, axis)[0] if is_distribution else target
    entropy, batch = Tsallis(alpha), class_batch(scores, is_loss=True)
    smoothing = read_smoothing(label_smoothing)
    weights = None if weight is None else read_weights(batch, weight)
    with batch.backend.quiet():
        if is_distribution:
            losses, shares = _distribution_losses(entropy, batch, target, weights, smoothing)
        else:
            labels, ignored = read_labels(batch, target, ignore_index)
            losses, shares = _class_losses(entropy, batch, labels, weights, smoothing, ignored)
        return reduced(batch, losses, shares, reduction, is_weighted=weights is not None)


def reduced(batch: Batch, losses: Tensor, shares: Tensor, reduction: str, *, is_weighted: bool) -> Tensor:
    """`shares` are each example's part of the mean's divisor: 0 or 1, unless they are weights."""
    if reduction == "none":
        return batch.unflatten(losses)
    if reduction == "sum":
        return batch.xp.sum(losses)
    divisor = batch.xp.sum(shares, dtype=batch.real)
    divisor = batch.xp.where(divisor == 0, 1, divisor) if is_weighted else divisor.clip(min=1)
    # Dividing first keeps the mean finite where masks make the losses as large as floats get.
    return batch.xp.sum(losses / divisor)


def check_loss_options(ignore_index: Any, reduction: str, label_smoothing: Any) -> None:
    if not _is_array_of_one(ignore_index):
        arguments.integer("ignore_index", ignore_index)
    elif backend_of(ignore_index).kind(ignore_index) != "i":
        raise TypeError(f"ignore_index must be an integer, got dtype {ignore_index.dtype}")
    arguments.choice("reduction", reduction, REDUCTIONS)
    read_smoothing(label_smoothing)


def _is_array_of_one(value: Any) -> bool:
    return is_array(value) and hasattr(value, "shape") and math.prod(value.shape) == 1


def read_smoothing(value: Any) -> float:
    if _is_array_of_one(value) and not getattr(value, "requires_grad", False):
        value = value.item()
    return arguments.number("label_smoothing", value, least=0, most=1)


def read_labels(batch: Batch, target: Tensor, ignore_index: Any) -> tuple[Tensor, int]:
    """The classes, and the number that marks the ignored ones. An array is not read, so that it may be traced."""
    labels = OneOfK()._labels(batch, "target", target)
    if not is_array(ignore_index):
        return labels, int(ignore_index)
    index = batch.as_indices(match("ignore_index", ignore_index, labels)).reshape(())
    return batch.xp.where(labels == index, _IGNORED, labels), _IGNORED


def read_weights(batch: Batch, weight: Any) -> Tensor:
    weights = cast(batch.backend, match("weight", weight, batch.scores[0]), batch.real)
    if tuple(weights.shape) != batch.shapes[0]:
        raise ValueError(f"weight must have shape {batch.shapes[0]}, one per class; got {tuple(weights.shape)}")
    return weights * guard_range(batch, "weight", weights[None], 0, batch.xp.inf, 0)


def _widened(batch: Batch) -> Batch:
    """For tensor operations on the scores."""
    return batch.with_scores(cast(batch.backend, batch.scores[0], batch.real))


def _uniform(batch: Batch) -> Tensor:
    """The uniform distribution over each row's allowed classes; over all if there is none, so that it is forbidden."""
    allowed = cast(batch.backend, batch.scores[0] != -batch.xp.inf, batch.scores[0].dtype)
    count = batch.total(allowed)[:, None]
    return batch.xp.where(count == 0, 1 / max(allowed.shape[1], 1), allowed / count.clip(min=1))


def _distribution_losses(
    entropy: Tsallis, batch: Batch, target: Tensor, weights: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each example's weighted loss, and its share of the mean's divisor."""
    (point,), guard = SoftTargets()._point(batch, "target", target)
    losses = entropy._fused_loss(batch, point, smoothing, None, weights)
    if losses is None:
        batch, point = _widened(batch), cast(batch.backend, point, batch.real)
        point = (1 - smoothing) * point + smoothing * _uniform(batch) if smoothing else point
        losses = entropy._weighted_loss(batch, point if weights is None else point * weights)
    return losses * guard, batch.xp.ones_like(guard)


def _class_losses(
    entropy: Tsallis, batch: Batch, labels: Tensor, weights: Tensor, smoothing: float, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Each example's weighted loss, and its share of the mean's divisor."""
    xp, is_kept = batch.xp, labels != ignore_index
    shares, has_classes = is_kept, batch.shapes[0] != (0,)
    if weights is not None and has_classes:
        shares = xp.where(is_kept, xp.take(weights, _in_range(batch, labels), axis=0), 0)
    if smoothing:
        if (losses := entropy._fused_loss(batch, labels, smoothing, ignore_index, weights)) is not None:
            return losses, shares
        batch = _widened(batch)
    losses = entropy._operands(batch).with_context(labels).conjugate(ClassLoss(entropy._primitive, ignore_index))
    if (weights is None and not smoothing) or not has_classes:
        return losses, shares
    if not smoothing:
        return weighed(batch, shares, losses), shares
    classes = _in_range(batch, labels)
    # The scores of ignored examples are never read.
    batch = batch.with_scores(xp.where(is_kept[:, None], batch.scores[0], 0))
    if weights is None and smoothing < 1:
        smoothed = not_negative(batch, losses + _smoothing_change(entropy, batch, classes, smoothing))
        smoothed = xp.where(losses == xp.inf, xp.inf, smoothed)
    else:
        uniform = smoothing * _uniform(batch)
        point = xp.where(classes[:, None] == batch.arange(uniform.shape[1]), uniform + (1 - smoothing), uniform)
        smoothed = entropy._weighted_loss(batch, point if weights is None else point * weights)
        smoothed = xp.where(xp.isnan(losses), xp.nan, smoothed)
    return xp.where(is_kept, smoothed, 0), shares


def _in_range(batch: Batch, labels: Tensor) -> Tensor:
    return batch.xp.where((labels >= 0) & (labels < batch.shapes[0][0]), labels, 0)


def _smoothing_change(entropy: Tsallis, batch: Batch, classes: Tensor, smoothing: float) -> Tensor:
    """What smoothing adds to a class's loss. The smoothed target has two values, so it is never built."""
    xp, scores = batch.xp, batch.scores[0]
    is_allowed = scores != -xp.inf
    count = cast(batch.backend, batch.total(is_allowed), scores.dtype).clip(min=1)
    own = xp.take_along_axis(scores, classes[:, None], axis=1)
    share = smoothing / count
    lead = batch.total(xp.where(is_allowed, own - scores, 0) * share[:, None])
    terms = entropy._terms(batch, xp.stack([share + (1 - smoothing), share], axis=1))
    return terms[:, 0] + (count - 1) * terms[:, 1] + lead
