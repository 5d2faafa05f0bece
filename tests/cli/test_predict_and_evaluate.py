import csv
import io
import json
import os
import stat

import pytest


@pytest.fixture
def trained(shell, plants):
    shell("fit", shell.write("t.csv", plants), "-o", "m", "--C", "1")
    return shell


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def write_sparsemax(shell, target, frequencies, weights):
    """A model of one categorical column x, whose scores for p, q and r are the columns of `weights`."""
    description = {
        "version": 1,
        "features": {"numeric": [], "categorical": [{"column": "x", "categories": ["p", "q", "r"]}]},
        "target": target,
        "predictor": {"kind": "linear", "settings": {"alpha": 2, "C": 1}},
    }
    arrays = {"features.fill": [], "features.center": [], "features.scale": [], "target.frequencies": frequencies}
    arrays |= {"predictor.weights": weights, "predictor.intercepts": [0.0] * len(weights)}
    shell.write_model("m", description, arrays)


def test_the_short_list_holds_the_classes_above_zero_likeliest_first(trained):
    rows = records(trained("predict", "m", "t.csv", "--probabilities").stdout)
    assert {row["short_list"].count("|") for row in rows} >= {0, 1}
    for row in rows:
        full = {name: float(row[f"P({name})"]) for name in ("café", "fern", "NA")}
        listed = dict(entry.split(": ") for entry in row["short_list"].split(" | "))
        assert sum(full.values()) == pytest.approx(1)
        assert list(listed) == sorted(filter(full.get, full), key=full.get, reverse=True)
        assert row["label"] == next(iter(listed))
        assert [float(value) for value in listed.values()] == pytest.approx([full[name] for name in listed], rel=1e-3)


def test_columns_are_matched_by_name(trained):
    trained.write("a.csv", "height,weight,soil\n2.5,48,clay\n6,40,sand\n")
    trained.write("b.csv", "Report\nSOIL ;Plot;Weight;height\nClay;p1;48;2,5\nsand;p2;40;6\n")
    assert trained("predict", "m", "a.csv").stdout == trained("predict", "m", "b.csv").stdout
    rows = records(trained("predict", "m", "b.csv", "--keep", "plot").stdout)
    assert [(row["Plot"], row["label"]) for row in rows] == [("p1", "café"), ("p2", "NA")]


def test_gaps_and_new_categories_are_reported_apart_from_the_result(trained):
    result = trained("predict", "m", trained.write("a.csv", "height,weight,soil\n2,,peat\n"))
    assert [row["label"] for row in records(result.stdout)] == ["café"]
    assert "Imputed 1 missing value in 'weight'" in result.stderr
    assert "Ignored 'soil' in 1 row with a value not seen in training: 'peat'" in result.stderr


def test_formulas_are_written_as_text(shell):
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", "a;=A1", "-1", "plain"]
    shell.write("t.csv", "=id,x,y\n" + "".join(f"=A1,c{index},{label}\n" for index, label in enumerate(labels)) * 3)
    shell("fit", "t.csv", "-o", "m", "--C", "100")
    rows = records(shell("predict", "m", "t.csv", "--keep", "=id").stdout)
    assert [row["label"] for row in rows[:7]] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "a;'=A1", "-1", "plain"]
    assert not any(row["short_list"][0] in "=+-@" for row in rows)
    assert rows[0]["'=id"] == "'=A1"


def test_the_output_file_is_replaced_through_its_link_with_its_permissions(trained):
    os.chmod(trained.write("real.csv", "earlier"), 0o640)
    os.symlink("real.csv", "link.csv")
    assert trained("predict", "m", "t.csv", "-o", "link.csv").stdout == ""
    assert trained.files()["real.csv"] == trained("predict", "m", "t.csv").stdout_bytes
    assert stat.S_IMODE(os.stat("real.csv").st_mode) == 0o640
    assert sorted(trained.files()) == ["link.csv", "m", "real.csv", "t.csv"]


def test_a_pipe_is_written_to_and_not_replaced(trained):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        trained("predict", "m", "t.csv", "-o", "pipe")
        assert pipe.read() == trained("predict", "m", "t.csv").stdout_bytes


def test_a_full_disk_leaves_the_earlier_output(trained, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    trained.write("out.csv", "earlier")
    assert "out.csv: it could not be written: No space" in trained.refusal("predict", "m", "t.csv", "-o", "out.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("height,soil\n2,clay\n", "a.csv: no column named 'weight'"),
        ("height,weight,soil\n2,,clay\n\ntall,50,clay\n", "a.csv, line 4, column 'height': expected a number"),
        ("height,weight,soil\n9e36,50,clay\n", "line 2, column 'height': '9e36' is far beyond"),
        ("1 1:2 2:50\n", "no column named 'height'"),
    ],
)
def test_refusals(trained, content, message):
    trained.write("out.csv", "earlier")
    assert message in trained.refusal("predict", "m", trained.write("a.csv", content), "-o", "out.csv")


def test_swapped_arguments_and_a_missing_target(trained):
    assert "t.csv: this is not a model file" in trained.refusal("predict", "t.csv", "m")
    assert "m: this is a model file" in trained.refusal("predict", "m", "m")
    assert "no column named 'species'" in trained.refusal("evaluate", "m", trained.write("a.csv", "height\n1\n"))


def test_figures_for_classes(shell):
    # The model answers a for p, b for q, and for r either b (0.75) or c (0.25).
    target = {"kind": "classes", "columns": ["y"], "labels": ["a", "b", "c"]}
    write_sparsemax(shell, target, [0.5, 0.3, 0.2], [[2, 0, 0], [0, 2, 2], [0, 0, 1.5]])
    shell.write("test.csv", "x,y\np,a\np,b\nq,B\nr,c\nr,new\np,\n")
    result = shell("evaluate", "m", "test.csv", "--json")
    figures = json.loads(result.stdout)
    same = ("accuracy", "exact_match", "micro_f1")
    baseline = dict.fromkeys(same, 1 / 5) | {"macro_f1": (1 / 3) / 4, "mean_list_size": 1, "coverage": 1 / 5}
    ours = dict.fromkeys(same, 2 / 5) | {"macro_f1": (2 / 3 + 2 / 5) / 4, "mean_list_size": 7 / 5, "coverage": 3 / 5}
    assert figures.pop("baseline") == pytest.approx(baseline)
    assert figures == pytest.approx({"rows": 5, **ours})
    assert "count as mistakes: 'new'" in result.stderr
    text = " ".join(shell("evaluate", "m", "test.csv").stdout.split())
    assert "Accuracy 40.0% 20.0%" in text
    assert "always answers 'a'" in text


def test_figures_for_labels(shell):
    # The model answers a for p, and for q both b (1) and a (0.25).
    target = {"kind": "indicators", "columns": ["a", "b"], "labels": ["a", "b"]}
    write_sparsemax(shell, target, [0.7, 0.3], [[2, -0.5, 0], [-2, 2, 0]])
    shell.write("test.csv", "x,a,b\np,1,0\nq,1,1\nq,0,1\nq,0,0\n")
    assert [row["label"] for row in records(shell("predict", "m", "test.csv").stdout)] == ["a", "b", "b", "b"]
    figures = json.loads(shell("evaluate", "m", "test.csv", "--json").stdout)
    expected = {"accuracy": 6 / 8, "exact_match": 2 / 4, "micro_f1": 6 / 8, "macro_f1": (2 / 3 + 4 / 5) / 2}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert (figures["coverage"], figures["mean_list_size"]) == (1, 7 / 4)
    assert (figures["baseline"]["accuracy"], figures["baseline"]["coverage"]) == (4 / 8, 2 / 4)
    assert "Accuracy per label 75.0% 50.0%" in " ".join(shell("evaluate", "m", "test.csv").stdout.split())
