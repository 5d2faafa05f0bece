import csv
import io
import json

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import fenchel as fy
from fenchel.estimators import EnergyClassifier

LABELS = ("--target", "rain", "--target", "wind", "--target", "cold")


@pytest.fixture(autouse=True)
def _few_epochs(monkeypatch):
    monkeypatch.setitem(EnergyClassifier.__init__.__kwdefaults__, "epochs", 40)


@pytest.mark.parametrize("model", ["unary", "pairwise", "spen", "concave-spen"])
def test_the_saved_network_predicts_as_the_estimator_does(shell, weather, model):
    options = "--model", model, "--alpha", "2", "--weight-decay", "0.01", "--seed", "3"
    shell("fit", shell.write("t.csv", weather), "-o", "m", *options, *LABELS)
    rows = list(csv.reader(io.StringIO(shell("predict", "m", "t.csv", "--probabilities").stdout)))
    table = np.loadtxt("t.csv", delimiter=",", skiprows=1)
    X = StandardScaler().fit_transform(table[:, :3])
    estimator = EnergyClassifier(model, regularizer=fy.OneVsAll(fy.Gini()), weight_decay=0.01, random_state=3)
    expected = estimator.fit(X, table[:, 3:]).predict_proba(X)
    np.testing.assert_allclose(np.array([row[2:] for row in rows[1:]], float), expected, atol=1e-3)
    assert json.loads(shell("evaluate", "m", "t.csv", "--json").stdout)["accuracy"] > 0.9


def test_one_column_of_classes_with_the_weight_decay_chosen(shell, plants):
    result = shell("fit", shell.write("t.csv", plants), "-o", "m", "--model", "unary")
    assert result.stdout == ""
    assert "Chose weight decay" in result.stderr
    assert json.loads(shell("evaluate", "m", "t.csv", "--json").stdout)["accuracy"] > 0.8


def test_a_sparse_table_too_large_to_make_dense_is_refused(shell, monkeypatch):
    monkeypatch.setattr("fenchel.cli.limits.MOST_CELLS", 2000)
    shell.write("t.svm", "".join(f"{row % 2} {row + 1}:3\n" for row in range(200)))
    assert "200 x 200 cells, past the limit" in shell.refusal("fit", "t.svm", "-o", "m", "--model", "pairwise")


def test_a_diverging_fit_is_one_line(shell, weather):
    options = "--model", "unary", "--weight-decay", "1e300", "--quiet"
    assert "diverged" in shell.refusal("fit", shell.write("t.csv", weather), "-o", "m", *options, *LABELS)
