import numpy as np
import pytest


@pytest.fixture
def data():
    """Uncentred features of unequal scales, with labels, proportions, a 0/1 matrix and weights drawn from them."""

    class Data:
        random = np.random.default_rng(0)
        standard = random.standard_normal((40, 5)) * (random.random((40, 5)) < 0.7)
        X = standard * [1, 0.3, 2, 1, 1] + [0, 0, 0, 1, 0]
        scores = standard @ random.standard_normal((5, 4)) + random.gumbel(size=(40, 4)) + [1, 0, 0, -1]
        labels = scores.argmax(axis=1)
        binary = (scores[:, 0] > 2).astype(int)
        indicators = (scores > 1).astype(int)
        proportions = np.maximum(scores - np.sort(scores)[:, 1:2], 0)
        proportions /= proportions.sum(axis=1, keepdims=True)
        weights = random.integers(4, size=40)

    return Data
