"""How good a table of probabilities is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score

from fenchel.cli.models.features import Floats


def score(probabilities: Floats, truth: NDArray[Any]) -> dict[str, float]:
    """`truth` is a 0/1 matrix, or holds class numbers, which are past the last column for unknown classes."""
    is_listed = probabilities > 0
    if truth.ndim == 1:
        predicted = probabilities.argmax(axis=1)
        known = np.flatnonzero(truth < probabilities.shape[1])
        coverage, present = is_listed[known, truth[known]].sum() / len(truth), np.union1d(truth, predicted)
    else:
        predicted = probabilities > 0.5
        coverage = is_listed[truth == 1].mean() if truth.any() else 1.0
        present = np.flatnonzero((predicted | (truth == 1)).any(axis=0))
    is_right = (predicted == truth).reshape(len(truth), -1)
    figures = {"accuracy": is_right.mean(), "exact_match": is_right.all(axis=1).mean()}
    for average in ("micro", "macro"):
        # A label that is neither true nor predicted anywhere has no F1.
        f1 = f1_score(truth, predicted, labels=present, average=average) if len(present) else 1.0
        figures[f"{average}_f1"] = f1
    figures |= {"mean_list_size": is_listed.sum(axis=1).mean(), "coverage": coverage}
    return {name: float(figure) for name, figure in figures.items()}
