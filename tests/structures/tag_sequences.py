"""Slow references for chains. Each takes one example: unary `[T, K]`, transition `[S, K, K]`, mask `[T]`."""

import itertools

import entmax
import numpy as np
import torch
from scipy.special import logsumexp


class Enumeration:
    """Every allowed path: its `tags`, its `scores`, and its vertex as one row of `vertices`."""

    def __init__(self, unary, transition, mask):
        kept, self.shapes = np.flatnonzero(mask), (unary.shape, transition.shape)
        choices = np.array(list(itertools.product(range(unary.shape[1]), repeat=len(kept))), int)
        paths = np.arange(len(choices))[:, None]
        tags = np.full((len(choices), len(unary)), -1)
        tags[:, kept] = choices
        ones, counts = (np.zeros((len(choices), *shape)) for shape in self.shapes)
        ones[paths, kept, choices] = 1
        np.add.at(counts, (paths, np.minimum(kept[1:], len(transition)) - 1, choices[:, :-1], choices[:, 1:]), 1)
        vertices = np.hstack([ones.reshape(len(choices), -1), counts.reshape(len(choices), -1)])
        scores = (np.where(vertices > 0, flat(unary, transition), 0) * vertices).sum(axis=1)
        self.tags, self.scores, self.vertices = (each[scores > -np.inf] for each in (tags, scores, vertices))

    def log_partition(self, strength=1.0):
        return strength * logsumexp(self.scores / strength) if len(self.scores) else -np.inf

    def probabilities(self, strength=1.0):
        return np.exp((self.scores - self.log_partition(strength)) / strength)

    def marginals(self, strength=1.0):
        return self.probabilities(strength) @ self.vertices

    def covariance_times(self, tangent, strength=1.0):
        centred = self.vertices - self.marginals(strength)
        return (self.probabilities(strength) * (centred @ tangent)) @ centred / strength

    def index(self, tags):
        return (self.tags == np.asarray(tags)).all(axis=1).argmax()


def flat(unary, transition):
    return np.concatenate([np.asarray(unary, float).ravel(), np.asarray(transition, float).ravel()])


def hard_max(candidates):
    return candidates.max(0).values


def shannon_max(candidates):
    return torch.logsumexp(candidates, 0)


def gini_max(candidates):
    # The envelope theorem: the value's gradient is the maximiser.
    weights = entmax.sparsemax(candidates.detach(), 0)
    return (weights * candidates).sum(0) + (1 - (weights**2).sum(0)) / 2


def recursion(unary, transition, mask, smoothed_max, strength=1.0):
    """The value and flat gradient of the dynamic program in float64, by autograd. -inf becomes very low."""
    parts = [
        torch.tensor(np.maximum(each, -1e12), dtype=torch.float64, requires_grad=True) for each in (unary, transition)
    ]
    unary, transition = (part / strength for part in parts)
    first, *rest = np.flatnonzero(mask)
    values = unary[first]
    for position in rest:
        values = unary[position] + smoothed_max(values[:, None] + transition[min(position, len(transition)) - 1])
    value = strength * smoothed_max(values)
    return value.item(), flat(*torch.autograd.grad(value, parts, materialize_grads=True))
