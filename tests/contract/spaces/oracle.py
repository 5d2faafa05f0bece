import itertools

import numpy as np

import fenchel as fy
from tests.contract.case import Space

SHAPE = (2, 3)


def best_two(scores):
    return (np.argsort(np.argsort(-scores, axis=None)) < 2).reshape(SHAPE)


def vertices(example):
    return [(1.0 * np.isin(np.arange(6), pair).reshape(SHAPE),) for pair in itertools.combinations(range(6), 2)]


SPACES = [Space("Oracle", lambda: fy.Oracle(best_two, ndim=2), (SHAPE,), vertices, eager_only=True)]
