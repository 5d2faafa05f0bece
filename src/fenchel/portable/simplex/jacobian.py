"""Products with the Jacobian diag(s) - s sᵀ / Σ s that every separable entropy has."""

from typing import Any

from fenchel.portable.form import Tensor, numbers


def product(xp: Any, weights: Tensor, tangent: Tensor, axis: int = 1) -> Tensor:
    """For the weights s, which are zero off the support, and a finite tangent."""
    total = xp.clip(xp.sum(weights, axis=axis, keepdims=True), min=xp.finfo(weights.dtype).smallest_normal)
    return weights * (tangent - xp.sum(weights * tangent, axis=axis, keepdims=True) / total)


def steep_product(xp: Any, p: Tensor, exponent: Any, tangent: Tensor) -> Tensor:
    """For weights p^exponent, whose largest may swamp the rest or overflow: its entry balances the others."""
    is_outside = p == 0
    logs = xp.where(is_outside, -xp.inf, xp.log(p) * exponent)
    pivot = xp.argmax(logs, axis=1, keepdims=True)
    is_pivot = pivot == numbers(xp, p.shape[1], p)
    lead = xp.where(is_outside, 0, tangent - xp.gather(tangent, 1, pivot))
    lead = lead - xp.sum(xp.softmax(logs, 1) * lead, axis=1, keepdims=True)
    others = xp.where(is_outside | is_pivot | (lead == 0), p * 0, xp.exp(logs) * lead)
    return xp.where(is_pivot, -xp.sum(others, axis=1, keepdims=True), others)
