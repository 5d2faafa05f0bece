"""FYClassifier against LogisticRegression, its dual solver against its L-BFGS, and growth with the rows."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, peak_megabytes
from fenchel.estimators import FYClassifier

Data = Callable[[], tuple[Any, Any]]
TOLERANCES = np.logspace(-2, -7, 16)
# Ten times the rows may cost this many times as much, and count as linear.
LINEAR_GROWTH = 15


@functools.cache
def dense() -> tuple[Any, Any]:
    """Independent standard normal features, the best case for the baseline, and classes drawn from a softmax."""
    random = np.random.default_rng(0)
    X = random.standard_normal((50_000, 300))
    scores = X @ random.normal(0, 0.2, (300, 50))
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


@functools.cache
def text(rows: int = 20_000, words: int = 30_000) -> tuple[Any, Any]:
    """Tf-idf of 100-word documents in 20 classes. Words follow Zipf's law, a tenth of them by their class's ranks."""
    random = np.random.default_rng(0)
    y, frequencies = random.integers(20, size=rows), 1 / (np.arange(words) + 10)
    ranks = random.choice(words, (rows, 100), p=frequencies / frequencies.sum())
    topics = np.array([random.permutation(words) for _ in range(20)])
    tokens = np.where(random.random(ranks.shape) < 0.1, topics[y[:, None], ranks], ranks)
    places = np.repeat(np.arange(rows, dtype=np.int32), 100), tokens.ravel().astype(np.int32)
    return TfidfTransformer().fit_transform(sparse.csr_array((np.ones(tokens.size), places), (rows, words))), y


def objective(model: Any, X: Any, y: Any) -> float:
    entropy = getattr(model, "regularizer", fy.Shannon())
    return float(entropy.loss(model.decision_function(X), y).sum() + np.square(model.coef_).sum() / 2)


def fitting(model: Any, data: Data) -> Call:
    X, y = data()
    return lambda: clone(model).fit(X, y)


def just_reaching(goal: float, model: Any, data: Data) -> Call:
    """A fit at the loosest tolerance that brings the objective down to `goal`, so that nobody does extra work."""
    loose, tight = -1, len(TOLERANCES) - 1
    while tight - loose > 1:
        middle = (loose + tight) // 2
        reached = objective(fitting(model.set_params(tol=TOLERANCES[middle]), data)(), *data())
        loose, tight = (loose, middle) if reached <= goal else (middle, tight)
    return fitting(model.set_params(tol=TOLERANCES[tight]), data)


def default_race(name: str, data: Data) -> Race:
    def prepare() -> tuple[Call, Call]:
        return fitting(FYClassifier(fy.Shannon()), data), fitting(LogisticRegression(max_iter=10_000), data)

    def agree(ours: Any, theirs: Any) -> None:
        np.testing.assert_array_less(objective(ours, *data()), objective(theirs, *data()))

    return Race(f"Shannon, {name}, default tolerances (ours ends lower)", "LogisticRegression", prepare, agree, 1)


def goal_race(work: str, baseline: str, models: tuple[Any, Any], data: Data, error: float, **target: float) -> Race:
    """Both to within `error` of the optimum. The dual solver must also prove that it is."""

    @functools.cache
    def goal() -> float:
        return (1 + error) * objective(fitting(FYClassifier(models[0].regularizer, tol=1e-7), data)(), *data())

    def reaching(model: Any) -> Call:
        if model.solver == "dual":
            return fitting(model.set_params(tol=error), data)
        return just_reaching(goal(), model, data)

    def agree(*fitted: Any) -> None:
        np.testing.assert_array_less([objective(model, *data()) for model in fitted], goal())

    return Race(work, baseline, lambda: (reaching(models[0]), reaching(models[1])), agree, **target)


@functools.cache
def costs(solver: str, rows: int) -> dict[str, float]:
    """The CPU time and the peak memory of a fit. The untraced fit that precedes the traced one is the one timed."""
    model, seconds = FYClassifier(fy.Gini(), solver=solver, random_state=0), []
    X, y = text(rows, 5_000)
    clone(model).fit(X[:200], y[:200])  # Loads the kernels.

    def fit() -> None:
        start = time.process_time()
        clone(model).fit(X, y)
        seconds.append(time.process_time() - start)

    megabytes = peak_megabytes(fit)
    return {"Time": seconds[0], "Memory": megabytes}


def growth(solver: str, resource: str) -> Figure:
    def ratio() -> float:
        return costs(solver, 100_000)[resource] / costs(solver, 10_000)[resource]

    return Figure(f"{resource} of {solver}, text, 100,000 rows over 10,000", "times", ratio, LINEAR_GROWTH)


def rows() -> Iterator[Race | Figure]:
    cases = {
        "dense 50,000 x 300, 50 classes": dense,
        "text 20,000 x 30,000, 20 classes": text,
    }
    for name, data in cases.items():
        yield default_race(name, data)
    for name, data in cases.items():
        models = FYClassifier(fy.Shannon()), LogisticRegression(max_iter=10_000)
        yield goal_race(f"Shannon, {name}, to within 1e-6", "LogisticRegression", models, data, 1e-6, at_most=1)
    models = FYClassifier(fy.Gini(), solver="dual", random_state=0), FYClassifier(fy.Gini(), solver="lbfgs")
    yield goal_race("Gini by the dual solver, text, to within 1e-4", "our L-BFGS", models, text, 1e-4, faster=2)
    for solver in ("lbfgs", "fista", "dual"):
        yield growth(solver, "Time")
        yield growth(solver, "Memory")
