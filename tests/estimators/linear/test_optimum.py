"""Every solver against cvxpy and LogisticRegression."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression

import fenchel as fy
from fenchel.estimators import FYClassifier

SOLVERS = ["lbfgs", "fista", "dual"]
# Each entropy with Ω of the rows of a cvxpy matrix, summed.
OMEGAS = {
    fy.Shannon(): lambda p: -cp.sum(cp.entr(p)),
    fy.Gini(strength=2): lambda p: cp.sum_squares(p) - p.shape[0],
    fy.Tsallis(1.5): lambda p: (cp.sum(p**1.5) - p.shape[0]) / 0.75,
    fy.Tsallis(3): lambda p: (cp.sum(p**3) - p.shape[0]) / 6,
    fy.NormEntropy(2): lambda p: cp.sum(cp.norm(p, 2, axis=1)) - p.shape[0],
}
OTHERS = [
    fy.Tsallis(1.001),
    fy.NormEntropy(1.2, strength=0.5),
    fy.SquaredNormEntropy(1.2),
    fy.SquaredNormEntropy(3),
    fy.Renyi(0.2),
    fy.Renyi(1),
]


def exact(regularizer, solver, **options):
    tol = 1e-13 if solver == "dual" else 1e-9
    return FYClassifier(regularizer, solver=solver, tol=tol, random_state=0, **options)


def objective(model, X, y):
    scores = model.decision_function(X)
    scores = scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])
    penalty = (1 - model.l1_ratio) / 2 * np.sum(model.coef_**2) + model.l1_ratio * np.abs(model.coef_).sum()
    return model.regularizer_.loss(scores, y).sum() + penalty / model.C


def dual_optimum(omega, X, target, is_box, l2, l1, fit_intercept):
    """The optimum and its W, by a generic solver on the dual."""

    def total(p):
        return omega(cp.vstack([cp.vec(p, "C"), 1 - cp.vec(p, "C")]).T if is_box else p)

    beta = cp.Variable(target.shape, nonneg=True)
    pull = (target - beta).T @ X
    constraints = [beta <= 1 if is_box else cp.sum(beta, axis=1) == 1]
    constraints += [cp.sum(target - beta, axis=0) == 0] * fit_intercept
    dual = total(cp.Constant(target)).value - total(beta) - cp.sum_squares(cp.pos(cp.abs(pull) - l1)) / (2 * l2)
    value = cp.Problem(cp.Maximize(dual), constraints).solve(cp.CLARABEL)
    return value, np.sign(pull.value) * np.maximum(np.abs(pull.value) - l1, 0) / l2


@pytest.mark.parametrize(("fit_intercept", "l1_ratio"), [(True, 0), (False, 0), (True, 0.6)])
@pytest.mark.parametrize("task", ["labels", "binary", "proportions", "indicators"])
@pytest.mark.parametrize("entropy", OMEGAS, ids=repr)
def test_every_solver_reaches_the_optimum_of_a_generic_solver(data, entropy, task, fit_intercept, l1_ratio):
    y = getattr(data, task)
    target = {"labels": np.eye(4)[data.labels], "binary": data.binary[:, None]}.get(task, y).astype(float)
    is_box, penalties = task in ("binary", "indicators"), (2 * (1 - l1_ratio), 2 * l1_ratio)
    value, coef = dual_optimum(OMEGAS[entropy], data.X, target, is_box, *penalties, fit_intercept)
    regularizer = fy.OneVsAll(entropy) if task == "indicators" else entropy
    options = {"C": 0.5, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    models = [exact(regularizer, solver, **options).fit(data.X, y) for solver in SOLVERS]
    for model in models:
        assert objective(model, data.X, y) == pytest.approx(value, rel=1e-6)
        assert_allclose(model.coef_, coef, atol=1e-3)
        assert_allclose(model.decision_function(data.X), models[0].decision_function(data.X), atol=1e-5)
        assert fit_intercept or not model.intercept_.any()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("entropy", OTHERS, ids=repr)
def test_the_gradient_vanishes_for_the_other_entropies(data, entropy, solver):
    tasks = [(entropy, data.labels, np.eye(4)[data.labels]), (fy.OneVsAll(entropy), data.indicators, data.indicators)]
    for regularizer, y, target in tasks:
        model = exact(regularizer, solver).fit(data.X, y)
        errors = target - model.predict_proba(data.X)
        assert_allclose(model.coef_, errors.T @ data.X, atol=1e-4)
        assert_allclose(errors.sum(axis=0), 0, atol=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "fista"])
def test_a_separable_entropy_fits_like_its_built_in_twin(data, solver):
    own = fy.Separable(lambda p: p * (1 - p) / 2, lambda p: 0.5 - p)
    for wrap, y in [(lambda entropy: entropy, data.labels), (fy.OneVsAll, data.indicators)]:
        expected = exact(wrap(fy.Gini()), "dual").fit(data.X, y).coef_
        assert_allclose(FYClassifier(wrap(own), solver=solver, tol=1e-7).fit(data.X, y).coef_, expected, atol=1e-4)
    with pytest.raises(NotImplementedError, match="use solver='lbfgs'"):
        FYClassifier(own, solver="dual").fit(data.X, data.labels)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("task", ["labels", "binary"])
@pytest.mark.parametrize("options", [{}, {"C": 1e-3}, {"fit_intercept": False}, {"class_weight": "balanced"}], ids=str)
def test_shannon_is_logistic_regression(data, solver, task, options):
    y = getattr(data, task)
    ours = exact(fy.Shannon(), solver, **options).fit(data.X, y, data.weights)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(data.X, y, data.weights)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True)
    for method in ("decision_function", "predict_proba", "predict"):
        assert_allclose(getattr(ours, method)(data.X), getattr(theirs, method)(data.X), atol=1e-5, strict=True)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("task", ["labels", "binary"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_gives_the_zeros_of_logistic_regression(data, solver, task, l1_ratio):
    y, options = getattr(data, task), {"C": 0.2, "l1_ratio": l1_ratio}
    ours = exact(fy.Shannon(), solver, **options).fit(data.X, y)
    theirs = LogisticRegression(solver="saga", tol=1e-10, max_iter=10**5, random_state=0, **options).fit(data.X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert 0 < np.count_nonzero(ours.coef_) < ours.coef_.size


@pytest.mark.parametrize("solver", ["lbfgs", "fista"])
def test_without_a_penalty_units_offsets_and_idle_columns_do_not_matter(data, solver):
    expected = LogisticRegression(C=math.inf, solver="newton-cg", tol=1e-10).fit(data.X, data.binary)
    X = np.column_stack([data.X * [1e6, 1e-6, 1, 1, 1] + [0, 0, 1e4, 0, 0], data.X[:, 4], np.zeros(40), np.ones(40)])
    model = FYClassifier(fy.Shannon(), C=math.inf, solver=solver, tol=1e-7).fit(X, data.binary)
    assert_allclose(model.predict_proba(X), expected.predict_proba(data.X), atol=1e-4)


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_the_defaults_fit_raw_features_in_few_steps(load):
    X, y = load(return_X_y=True)
    model = FYClassifier(fy.Shannon()).fit(X, y)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)
    assert model.n_iter_ < 50


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 0), (np.float32, 0), (np.float64, 1e7)])
def test_large_dense_data_meets_a_tolerance_beyond_float32(dtype, offset):
    random = np.random.default_rng(0)
    X = random.standard_normal((22_000, 48)).astype(dtype)
    y = (X[:, :8] + random.gumbel(size=(len(X), 8))).argmax(axis=1)
    model = FYClassifier(tol=1e-8).fit(X + offset, y)
    errors = np.eye(8)[y] - model.predict_proba(X.astype(float) + offset)
    assert np.abs(errors.T @ X - model.coef_).max() / len(X) < 3e-8
    assert model.coef_.dtype == dtype


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"l1_ratio": 0.5}], ids=str)
@pytest.mark.parametrize("tol", [0.3, 1e-2, 1e-5])
def test_the_duality_gap_bounds_the_error(data, form, options, tol):
    for regularizer, y in [(fy.Gini(), data.labels), (fy.OneVsAll(fy.Shannon()), data.indicators)]:
        best = objective(exact(regularizer, "lbfgs", **options).fit(data.X, y), data.X, y)
        model = FYClassifier(regularizer, solver="dual", tol=tol, random_state=0, **options).fit(form(data.X), y)
        assert 1 - best / objective(model, data.X, y) - 1e-12 <= model.dual_gap_ <= tol


def test_support_vectors_are_the_examples_inside_the_margin(data):
    model = exact(fy.Gini(), "dual", C=3).fit(data.X, data.labels)
    errors = np.eye(4)[data.labels] - model.predict_proba(data.X)
    assert model.support_.tolist() == np.flatnonzero(np.abs(errors).max(axis=1) > 1e-9).tolist()
    assert len(model.support_) < len(data.X)
    assert_allclose(model.dual_coef_, 3 * errors, atol=1e-5)
    assert_allclose(model.dual_coef_.sum(axis=0), 0, atol=1e-12)
    assert_allclose(model.dual_coef_[model.support_].T @ model.support_vectors_, model.coef_, atol=1e-12)
    assert not hasattr(model.set_params(solver="lbfgs", tol=1e-5).fit(data.X, data.labels), "dual_coef_")


def test_many_classes_and_empty_rows_in_the_dual_solver():
    random = np.random.default_rng(0)
    X, y = sparse.random_array((120, 30), density=0.06, rng=random, format="csr"), np.arange(120) % 37
    assert (np.diff(X.indptr) == 0).any()
    for entropy in (fy.Gini(), fy.Shannon(), fy.Tsallis(2.5)):
        ours, expected = (exact(entropy, solver, fit_intercept=False).fit(X, y) for solver in ("dual", "lbfgs"))
        assert_allclose(ours.coef_, expected.coef_, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_stopping_early_warns_and_still_predicts(data, solver):
    with pytest.warns(fy.ConvergenceWarning, match="after 2 iterations.*raise max_iter"):
        model = FYClassifier(solver=solver, max_iter=2, random_state=0).fit(data.X, data.labels)
    assert model.n_iter_ == 2
    assert_allclose(model.predict_proba(data.X).sum(axis=1), 1)
