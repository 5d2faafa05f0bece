"""Kinds of targets, and weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fenchel as fy
from fenchel.estimators import FYClassifier


@pytest.fixture(params=["lbfgs", "fista", "dual"])
def model(request):
    return FYClassifier(solver=request.param, tol=1e-13 if request.param == "dual" else 1e-9, random_state=0)


@pytest.mark.parametrize(
    "names",
    [
        np.array(["NA", "b", "c", "é"]),
        np.array([-100, -1, 7, 2**40]),
        np.array([1.0, 2.0, 3.0, 9.0]),
        np.array([1, 2, 3, 4], object),
        np.arange("2020-01", "2020-05", dtype="datetime64[M]"),
        pd.Series(["a", "b", "c", "d"], dtype="category"),
        pd.Series(["a", "b", "c", "d"], dtype="string"),
        pd.Series([1, 2, 3, 4], dtype="Int64"),
        pd.Series([2**60, 2**60 + 1, 2**60 + 2, 2**60 + 3], dtype="UInt64"),
        np.array(["a", "b", "c", "d"], np.dtypes.StringDType()),
        np.array([b"a", b"b", b"c", b"d"]),
        np.arange("2020-01", "2020-05", dtype="datetime64[M]").astype(object),
        pd.cut(np.arange(4), 4),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_of_any_type(data, names):
    expected = FYClassifier().fit(data.X, data.labels)
    model = FYClassifier().fit(data.X, names[data.labels])
    assert model.classes_.tolist() == names.tolist()
    assert model.predict(data.X).tolist() == names[expected.predict(data.X)].tolist()
    assert model.score(data.X, names[data.labels]) == np.mean(expected.predict(data.X) == data.labels)


@pytest.mark.parametrize("y", [["a", np.nan, "b"], ["a", 1, "b"], np.array(["2020", "NaT", "2021"], "datetime64[Y]")])
def test_a_missing_label_or_one_of_another_type_does_not_become_a_class(y):
    with pytest.raises(ValueError, match=r"NaN|missing"):
        FYClassifier().fit(np.eye(3), y)


def test_the_default_regularizer_follows_the_shape_of_y(data):
    assert FYClassifier().fit(data.X, data.binary == 1).regularizer_ == fy.Tsallis(1.5)
    assert FYClassifier().fit(data.X, data.indicators).regularizer_ == fy.OneVsAll(fy.Tsallis(1.5))


@pytest.mark.parametrize("task", ["labels", "binary", "indicators"])
def test_the_set_is_the_support_and_holds_the_prediction(data, task):
    model = FYClassifier().fit(data.X, getattr(data, task))
    probabilities, members, predicted = model.predict_proba(data.X), model.predict_set(data.X), model.predict(data.X)
    assert_array_equal(members, probabilities > 0, strict=True)
    assert not members.all()
    assert_array_equal(predicted, probabilities > 0.5 if task == "indicators" else probabilities.argmax(axis=1))


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 1, 1: 3}, [None, "balanced", {0: 2}, {0: 0.5, 1: 3}]])
def test_multilabel_is_one_logistic_regression_per_label(data, model, class_weight):
    model.set_params(regularizer=fy.OneVsAll(fy.Shannon()), class_weight=class_weight)
    probabilities = model.fit(data.X, data.indicators, data.weights).predict_proba(data.X)
    for label, rule in enumerate(class_weight if isinstance(class_weight, list) else [class_weight] * 4):
        alone = LogisticRegression(solver="newton-cg", tol=1e-10, class_weight=rule)
        alone.fit(data.X, data.indicators[:, label], data.weights)
        assert_allclose(probabilities[:, label], alone.predict_proba(data.X)[:, 1], atol=1e-5)


@pytest.mark.parametrize("form", [sparse.csr_array, pd.DataFrame, np.asfortranarray, lambda y: y > 0, np.float32])
def test_forms_of_a_label_matrix(data, form):
    model, expected = (FYClassifier().fit(data.X, y) for y in (form(data.indicators), data.indicators))
    assert_array_equal(model.predict(data.X), expected.predict(data.X))
    assert model.score(data.X, form(data.indicators)) == (model.predict(data.X) == data.indicators).all(axis=1).mean()


def test_one_label_stays_a_matrix(data):
    model = FYClassifier(fy.OneVsAll(fy.Gini())).fit(data.X, data.binary[:, None])
    expected = FYClassifier(fy.Gini()).fit(data.X, data.binary)
    assert_allclose(model.predict_proba(data.X), expected.predict_proba(data.X)[:, 1:], atol=1e-12, strict=True)
    assert model.predict(data.X).shape == model.decision_function(data.X).shape == (40, 1)


@pytest.mark.parametrize("entropy", [fy.Shannon(), fy.Gini()], ids=repr)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_labels_that_are_never_or_always_on(data, model, entropy, class_weight):
    y = np.column_stack([np.zeros(40), np.ones(40), data.binary])
    model.set_params(regularizer=fy.OneVsAll(entropy), class_weight=class_weight, tol=1e-8)
    assert_allclose(model.fit(data.X, y).predict_proba(data.X)[:, :2], y[:, :2], atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.3, 1: 3}])
def test_proportions_act_like_an_example_split_among_its_classes(data, model, classes, class_weight):
    y = data.proportions if classes == 4 else data.proportions.reshape(40, 2, 2).sum(axis=2)
    model.set_params(regularizer=fy.Shannon(), class_weight=class_weight).fit(data.X, y)
    expected = LogisticRegression(solver="newton-cg", tol=1e-10, class_weight=class_weight)
    expected.fit(np.repeat(data.X, classes, axis=0), np.tile(np.arange(classes), 40), y.ravel())
    assert_allclose(model.predict_proba(data.X), expected.predict_proba(data.X), atol=1e-5)
    assert model.score(data.X, y) == pytest.approx(y[np.arange(40), expected.predict(data.X)].mean())


@pytest.mark.parametrize("task", ["labels", "proportions", "indicators"])
def test_a_weight_repeats_its_example(data, model, task):
    y = getattr(data, task)
    model.set_params(regularizer=fy.OneVsAll(fy.Gini()) if task == "indicators" else fy.Gini(), class_weight="balanced")
    weighted = model.fit(data.X, y, data.weights).decision_function(data.X)
    model.fit(np.repeat(data.X, data.weights, axis=0), np.repeat(y, data.weights, axis=0))
    assert_allclose(weighted, model.decision_function(data.X), atol=1e-5)


def test_a_class_without_weight_is_never_predicted(data, model):
    model.set_params(class_weight={0: 0}).fit(data.X, data.labels)
    assert model.predict_proba(data.X[data.labels != 0])[:, 0].max() < 1e-6


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({}, ["a"] * 3, None, "at least two classes, got one class: 'a'"),
        ({}, [0.5, 1.5, 2], None, "continuous"),
        ({}, [0, 1, np.nan], None, "y contains NaN"),
        ({}, ["a", None, "b"], None, "none missing, got NoneType and str"),
        ({}, pd.Series(["a", None, "b"], dtype="string"), None, "y .*(missing|NaN)"),
        ({}, [0, 1], None, r"inconsistent numbers of samples: \[3, 2\]"),
        ({}, [[0, 1], [2, 0], [1, 1]], None, "only 0 and 1 for OneVsAll, got 2 in row 1, column 0"),
        ({}, [[0.5, 0.5]] * 3, None, "for label proportions use an entropy"),
        ({}, [["a", "b"]] * 3, None, "must hold 0 and 1, got dtype <U1"),
        ({"regularizer": fy.Gini()}, [[0, 1], [1, 0], [1, 1]], None, "sum to 1, got 2 for row 2; .*OneVsAll"),
        ({"regularizer": fy.Gini()}, [[-0.5, 1.5]] * 3, None, "none negative, got -0.5 in row 0"),
        ({"regularizer": fy.OneVsAll(fy.Gini())}, [0, 1, 2], None, r"0/1 matrix.*got shape \(3,\)"),
        ({}, [0, 1, 1], [1, 1], r"sample_weight must have shape \(3,\)"),
        ({}, [0, 1, 1], [1, -1, 1], "sample_weight must not be negative, got -1 for row 1"),
        ({}, [0, 1, 1], [0, 0, 0], "every weight is zero"),
        ({}, [0, 1, 1], [1, np.inf, 1], "sample_weight contains infinity"),
        ({"class_weight": "even"}, [0, 1, 1], None, "class_weight must be None, 'balanced' or a dict"),
        ({"class_weight": {"1": 2}}, [0, 1, 1], None, r"among \[0, 1\], got \['1'\]"),
        ({"class_weight": {1: -2}}, [0, 1, 1], None, r"class_weight\[1\] must be at least 0"),
        ({"class_weight": {0: 0, 1: 0}}, [0, 1, 1], None, "leave some example a weight"),
        ({"class_weight": [None]}, [[0, 1]] * 3, None, "each of the 2 labels, got 1"),
    ],
)
def test_bad_targets_and_weights(options, y, weights, message):
    with pytest.raises(ValueError, match=message):
        FYClassifier(**options).fit(np.eye(3), y, weights)
